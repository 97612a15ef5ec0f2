/* Large products through cuBLASLt. */
#pragma once

#include "kernels/cuda/device.cuh"

blas_library *blas_open(stk_error *err);
void blas_close(blas_library *blas); /* accepts null */

/* output = scale * input * weight', or output += that */
struct blas_product {
    int row_count;
    const void *input; /* in the weight's type */
    const matrix *weight;
    float scale;
    bool accumulate;
    activations output;
};

void blas_multiply(device *dev, const blas_product &product);
