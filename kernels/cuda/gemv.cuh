/* Products of a weight with a few rows. */
#pragma once

#include "kernels/cuda/route.cuh"

constexpr int GEMV_MAX_ROWS = 8;

/* Whether the kernel should norm this input itself. */
bool gemv_fuses_norm(const linear_args *args);
void launch_gemv(device *dev, const linear_args *args);

/* The inner rows between the launches below are shared_inner_width(), and then
 * [row][choice][expert_inner_width()]. */
int expert_inner_width(const matrix *down);
int shared_inner_width(const experts_args *experts);
/* These three follow one another directly. The router puts a shared expert's logit in a tile after
 * its own. `up` routes each row, and writes the choices and the inner rows, weighted. */
void launch_router_gemv(device *dev, const linear_args *router, const experts_args *experts,
                        expert_choice *choices);
void launch_expert_up_gemv(device *dev, const linear_args *up, const experts_args *experts,
                           const float *logits, expert_choice *choices);
void launch_expert_down_gemv(device *dev, const linear_args *down, const experts_args *experts,
                             expert_choice *choices);
