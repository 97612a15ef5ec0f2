/* Writing a weight's rows in the layout that it has on the card. */
#pragma once

#include "kernels/cuda/device.cuh"

/* From an upload buffer's copy on the card, into tiles. */
void launch_pack(cudaStream_t stream, const matrix *weight, int first_row, int row_count, void *rows);
void launch_random_fill(const device *dev, cudaStream_t stream, const matrix *weight, int first_row,
                        int row_count, uint64_t seed, float bound);
