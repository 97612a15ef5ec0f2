/* Getting a product's input ready, where the product's own kernel does not. */
#pragma once

#include "kernels/cuda/device.cuh"

/* Rows of 16-bit elements, or of 8-bit codes with a scale for each row. */
struct product_input {
    const void *data;
    int row_bytes;
    const float *scales; /* null unless the rows are codes */
};

/* Whether a product of many rows rounds them to the weight's codes. */
bool rounds_input(const device *dev, const matrix *weight);
size_t prepared_input_bytes(const matrix *weight, int row_count);
/* Picks, norms, reorders and rounds the rows as the arguments ask, into `memory` if there is anything to do.
 */
product_input prepare_input(device *dev, const linear_args &args, bool rounds, void *memory);
