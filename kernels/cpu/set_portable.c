/* The kernels for any processor, on the 128-bit vectors that the compiler maps to SSE2, NEON or scalars. */
#define LANES 4
#define TILE_ROWS 4
#define INTEGER_ROWS 2
#define BYTE_OFFSET 0
#include "kernels/cpu/vector/kernels.h"

typedef int16_t short_lanes __attribute__((vector_size(LANES * 4)));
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

INLINE lane_mask total_nibbles(lane_mask sum)
{
    return ((lane_mask)((lane_bits)sum << 16) >> 16) + (sum >> 16);
}

/* The products of the low or the high bytes of each 16 bits. */
INLINE short_lanes byte_products(lane_bits codes, lane_bits factors, bool high)
{
    if (!high) {
        codes <<= 8;
        factors <<= 8;
    }
    return (short_lanes)(codes >> 8 & 0x00FF00FF) * ((short_lanes)factors >> 8);
}

INLINE lane_mask dot_bytes(lane_bits codes, lane_bits factors, lane_mask sum)
{
    return sum + total_nibbles((lane_mask)byte_products(codes, factors, false)) +
           total_nibbles((lane_mask)byte_products(codes, factors, true));
}

INLINE lane_mask dot_nibbles(lane_bits codes, lane_bits factors, lane_mask sum)
{
    return (lane_mask)((short_lanes)sum + byte_products(codes, factors, false) +
                       byte_products(codes, factors, true));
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

const kernel_set portable_kernels = KERNEL_SET("portable");
