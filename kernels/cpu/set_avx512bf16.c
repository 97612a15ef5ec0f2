/* The kernels for AVX-512 with bfloat16 dot products. The input of a bfloat16 weight is rounded to that type,
 * as on a GPU; the other weight types stay in float32. */
#define HAS_BFLOAT16_DOT
#include "kernels/cpu/vector/avx512.h"

INLINE vector dot_pairs(vector a, uint32_t pair, vector sum)
{
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)_mm512_set1_epi32((int)pair));
}

INLINE void store_bfloat16(void *target, vector value)
{
    _mm256_storeu_si256(target, (__m256i)_mm512_cvtneps_pbh(value));
}

const kernel_set avx512bf16_kernels = KERNEL_SET("avx512bf16");
