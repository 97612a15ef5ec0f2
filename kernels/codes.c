/* Turns codes back into numbers. */
#include "kernels/codes.h"

const char *codes_name(weight_codes kind)
{
    static const char *const names[] = {
        [CODES_FP8] = "fp8", [CODES_INT8] = "int8", [CODES_INT4] = "int4", [CODES_FP4] = "fp4"};
    return names[kind];
}

void codes_expand(weight_codes kind, const uint8_t *codes, int count, float scale, int zero, float *values)
{
    static const float e2m1[] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6, 0, -0.5f, -1, -1.5f, -2, -3, -4, -6};
    if (kind == CODES_FP8) {
        dtype_convert(values, DTYPE_F32, codes, DTYPE_FP8, (size_t)count);
        for (int i = 0; i < count; i++)
            values[i] *= scale;
        return;
    }
    for (int i = 0; i < count; i++)
        values[i] = scale * (kind == CODES_FP4 ? e2m1[codes[i]] : (float)(codes[i] - zero));
}
