# The GPU plug-in. It needs only CUDA, so it also builds by itself, where pawl's other libraries are not installed:
#   cmake -S src/backend/cuda -B build/cuda -DPAWL_VERSION=... -DPAWL_CUDA_TARGETS=90
cmake_minimum_required(VERSION 3.20)
set(CMAKE_CUDA_ARCHITECTURES OFF)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
project(pawl_cuda VERSION ${PAWL_VERSION} LANGUAGES C CXX CUDA)
find_package(CUDAToolkit 12 REQUIRED)
find_package(Threads REQUIRED)
# With asserts, as everywhere.
set(CMAKE_CXX_FLAGS_RELEASE -O2)
set(CMAKE_CUDA_FLAGS_RELEASE -O2)

# Code for a major version runs on its later minor ones. CUDA 13 has dropped the V100, and Blackwell came with 12.8.
set(usual_targets 75 80 90)
if(CUDAToolkit_VERSION VERSION_LESS 13)
  list(PREPEND usual_targets 70)
endif()
if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
  list(APPEND usual_targets 100 120)
endif()
set(PAWL_CUDA_TARGETS ${usual_targets} CACHE STRING "Compute capabilities to build for")
set(targets ${PAWL_CUDA_TARGETS})
list(SORT targets COMPARE NATURAL)
list(GET targets 0 oldest)

# Hopper's own instructions run on no other GPU, so every other target since Ampere is built from Ampere's PTX. GPUs
# later than the newest target compile its PTX when they load it. Context.compiled_for tells which code was loaded.
foreach(target ${targets})
  if(NOT target MATCHES "^[0-9]+$")
    message(FATAL_ERROR "PAWL_CUDA_TARGETS takes numbers such as 90, not ${target}")
  endif()
  set(ptx ${target})
  if(target GREATER 80)
    set(ptx 80)
  endif()
  if(target EQUAL 90)
    list(APPEND nvcc_options -gencode=arch=compute_90a,code=sm_90a)
  else()
    list(APPEND nvcc_options -gencode=arch=compute_${ptx},code=sm_${target})
  endif()
endforeach()
list(APPEND nvcc_options -gencode=arch=compute_${ptx},code=compute_${ptx})
# As on the CPU, only the source fuses a product with a sum, and numbers too small to be normal are 0.
list(APPEND nvcc_options --extended-lambda -fmad=false -ftz=true -Xfatbin=-compress-all -Xcompiler=-Wall,-Wextra
  -Xptxas=--warn-on-spills)
if(PAWL_WERROR)
  list(APPEND nvcc_options -Werror=all-warnings)
endif()

get_directory_property(host_options COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
file(GLOB sources CONFIGURE_DEPENDS *.cc kernels/*.cu)
add_library(pawl_cuda MODULE ${sources} ../../base/error.c)
target_include_directories(pawl_cuda PRIVATE ../..)
target_compile_definitions(pawl_cuda PRIVATE _GNU_SOURCE PAWL_PLUG_IN PAWL_VERSION="${PAWL_VERSION}"
  PAWL_OLDEST_CAPABILITY=${oldest})
target_compile_options(pawl_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>"
  "$<$<COMPILE_LANGUAGE:C,CXX>:${host_options}>")
target_link_libraries(pawl_cuda PRIVATE CUDA::cudart_static CUDA::cublasLt Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(pawl_cuda PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
set_target_properties(pawl_cuda PROPERTIES PREFIX "" OUTPUT_NAME pawl-cuda LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}
  CXX_STANDARD 17 CUDA_STANDARD 17 C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden
  INSTALL_RPATH_USE_LINK_PATH ON)
