/* Products of a weight with a few rows. */
#pragma once

#include "kernels/cuda/device.cuh"

constexpr int GEMV_MAX_ROWS = 8;

/* Whether the kernel should norm this input itself. */
bool gemv_fuses_norm(const linear_args *args);
void launch_gemv(device *dev, const linear_args *args);
