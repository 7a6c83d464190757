# Each tests/unit/test_*.c is one cmocka program; tests/support holds what they share.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support_sources CONFIGURE_DEPENDS tests/support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC tests)
target_compile_definitions(test_support PUBLIC PAWL_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(test_support PUBLIC pawl_core PkgConfig::CMOCKA)

# Each of the many instrumented programs holds the whole library, which lld links several times as fast.
if(PAWL_SANITIZE AND CMAKE_C_COMPILER_ID STREQUAL Clang)
  set(test_linker -fuse-ld=lld)
endif()

file(GLOB test_sources CONFIGURE_DEPENDS tests/unit/test_*.c)
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support ${test_linker})
  add_test(NAME ${name} COMMAND ${name})
endforeach()

set_tests_properties(test_crashes PROPERTIES COST 200) # the longest, so it starts first

# Each tests/fuzz/fuzz_NAME.c is one libFuzzer target, with its seeds in tests/fuzz/seeds/NAME. Other builds only compile
# them, so that they are checked like the rest.
file(GLOB fuzz_sources CONFIGURE_DEPENDS tests/fuzz/fuzz_*.c)
add_custom_target(fuzzers)
foreach(source ${fuzz_sources})
  get_filename_component(name ${source} NAME_WE)
  if(PAWL_FUZZ)
    add_executable(${name} ${source})
    target_compile_options(${name} PRIVATE -fsanitize=fuzzer)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer ${test_linker})
  else()
    add_library(${name} OBJECT ${source})
  endif()
  target_link_libraries(${name} PRIVATE test_support)
  add_dependencies(fuzzers ${name})
endforeach()

# Each tests/tools/*.c is a small program through which Python tests reach one layer of the library.
file(GLOB tool_sources CONFIGURE_DEPENDS tests/tools/*.c)
foreach(source ${tool_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE pawl_core)
endforeach()

# These are only compiled: the examples, which the tests build again against an installed pawl, and the header's promise.
file(GLOB example_sources CONFIGURE_DEPENDS examples/*.c)
add_library(header_users OBJECT ${example_sources} tests/unit/abi.c)
target_include_directories(header_users PRIVATE include)

# The command as a build without MPI has it.
add_executable(pawl_without_mpi $<TARGET_OBJECTS:pawl_cli> src/dist/no_mpi.c)
target_link_libraries(pawl_without_mpi PRIVATE pawl_core)

if(CUDAToolkit_FOUND AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  include(cmake/emulation.cmake)
endif()
