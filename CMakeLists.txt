cmake_minimum_required(VERSION 3.20)
project(pawl VERSION 0.1.0 DESCRIPTION "A transformer trainer that never loses a step" LANGUAGES C CXX)

option(PAWL_MPI "Train on many processes, if MPI is found" ON)
option(PAWL_CUDA "Build the GPU plug-in, if nvcc is found" ON)
option(PAWL_TESTS "Build the C tests" OFF)
option(PAWL_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(PAWL_FUZZ "Build the libFuzzer targets (clang, with PAWL_TESTS and PAWL_SANITIZE)" OFF)
option(PAWL_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# Asserts guard our own invariants and stay on in every build.
set(CMAKE_C_FLAGS_RELEASE "-O2 -g1")
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -g1")
set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The same objects make the command, the libraries and the tests.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Where libraries go, below the prefix")
include(GNUInstallDirs)

# A product is fused with a sum only where the source says so, so that no optimizer decides the rounding.
add_compile_options(-Wall -Wextra -Wshadow -ffp-contract=off -fno-math-errno)
add_compile_definitions(_GNU_SOURCE)
if(PAWL_WERROR)
  add_compile_options(-Werror)
endif()
if(PAWL_SANITIZE)
  add_compile_options(-O1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET
  json-c yaml-0.1 libxxhash zlib libzstd liblzma libarchive expat libcurl nettle sentencepiece libpcre2-8 libutf8proc)
# Only Debian gives Snappy a pkg-config file.
find_package(Snappy CONFIG REQUIRED)
find_package(BZip2 REQUIRED)
find_package(Iconv REQUIRED)

file(GLOB api_sources CONFIGURE_DEPENDS src/api/*.c)
add_library(pawl_api OBJECT ${api_sources})
target_include_directories(pawl_api PRIVATE include src)
set_source_files_properties(src/api/version.c PROPERTIES COMPILE_DEFINITIONS PAWL_VERSION="${PROJECT_VERSION}")

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c src/*.cc)
list(FILTER library_sources EXCLUDE REGEX "/src/(api/|cli/|backend/cpu/|backend/cuda/|dist/(no_)?mpi.c)")
add_library(pawl_core STATIC ${library_sources} $<TARGET_OBJECTS:pawl_api>)
target_include_directories(pawl_core PUBLIC include src)
target_link_libraries(pawl_core PUBLIC PkgConfig::LIBRARIES Snappy::snappy BZip2::BZip2 Iconv::Iconv Threads::Threads ${CMAKE_DL_LIBS} m)
include(cmake/cpu.cmake)
include(cmake/json.cmake)
include(cmake/report.cmake)
include(cmake/cuda.cmake)

if(PAWL_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI COMPONENTS C)
endif()
if(PAWL_MPI AND MPI_C_FOUND)
  target_sources(pawl_core PRIVATE src/dist/mpi.c)
  target_link_libraries(pawl_core PRIVATE MPI::MPI_C)
else()
  target_sources(pawl_core PRIVATE src/dist/no_mpi.c)
endif()

if(PAWL_FUZZ)
  # Not the kernels, which parse nothing: the same build runs the tests.
  target_compile_options(pawl_core PRIVATE -fsanitize=fuzzer-no-link)
endif()

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.c)
add_library(pawl_cli OBJECT ${cli_sources})
target_include_directories(pawl_cli PRIVATE include src)
add_executable(pawl $<TARGET_OBJECTS:pawl_cli>)
target_link_libraries(pawl PRIVATE pawl_core)

add_executable(many_cores EXCLUDE_FROM_ALL bench/many_cores.c ${cli_sources})
target_link_libraries(many_cores PRIVATE pawl_core -Wl,--wrap=pool_run,--wrap=train_step_run)

include(cmake/library.cmake)
if(SKBUILD)
  include(cmake/wheel.cmake)
else()
  include(cmake/install.cmake)
endif()
include(cmake/share.cmake)

if(PAWL_TESTS)
  enable_testing()
  include(cmake/tests.cmake)
endif()
