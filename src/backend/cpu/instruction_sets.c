/* Which build of the kernels this processor runs. */
#include <string.h>

#include "backend/cpu/kernel_set.h"
#include "base/memory.h"
#include "base/platform.h"

static bool always(void)
{
    return true;
}

static bool never(void)
{
    return false;
}

#if defined(__x86_64__)
#include <cpuid.h>

static bool has_avx2(void)
{
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static bool has_avx2vnni(void)
{
    enum { FEATURES_LEAF = 7, AVX_VNNI = 1 << 4 };
    unsigned eax, ebx, ecx, edx;
    return has_avx2() && __get_cpuid_count(FEATURES_LEAF, 1, &eax, &ebx, &ecx, &edx) && (eax & AVX_VNNI);
}

/* Without VNNI, a multiply-add of int16 is two instructions, and only Zen 3 and later run two of each in a cycle. Those
 * are AMD's processors with VAES. */
static bool is_zen3_or_later(void)
{
    enum { FEATURES_LEAF = 7, VAES = 1 << 9 };
    unsigned eax, ebx, ecx, edx;
    return __builtin_cpu_is("amd") && __get_cpuid_count(FEATURES_LEAF, 0, &eax, &ebx, &ecx, &edx) && (ecx & VAES);
}

static bool has_avx512(void)
{
    return __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512bw");
}

/* Intel's vector units multiply BF16 more slowly than F32. */
static bool is_amds(void)
{
    return __builtin_cpu_is("amd");
}

static bool has_avx512vnni(void)
{
    return has_avx512() && __builtin_cpu_supports("avx512vnni");
}

static bool has_avx512bf16(void)
{
    return has_avx512vnni() && __builtin_cpu_supports("avx512bf16");
}

static bool obtain_amx(void)
{
    enum { FEATURES_LEAF = 7, AMX_BF16 = 1 << 22 };
    unsigned eax, ebx, ecx, edx;
    return has_avx512bf16() && __get_cpuid_count(FEATURES_LEAF, 0, &eax, &ebx, &ecx, &edx) && (edx & AMX_BF16) &&
           platform_obtain_tiles();
}
#endif

static const InstructionSet best_first[] = {
#if defined(__x86_64__)
    {"amx", &kernel_set_avx512, gemm_bf16_amx, gemm_int16_avx512vnni, matmul_q8_avx512vnni, obtain_amx, always, always},
    {"avx512bf16", &kernel_set_avx512, gemm_bf16_avx512bf16, gemm_int16_avx512vnni, matmul_q8_avx512vnni,
     has_avx512bf16, is_amds, always},
    {"avx512vnni", &kernel_set_avx512, gemm_bf16_avx512, gemm_int16_avx512vnni, matmul_q8_avx512vnni, has_avx512vnni,
     never, always},
    {"avx512", &kernel_set_avx512, gemm_bf16_avx512, gemm_int16_avx512, matmul_q8_avx512, has_avx512, never,
     is_zen3_or_later},
    {"avx2vnni", &kernel_set_avx2, gemm_bf16_avx2, gemm_int16_avx2vnni, matmul_q8_avx2vnni, has_avx2vnni, never,
     always},
    {"avx2", &kernel_set_avx2, gemm_bf16_avx2, gemm_int16_avx2, matmul_q8_avx2, has_avx2, never, is_zen3_or_later},
#endif
    {"portable", &kernel_set_portable, gemm_bf16_portable, gemm_int16_portable, NULL, always, never, never},
};

const InstructionSet *instruction_set_find(const char *name, Error *err)
{
    AUTO_FREE Buffer others = {0};
    for (const InstructionSet *set = best_first; set < best_first + COUNT_OF(best_first); set++) {
        if (!set->is_usable())
            continue;
        if (!name || strcmp(name, set->name) == 0)
            return set;
        buffer_printf(&others, "%s%s", others.count ? ", " : "", set->name);
    }
    refuse(err, "\"%s\" is not an instruction set that this processor runs; it runs %s", name, others.items);
    return NULL;
}
