/* The two thin products of a linear op's adapters. Both take arguments whose input is in the weight's type.
 */
#pragma once

#include "kernels/cuda/device.cuh"

/* Of the input, for one block of the first product. The second sums the blocks' results. */
constexpr int SHRINK_COLUMNS = 1024;

/* The parts of the adapters' scratch. */
struct adapter_scratch {
    void *addends; /* first, where an epilogue looks for them: [row][the weight's rows] */
    void *input;   /* room to norm it */
    float *inner;  /* [row][run of columns][most_rank] */
    size_t bytes;

    adapter_scratch(const matrix *weight, int row_count, int most_rank, void *base)
    {
        auto take = [&](size_t row_bytes) {
            void *piece = reinterpret_cast<void *>(reinterpret_cast<uintptr_t>(base) + bytes);
            bytes += round_up(row_count * row_bytes, 256);
            return piece;
        };
        bytes = 0;
        addends = take(weight->rows * dtype_bytes(weight->type));
        input = take(weight->columns * dtype_bytes(weight->type));
        inner =
            static_cast<float *>(take(ceil_div(weight->columns, SHRINK_COLUMNS) * most_rank * sizeof(float)));
    }
};

void launch_shrink(device *dev, const linear_args &args, const adapter_scratch &scratch);
/* Writes the addends, or adds them, scaled, to an output that the product has written. */
void launch_expand(device *dev, const linear_args &args, const adapter_scratch &scratch, bool adds_to_output);
