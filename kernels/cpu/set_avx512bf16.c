/* The kernels for AVX-512 with bfloat16 and VNNI dot products, without and with AMX. The input of a bfloat16
 * weight is rounded to that type, as on a GPU; the other weight types stay in float32. */
#define HAS_BFLOAT16_DOT
#define WIDENS_BYTES false
#include "kernels/cpu/vector/amx_attend.h"
#include "kernels/cpu/vector/amx_product.h"

INLINE vector dot_pairs(vector a, uint32_t pair, vector sum)
{
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)_mm512_set1_epi32((int)pair));
}

INLINE void store_bfloat16(void *target, vector value)
{
    _mm256_storeu_si256(target, (__m256i)_mm512_cvtneps_pbh(value));
}

INLINE lane_mask dot_bytes(lane_bits codes, lane_bits factors, lane_mask sum)
{
    return (lane_mask)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)codes, (__m512i)factors);
}

INLINE lane_mask total_bytes(lane_mask sum)
{
    return sum;
}

const kernel_set avx512bf16_kernels = KERNEL_SET("avx512bf16", NULL);

static const matrix_unit amx = {{AMX_REGISTER_ROWS, amx_pack, amx_multiply_panels}, amx_attend};
const kernel_set amx_kernels = KERNEL_SET("amx", &amx);
