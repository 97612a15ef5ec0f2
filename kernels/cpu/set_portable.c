/* The kernels for any processor, on the 128-bit vectors that the compiler maps to SSE2, NEON or scalars. */
#define LANES 4
#define TILE_ROWS 4
#include "kernels/cpu/vector/kernels.h"

typedef uint16_t half_bits __attribute__((vector_size(LANES * 2)));

INLINE lane_bits widen(const void *source)
{
    half_bits bits;
    memcpy(&bits, source, sizeof bits);
    return __builtin_convertvector(bits, lane_bits);
}

INLINE vector multiply_add(vector a, vector b, vector sum)
{
    return a * b + sum;
}

INLINE vector load_bfloat16(const void *source)
{
    return (vector)(widen(source) << 16);
}

INLINE vector load_float16(const void *source)
{
    lane_bits bits = widen(source);
    lane_mask magnitude = (lane_mask)(bits & 0x7FFF);
    vector normal = (vector)((magnitude << 13) + ((127 - 15) << 23));
    vector subnormal = __builtin_convertvector(magnitude, vector) * 0x1p-24f;
    vector special = (vector)((magnitude << 13) | 0x7F800000);
    vector value = choose(magnitude < 0x0400, subnormal, choose(magnitude < 0x7C00, normal, special));
    return (vector)((lane_bits)value | (bits & 0x8000) << 16);
}

const kernel_set portable_kernels = KERNEL_SET("portable");
