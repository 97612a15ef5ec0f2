/* The kernels for AVX2 with FMA and F16C: twelve sums in sixteen registers. */
#include <immintrin.h>

#define LANES 8
#define TILE_ROWS 6
#include "kernels/cpu/vector/kernels.h"

INLINE vector multiply_add(vector a, vector b, vector sum)
{
    return _mm256_fmadd_ps(a, b, sum);
}

INLINE vector load_bfloat16(const void *source)
{
    return (vector)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(source)), 16);
}

INLINE vector load_float16(const void *source)
{
    return _mm256_cvtph_ps(_mm_loadu_si128(source));
}

const kernel_set avx2_kernels = KERNEL_SET("avx2");
