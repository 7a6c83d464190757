# emulated/ holds a pawl and the GPU's tests, beside a plug-in whose sources the host's compiler has built, and stand-ins
# for NVIDIA's libraries under their names. Only programs in that folder find them, and none of it is installed.
set(emulated ${PROJECT_BINARY_DIR}/emulated)

function(place_in_emulated target name)
  target_include_directories(${target} PRIVATE src tests)
  target_include_directories(${target} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  # The older kind of search path, which LD_LIBRARY_PATH cannot outrank with the real libraries.
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags LINKER:--no-as-needed)
  set_target_properties(${target} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${name} CXX_VISIBILITY_PRESET default
    RUNTIME_OUTPUT_DIRECTORY ${emulated} LIBRARY_OUTPUT_DIRECTORY ${emulated})
endfunction()

file(GLOB driver_sources CONFIGURE_DEPENDS tests/emulation/*.cc)
list(FILTER driver_sources EXCLUDE REGEX "nccl.cc")
add_library(emulated_driver SHARED ${driver_sources})
target_compile_options(emulated_driver PRIVATE -fno-semantic-interposition)
place_in_emulated(emulated_driver libcuda.so.1)

find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
set(stand_ins emulated_driver)
if(NCCL_INCLUDE_DIR)
  add_library(emulated_nccl SHARED tests/emulation/nccl.cc)
  target_link_libraries(emulated_nccl PRIVATE emulated_driver)
  place_in_emulated(emulated_nccl libnccl.so.2)
  list(APPEND stand_ins emulated_nccl)
endif()

file(GLOB plug_in_sources CONFIGURE_DEPENDS src/backend/cuda/*.cc)
file(GLOB gpu_kernel_sources CONFIGURE_DEPENDS src/backend/cuda/kernels/*.cu)
set_source_files_properties(${gpu_kernel_sources} PROPERTIES LANGUAGE CXX
  COMPILE_OPTIONS "-include;${PROJECT_SOURCE_DIR}/tests/emulation/device.h;-fno-strict-aliasing;-mfma")
add_library(emulated_plug_in MODULE ${plug_in_sources} ${gpu_kernel_sources} src/base/error.c)
target_compile_definitions(emulated_plug_in PRIVATE PAWL_VERSION="${PROJECT_VERSION}" PAWL_OLDEST_CAPABILITY=75)
target_link_libraries(emulated_plug_in PRIVATE emulated_driver Threads::Threads ${CMAKE_DL_LIBS})
place_in_emulated(emulated_plug_in pawl-cuda.so)
set_target_properties(emulated_plug_in PROPERTIES CXX_VISIBILITY_PRESET hidden)

add_executable(emulated_pawl $<TARGET_OBJECTS:pawl_cli>)
target_link_libraries(emulated_pawl PRIVATE pawl_core ${stand_ins})
add_executable(emulated_test_gpu tests/unit/test_gpu.c)
target_link_libraries(emulated_test_gpu PRIVATE test_support ${stand_ins})
foreach(name pawl test_gpu)
  place_in_emulated(emulated_${name} ${name})
  add_dependencies(emulated_${name} emulated_plug_in)
endforeach()
add_test(NAME test_gpu_emulated COMMAND emulated_test_gpu)
set_tests_properties(test_gpu_emulated PROPERTIES COST 100) # the next longest after test_crashes

# For bench/gpu_counts.py: pawl with nvcc's own build of the plug-in, whose launches are logged and not run.
# Its own source is a target in every build, so that clang-tidy finds its flags.
add_library(launch_logger OBJECT tests/emulation/launch_log/launch_log.cc)
place_in_emulated(launch_logger launch_logger)
if(TARGET pawl_cuda)
  add_executable(launch_log $<TARGET_OBJECTS:launch_logger> $<TARGET_OBJECTS:pawl_cli> $<TARGET_OBJECTS:pawl_cuda>)
  add_dependencies(launch_log pawl_cuda)
  set_target_properties(launch_log PROPERTIES LINKER_LANGUAGE CXX CUDA_ARCHITECTURES OFF)
  target_link_libraries(launch_log PRIVATE pawl_core emulated_driver)
  foreach(function gpu_backend_open self_test_device self_test_op cublasLtMatmul cudaGetDeviceProperties cudaMemsetAsync)
    target_link_options(launch_log PRIVATE LINKER:--wrap=${function})
  endforeach()
  place_in_emulated(launch_log launch_log)
endif()
