/* The kernels for AVX-512, in float32. */
#define WIDENS_BYTES true
#include "kernels/cpu/vector/avx512.h"

INLINE lane_mask dot_bytes(lane_bits codes, lane_bits factors, lane_mask sum)
{
    return (lane_mask)_mm512_add_epi16((__m512i)sum, _mm512_maddubs_epi16((__m512i)codes, (__m512i)factors));
}

INLINE lane_mask total_bytes(lane_mask sum)
{
    return (lane_mask)_mm512_madd_epi16((__m512i)sum, _mm512_set1_epi16(1));
}

const kernel_set avx512_kernels = KERNEL_SET("avx512", NULL);
