/* The kernels for AVX-512, in float32. */
#define BYTE_OFFSET 128
#include "kernels/cpu/vector/avx512.h"

INLINE lane_mask total_nibbles(lane_mask sum)
{
    return (lane_mask)_mm512_madd_epi16((__m512i)sum, _mm512_set1_epi16(1));
}

/* Pairs of products are summed in 16 bits, so the codes are centred and their signs moved to the factors. */
INLINE lane_mask dot_bytes(lane_bits codes, lane_bits factors, lane_mask sum)
{
    __m512i centred = (__m512i)(codes ^ 0x80808080);
    __m512i signed_factors = _mm512_mask_sub_epi8((__m512i)factors, _mm512_movepi8_mask(centred),
                                                  _mm512_setzero_si512(), (__m512i)factors);
    return sum + total_nibbles((lane_mask)_mm512_maddubs_epi16(_mm512_abs_epi8(centred), signed_factors));
}

INLINE lane_mask dot_nibbles(lane_bits codes, lane_bits factors, lane_mask sum)
{
    return (lane_mask)_mm512_add_epi16((__m512i)sum, _mm512_maddubs_epi16((__m512i)codes, (__m512i)factors));
}

const kernel_set avx512_kernels = KERNEL_SET("avx512");
