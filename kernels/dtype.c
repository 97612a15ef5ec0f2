/* Conversion between floating-point element types on the host. */
#include "kernels/dtype.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "base/array.h"

enum {
    CHUNK = 512,
    RUN = 16
};

const char *dtype_name(dtype type)
{
    static const char *const names[] = {
        [DTYPE_F32] = "float32", [DTYPE_BF16] = "bfloat16", [DTYPE_F16] = "float16", [DTYPE_FP8] = "fp8"};
    return names[type];
}

static uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float from_bf16(uint16_t half)
{
    return float_of((uint32_t)half << 16);
}

static inline uint16_t to_bf16(float value)
{
    uint32_t bits = bits_of(value);
    if ((bits & 0x7FFFFFFF) > 0x7F800000) /* rounding must not turn a NaN into an infinity */
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

static inline float from_f16(uint16_t half)
{
    int32_t magnitude = half & 0x7FFF;
    uint32_t normal = ((uint32_t)magnitude << 13) + ((127U - 15) << 23);
    uint32_t special = -(uint32_t)(magnitude >= 0x7C00) & 0x7F800000;
    uint32_t small = -(uint32_t)(magnitude < 0x400);
    uint32_t subnormal = bits_of((float)magnitude * 0x1p-24f);
    return float_of((uint32_t)(half & 0x8000) << 16 | (small & subnormal) | (~small & normal) | special);
}

static uint16_t to_f16(float value)
{
    uint32_t sign = bits_of(value) >> 16 & 0x8000;
    uint32_t magnitude = bits_of(value) & 0x7FFFFFFF;
    if (magnitude > 0x7F800000)
        return (uint16_t)(sign | 0x7E00);
    if (magnitude >= bits_of(65520.0f))
        return (uint16_t)(sign | 0x7C00);
    if (magnitude < bits_of(0x1p-14f)) /* the unit in the last place of 0.5 is that of a subnormal half */
        return (uint16_t)(sign | (bits_of(float_of(magnitude) + 0.5f) - bits_of(0.5f)));
    magnitude -= (127U - 15) << 23;
    return (uint16_t)(sign | (magnitude + 0xFFF + (magnitude >> 13 & 1)) >> 13);
}

/* Without a branch, so that loops over it become vector code. */
static inline uint8_t to_fp8(float value)
{
    const int32_t largest = 0x43E00000;         /* 448 */
    const int32_t smallest_normal = 0x3C800000; /* 2^-6 */
    int32_t given = (int32_t)(bits_of(value) & 0x7FFFFFFF);
    int32_t magnitude = given < largest ? given : largest;
    int32_t normal = (magnitude + 0x7FFFF + (magnitude >> 20 & 1) - ((127 - 7) << 23)) >> 20;
    /* The unit in the last place of 2^14 is that of a subnormal. */
    int32_t subnormal = (int32_t)(bits_of(float_of((uint32_t)given) + 0x1p14f) - bits_of(0x1p14f));
    int32_t small = -(given < smallest_normal);
    int32_t not_a_number = -(given > 0x7F800000) & 0x7F;
    return (uint8_t)((bits_of(value) >> 24 & 0x80) | (small & subnormal) | (~small & normal) | not_a_number);
}

static float from_fp8(uint8_t code)
{
    if ((code & 0x7F) == 0x7F)
        return NAN;
    return from_f16((uint16_t)((code & 0x80) << 8 | (code & 0x7F) << 7)) * 0x1p8f;
}

/* Runs of a fixed length are what the compiler turns into vector code. */
#define CONVERT_ALL(out, in, count, convert)                                                                 \
    do {                                                                                                     \
        size_t done = 0;                                                                                     \
        for (; done + RUN <= (count); done += RUN)                                                           \
            for (size_t i = 0; i < RUN; i++)                                                                 \
                (out)[done + i] = convert((in)[done + i]);                                                   \
        for (; done < (count); done++)                                                                       \
            (out)[done] = convert((in)[done]);                                                               \
    } while (0)

static void widen(float *restrict out, const void *restrict in, dtype type, size_t count)
{
    if (type == DTYPE_BF16)
        CONVERT_ALL(out, (const uint16_t *)in, count, from_bf16);
    else if (type == DTYPE_F16)
        CONVERT_ALL(out, (const uint16_t *)in, count, from_f16);
    else
        CONVERT_ALL(out, (const uint8_t *)in, count, from_fp8);
}

static void narrow(void *restrict out, dtype type, const float *restrict in, size_t count)
{
    if (type == DTYPE_BF16)
        CONVERT_ALL((uint16_t *)out, in, count, to_bf16);
    else if (type == DTYPE_F16)
        CONVERT_ALL((uint16_t *)out, in, count, to_f16);
    else
        CONVERT_ALL((uint8_t *)out, in, count, to_fp8);
}

void dtype_convert(void *out, dtype out_type, const void *in, dtype in_type, size_t count)
{
    if (in_type == out_type) {
        memcpy(out, in, count * dtype_bytes(in_type));
    } else if (out_type == DTYPE_F32) {
        widen(out, in, in_type, count);
    } else if (in_type == DTYPE_F32) {
        narrow(out, out_type, in, count);
    } else {
        float wide[CHUNK];
        for (size_t at = 0; at < count; at += CHUNK) {
            size_t length = MIN((size_t)CHUNK, count - at);
            widen(wide, (const char *)in + at * dtype_bytes(in_type), in_type, length);
            narrow((char *)out + at * dtype_bytes(out_type), out_type, wide, length);
        }
    }
}
