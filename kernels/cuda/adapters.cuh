/* The two thin products of a linear op's adapters. Both take arguments whose input is in the weight's type.
 */
#pragma once

#include "kernels/cuda/device.cuh"

/* The parts of the adapters' scratch. */
struct adapter_scratch {
    void *addends; /* first, where an epilogue looks for them: [row][the weight's rows] */
    void *input;   /* room to norm it */
    void *inner;   /* [row][most_rank] */
    size_t bytes;

    adapter_scratch(const matrix *weight, int row_count, int most_rank, void *base)
    {
        auto take = [&](int width) {
            void *piece = reinterpret_cast<void *>(reinterpret_cast<uintptr_t>(base) + bytes);
            bytes += round_up(dtype_bytes(weight->type) * row_count * width, 256);
            return piece;
        };
        bytes = 0;
        addends = take(weight->rows);
        input = take(weight->columns);
        inner = take(most_rank);
    }
};

void launch_shrink(device *dev, const linear_args &args, const adapter_scratch &scratch);
/* Writes the addends, or adds them, scaled, to an output that the product has written. */
void launch_expand(device *dev, const linear_args &args, const adapter_scratch &scratch, bool adds_to_output);
