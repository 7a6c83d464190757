# The CPU back end. Its kernels are compiled once for each instruction set, and cpu.c chooses among them at run time.
file(GLOB cpu_sources CONFIGURE_DEPENDS src/backend/cpu/*.c)
file(GLOB kernel_sources CONFIGURE_DEPENDS src/backend/cpu/kernels/*.c)
target_sources(pawl_core PRIVATE ${cpu_sources})

function(add_kernels name sources)
  add_library(kernels_${name} OBJECT ${sources})
  target_include_directories(kernels_${name} PRIVATE src)
  string(TOUPPER ${name} upper_name)
  target_compile_definitions(kernels_${name} PRIVATE KERNELS_${upper_name} $<$<BOOL:${PAWL_SANITIZE}>:KERNELS_SANITIZED>)
  target_compile_options(kernels_${name} PRIVATE ${ARGN})
  target_sources(pawl_core PRIVATE $<TARGET_OBJECTS:kernels_${name}>)
endfunction()

add_kernels(portable "${kernel_sources}")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  set(matmul_q8 src/backend/cpu/kernels/x86/matmul_q8.c)
  add_kernels(avx2 "${kernel_sources}" -mavx2 -mfma -mf16c)
  add_kernels(avx2_q8 ${matmul_q8} -mavx2 -mfma -mf16c -DKERNELS_AVX2) # apart, so that clang-tidy sees it once
  set(avx512 -mavx512f -mavx512dq -mavx512vl -mavx512bw -mfma)
  add_kernels(avx512 "${kernel_sources};${matmul_q8}" ${avx512})
  # These two are avx512 in all but the BF16 GEMM.
  add_kernels(avx512bf16 src/backend/cpu/kernels/gemm_bf16.c ${avx512} -mavx512bf16 -DKERNELS_AVX512)
  add_kernels(amx src/backend/cpu/kernels/x86/amx.c ${avx512} -mavx512bf16 -DKERNELS_AVX512)
  # And these are avx512 and avx2 in all but the int16 matmuls.
  set(int16_sources src/backend/cpu/kernels/gemm_int16.c ${matmul_q8})
  add_kernels(avx512vnni "${int16_sources}" ${avx512} -mavx512vnni -DKERNELS_AVX512)
  add_kernels(avx2vnni "${int16_sources}" -mavx2 -mfma -mf16c -mavxvnni -DKERNELS_AVX2)
  # clang-tidy would otherwise analyse the same source several times.
  set_target_properties(kernels_avx2 kernels_avx512 kernels_avx512bf16 kernels_avx512vnni kernels_avx2vnni
    PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()

if(PAWL_TESTS)
  foreach(probe fma_peak read_peak)
    add_executable(${probe} bench/${probe}.c)
    target_link_libraries(${probe} PRIVATE pawl_core)
  endforeach()
endif()
