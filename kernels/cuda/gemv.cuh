/* Products of a weight with a few rows. */
#pragma once

#include "kernels/cuda/device.cuh"

constexpr int GEMV_MAX_ROWS = 8;

/* Whether the kernel should norm this input itself. */
bool gemv_fuses_norm(const linear_args *args);
void launch_gemv(device *dev, const linear_args *args);

/* The inner rows between the two launches below are [row][choice][expert_inner_width()]. */
int expert_inner_width(const matrix *down);
/* Both route each row by its logits. `up` writes inner rows, weighted. `down` must follow it directly. */
void launch_expert_up_gemv(device *dev, const linear_args *up, const experts_args *experts,
                           const float *logits);
void launch_expert_down_gemv(device *dev, const linear_args *down, const experts_args *experts,
                             const float *logits);
