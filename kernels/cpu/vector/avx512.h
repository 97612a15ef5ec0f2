/* What the two AVX-512 kernel sets share. */
#ifndef STOKER_KERNELS_CPU_VECTOR_AVX512_H
#define STOKER_KERNELS_CPU_VECTOR_AVX512_H

#include <immintrin.h>

#define LANES 16
#define TILE_ROWS 8
#define INTEGER_ROWS 8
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

INLINE vector load_small_fp8(const void *source)
{
    __m256i shifted = _mm256_slli_epi16(_mm256_cvtepi8_epi16(_mm_loadu_si128(source)), 7);
    return _mm512_cvtph_ps(_mm256_andnot_si256(_mm256_set1_epi16(0x4000), shifted));
}

INLINE lane_mask dot_halves(lane_bits codes, lane_bits factors, lane_mask sum)
{
    return sum + (lane_mask)_mm512_madd_epi16((__m512i)codes, (__m512i)factors);
}

INLINE lane_bits look_up(const uint8_t *table, lane_bits indices)
{
    __m512i entries = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table));
    return (lane_bits)_mm512_shuffle_epi8(entries, (__m512i)indices);
}

INLINE void store_low_bytes(void *target, lane_bits bits)
{
    _mm_storeu_si128(target, _mm512_cvtepi32_epi8((__m512i)bits));
}

#endif
