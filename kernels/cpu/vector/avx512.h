/* What the two AVX-512 kernel sets share. */
#ifndef STOKER_KERNELS_CPU_VECTOR_AVX512_H
#define STOKER_KERNELS_CPU_VECTOR_AVX512_H

#include <immintrin.h>

#define LANES 16
#define TILE_ROWS 8
#include "kernels/cpu/vector/kernels.h"

INLINE vector multiply_add(vector a, vector b, vector sum)
{
    return _mm512_fmadd_ps(a, b, sum);
}

INLINE vector load_bfloat16(const void *source)
{
    return (vector)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(source)), 16);
}

INLINE vector load_float16(const void *source)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256(source));
}

#endif
