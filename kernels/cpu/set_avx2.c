/* The kernels for AVX2 with FMA and F16C: twelve sums in sixteen registers. */
#include <immintrin.h>

#define LANES 8
#define TILE_ROWS 6
#define INTEGER_ROWS 4
#define WIDENS_BYTES true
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

INLINE vector load_small_fp8(const void *source)
{
    __m128i shifted = _mm_slli_epi16(_mm_cvtepi8_epi16(_mm_loadl_epi64(source)), 7);
    return _mm256_cvtph_ps(_mm_andnot_si128(_mm_set1_epi16(0x4000), shifted));
}

INLINE lane_mask dot_bytes(lane_bits codes, lane_bits factors, lane_mask sum)
{
    return (lane_mask)_mm256_add_epi16((__m256i)sum, _mm256_maddubs_epi16((__m256i)codes, (__m256i)factors));
}

INLINE lane_mask total_bytes(lane_mask sum)
{
    return (lane_mask)_mm256_madd_epi16((__m256i)sum, _mm256_set1_epi16(1));
}

INLINE lane_mask dot_halves(lane_bits codes, lane_bits factors, lane_mask sum)
{
    return sum + (lane_mask)_mm256_madd_epi16((__m256i)codes, (__m256i)factors);
}

INLINE lane_bits look_up(const uint8_t *table, lane_bits indices)
{
    __m256i entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table));
    return (lane_bits)_mm256_shuffle_epi8(entries, (__m256i)indices);
}

INLINE void store_low_bytes(void *target, lane_bits bits)
{
    __m256i quads = _mm256_shuffle_epi8((__m256i)bits, _mm256_set1_epi32(0x0C080400));
    _mm_storel_epi64(target,
                     _mm_unpacklo_epi32(_mm256_castsi256_si128(quads), _mm256_extracti128_si256(quads, 1)));
}

const kernel_set avx2_kernels = KERNEL_SET("avx2", NULL);
