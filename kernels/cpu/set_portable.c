/* The kernels for any processor, on the 128-bit vectors that the compiler maps to SSE2, NEON or scalars. */
#define LANES 4
#define TILE_ROWS 4
#define INTEGER_ROWS 2
#define WIDENS_BYTES true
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

INLINE vector from_float16(lane_bits bits)
{
    lane_mask magnitude = (lane_mask)(bits & 0x7FFF);
    vector normal = (vector)((magnitude << 13) + ((127 - 15) << 23));
    vector subnormal = __builtin_convertvector(magnitude, vector) * 0x1p-24f;
    vector special = (vector)((magnitude << 13) | 0x7F800000);
    vector value = choose(magnitude < 0x0400, subnormal, choose(magnitude < 0x7C00, normal, special));
    return (vector)((lane_bits)value | (bits & 0x8000) << 16);
}

INLINE vector load_float16(const void *source)
{
    return from_float16(widen(source));
}

INLINE vector load_small_fp8(const void *source)
{
    const uint8_t *bytes = source;
    lane_bits codes = {bytes[0], bytes[1], bytes[2], bytes[3]};
    return from_float16((codes & 0x80) << 8 | (codes & 0x7F) << 7);
}

INLINE lane_mask dot_bytes(lane_bits codes, lane_bits factors, lane_mask sum)
{
    lane_halves even = (lane_halves)(codes & 0x00FF00FF) * ((lane_halves)(factors << 8) >> 8);
    lane_halves odd = (lane_halves)(codes >> 8 & 0x00FF00FF) * ((lane_halves)factors >> 8);
    return (lane_mask)((lane_halves)sum + even + odd);
}

INLINE lane_mask total_bytes(lane_mask sum)
{
    return ((lane_mask)((lane_bits)sum << 16) >> 16) + (sum >> 16);
}

INLINE lane_mask dot_halves(lane_bits codes, lane_bits factors, lane_mask sum)
{
    return sum + total_bytes((lane_mask)((lane_halves)codes * (lane_halves)factors));
}

INLINE lane_bits look_up(const uint8_t *table, lane_bits indices)
{
    uint8_t bytes[sizeof indices];
    memcpy(bytes, &indices, sizeof bytes);
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = table[bytes[i]];
    return (lane_bits)load(bytes);
}

INLINE void store_low_bytes(void *target, lane_bits bits)
{
    for (int i = 0; i < LANES; i++)
        ((uint8_t *)target)[i] = (uint8_t)bits[i];
}

const kernel_set portable_kernels = KERNEL_SET("portable", NULL);
