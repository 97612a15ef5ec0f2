/* Floating-point element types, and conversion between them on the host. */
#ifndef STOKER_KERNELS_DTYPE_H
#define STOKER_KERNELS_DTYPE_H

#include <stddef.h>

typedef enum {
    DTYPE_F32,
    DTYPE_BF16,
    DTYPE_F16,
    DTYPE_FP8, /* E4M3, saturating at 448; only for the cache */
} dtype;

static inline size_t dtype_bytes(dtype type)
{
    return type == DTYPE_F32 ? 4 : type == DTYPE_FP8 ? 1 : 2;
}

/* "float32", "bfloat16" or "float16". */
const char *dtype_name(dtype type);
/* Rounds to nearest even. The two runs must not overlap. */
void dtype_convert(void *out, dtype out_type, const void *in, dtype in_type, size_t count);

#endif
