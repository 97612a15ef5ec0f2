/* Arithmetic on vectors of LANES floats, in the compiler's vector extension. */
#ifndef STOKER_KERNELS_CPU_VECTOR_ARITHMETIC_H
#define STOKER_KERNELS_CPU_VECTOR_ARITHMETIC_H

#include <math.h>
#include <string.h>

#include "kernels/cpu/kernel_set.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
/* With a check on every access, the unrolled kernels take minutes to compile. */
#define INLINE static inline
#define UNROLLED
#else
#define INLINE static inline __attribute__((always_inline))
/* For loops over registers, whose counts are constants once their function is inlined. */
#define UNROLLED _Pragma("GCC unroll 16")
#endif

#define FP8_WIDENING 256.0f

typedef float vector __attribute__((vector_size(LANES * 4)));
typedef int32_t lane_mask __attribute__((vector_size(LANES * 4)));
typedef uint32_t lane_bits __attribute__((vector_size(LANES * 4)));
typedef int16_t lane_halves __attribute__((vector_size(LANES * 4)));

/* Each instruction set defines these. */
INLINE vector multiply_add(vector a, vector b, vector sum);
INLINE vector load_bfloat16(const void *source);
INLINE vector load_float16(const void *source);
/* E4M3 codes moved into float16's fields, which gives their values over FP8_WIDENING. */
INLINE vector load_small_fp8(const void *source);
/* Adds to each lane the products of its four unsigned codes and four signed bytes. With WIDENS_BYTES the sum
 * is kept as two halves of 16 bits, which only small codes fit. total_bytes() reads it. */
INLINE lane_mask dot_bytes(lane_bits codes, lane_bits factors, lane_mask sum);
INLINE lane_mask total_bytes(lane_mask sum);
/* Adds to each lane the products of its signed halves. Each product fits 16 bits. */
INLINE lane_mask dot_halves(lane_bits codes, lane_bits factors, lane_mask sum);
/* Each byte, which is below 16, becomes that entry of the table. */
INLINE lane_bits look_up(const uint8_t *table, lane_bits indices);
/* The lowest byte of each lane. */
INLINE void store_low_bytes(void *target, lane_bits bits);
#ifdef HAS_BFLOAT16_DOT
/* Adds the products of both bfloat16 halves of each lane. */
INLINE vector dot_pairs(vector a, uint32_t pair, vector sum);
INLINE void store_bfloat16(void *target, vector value);
#endif

INLINE vector splat(float value)
{
    return value - (vector){0};
}

INLINE vector load(const void *source)
{
    vector value;
    memcpy(&value, source, sizeof value);
    return value;
}

INLINE void store(void *target, vector value)
{
    memcpy(target, &value, sizeof value);
}

/* Loads up to `count` floats, and gives the other lanes `fill`. */
INLINE vector load_some(const float *source, int count, float fill)
{
    if (count >= LANES)
        return load(source);
    float lanes[LANES];
    for (int i = 0; i < LANES; i++)
        lanes[i] = i < count ? source[i] : fill;
    return load(lanes);
}

INLINE void store_some(float *target, int count, vector value)
{
    if (count >= LANES) {
        store(target, value);
        return;
    }
    float lanes[LANES];
    store(lanes, value);
    memcpy(target, lanes, (size_t)count * sizeof(float));
}

INLINE vector load_as(dtype type, const void *source)
{
    if (type == DTYPE_FP8)
        return load_small_fp8(source) * FP8_WIDENING;
    return type == DTYPE_F32    ? load(source)
           : type == DTYPE_BF16 ? load_bfloat16(source)
                                : load_float16(source);
}

INLINE vector choose(lane_mask mask, vector yes, vector no)
{
    return (vector)((mask & (lane_mask)yes) | (~mask & (lane_mask)no));
}

/* Gives `b` where either is NaN. */
INLINE vector larger(vector a, vector b)
{
    return choose(a > b, a, b);
}

/* The lanes, each exchanged with the one `distance` away. */
INLINE vector exchange(vector value, int distance)
{
    vector result = value;
    UNROLLED
    for (int i = 0; i < LANES; i++)
        result[i] = value[i ^ distance];
    return result;
}

INLINE float lane_sum(vector value)
{
    UNROLLED
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value += exchange(value, distance);
    return value[0];
}

INLINE float lane_maximum(vector value)
{
    UNROLLED
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value = larger(exchange(value, distance), value);
    return value[0];
}

/* Within a few units in the last place. Gives 0 below -80, which keeps denormals out of what follows, and
 * stops growing at 88. */
INLINE vector exponential(vector x)
{
    const float rounder = 0x1.8p23f;
    lane_mask vanishes = x < -80.0f;
    x = choose(x > 88.0f, splat(88), x);
    vector shifted = multiply_add(x, splat((float)M_LOG2E), splat(rounder));
    vector twos = shifted - rounder;
    vector rest = multiply_add(twos, splat(-0.693359375f), x);
    rest = multiply_add(twos, splat(2.12194440e-4f), rest);
    vector series = multiply_add(rest, splat(1.0f / 720), splat(1.0f / 120));
    series = multiply_add(series, rest, splat(1.0f / 24));
    series = multiply_add(series, rest, splat(1.0f / 6));
    series = multiply_add(series, rest, splat(0.5f));
    series = multiply_add(series, rest, splat(1));
    series = multiply_add(series, rest, splat(1));
    vector power = (vector)(((lane_bits)shifted + 127) << 23);
    return (vector)(~vanishes & (lane_mask)(series * power));
}

INLINE vector soft_cap(vector x, float cap)
{
    return cap - 2 * cap / (exponential(x * (2 / cap)) + 1);
}

/* Keeps a NaN. */
INLINE vector clip(vector x, float limit)
{
    return choose(x > limit, splat(limit), larger(splat(-limit), x));
}

/* The normal distribution function, by formula 7.1.26 of Abramowitz and Stegun. */
INLINE vector normal_distribution(vector x)
{
    vector distance = larger(-x, x) * (float)M_SQRT1_2;
    vector t = 1 / multiply_add(distance, splat(0.3275911f), splat(1));
    vector series = multiply_add(t, splat(1.061405429f), splat(-1.453152027f));
    series = multiply_add(series, t, splat(1.421413741f));
    series = multiply_add(series, t, splat(-0.284496736f));
    series = multiply_add(series, t, splat(0.254829592f));
    vector tail = 0.5f * series * t * exponential(-distance * distance);
    return choose(x < 0.0f, tail, 1 - tail);
}

INLINE vector activate(activation_kind kind, vector x)
{
    switch (kind) {
    case ACTIVATION_SILU:
        return x / (1 + exponential(-x));
    case ACTIVATION_GELU:
        return x * normal_distribution(x);
    case ACTIVATION_GELU_TANH:
        return x / (1 + exponential(-1.5957691216f * x * (1 + 0.044715f * x * x)));
    case ACTIVATION_GELU_QUICK:
        return x / (1 + exponential(-QUICK_GELU_SLOPE * x));
    case ACTIVATION_TANH:
        return soft_cap(x, 1);
    case ACTIVATION_RELU:
        return larger(splat(0), x);
    case ACTIVATION_SIGMOID:
        return 1 / (1 + exponential(-x));
    case ACTIVATION_CLAMPED:
        x = choose(x > CLAMPED_LIMIT, splat(CLAMPED_LIMIT), x);
        return x / (1 + exponential(-CLAMPED_SLOPE * x));
    default:
        break;
    }
    return x;
}

#endif
