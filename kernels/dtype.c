/* Conversion between floating-point element types on the host. */
#include "kernels/dtype.h"

#include <stdint.h>
#include <string.h>

#include "base/array.h"

enum {
    CHUNK = 512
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

static uint16_t to_bf16(float value)
{
    uint32_t bits = bits_of(value);
    if ((bits & 0x7FFFFFFF) > 0x7F800000) /* rounding must not turn a NaN into an infinity */
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

static float from_f16(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    uint32_t magnitude = half & 0x7FFF;
    if (magnitude >= 0x7C00)
        return float_of(sign | 0x7F800000 | magnitude << 13);
    if (magnitude < 0x400)
        return float_of(sign | bits_of((float)magnitude * 0x1p-24f));
    return float_of(sign | ((magnitude << 13) + ((127U - 15) << 23)));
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

static void widen(float *out, const uint16_t *in, dtype type, size_t count)
{
    if (type == DTYPE_BF16)
        for (size_t i = 0; i < count; i++)
            out[i] = float_of((uint32_t)in[i] << 16);
    else
        for (size_t i = 0; i < count; i++)
            out[i] = from_f16(in[i]);
}

static void narrow(uint16_t *out, dtype type, const float *in, size_t count)
{
    if (type == DTYPE_BF16)
        for (size_t i = 0; i < count; i++)
            out[i] = to_bf16(in[i]);
    else
        for (size_t i = 0; i < count; i++)
            out[i] = to_f16(in[i]);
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
            widen(wide, (const uint16_t *)in + at, in_type, length);
            narrow((uint16_t *)out + at, out_type, wide, length);
        }
    }
}
