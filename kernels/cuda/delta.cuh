/* What the kernels of the gated delta op share. A state is the heads' [value][key], and then the last inputs
 * of the convolution, as [row][channel]. */
#pragma once

#include "kernels/cuda/device.cuh"

constexpr int CHUNK_ROWS = WARP;
/* A sequence with fewer rows in the step takes them one by one, as all do on a deterministic device. */
constexpr int FEWEST_CHUNKED_ROWS = 24;

/* Floats as the sum of two bfloat16 each, which keeps 16 bits of them through the tensor cores. */
template <class Part>
struct two_parts {
    Part high;
    Part low;
};

/* A row's weights over the rows of its chunk. */
struct row_mixing {
    bf16 changes[CHUNK_ROWS]; /* give its change of the state, from what the chunk's first state gets wrong */
    bf16 results[CHUNK_ROWS]; /* give the chunk's part of its result, from the changes */
};

struct delta_params {
    delta_args args;
    int channels;
    int row_width;
    /* The scratch. */
    float *convolved;              /* [row][channel]; the results take the place of the values */
    two_parts<row_mixing> *mixing; /* [row][value head] */
    float2 *rates;                 /* [row][value head]: the decay and the strength */
    uint32_t *arrivals;            /* [row][query and key head]; back at zero after each launch */
    int fewest_chunked_rows;

    __device__ int key_width() const
    {
        return args.shape.key_head_count * args.shape.key_size;
    }

    __device__ int heads_per_key() const
    {
        return args.shape.value_head_count / args.shape.key_head_count;
    }

    __device__ size_t head_index(int row, int head) const
    {
        return static_cast<size_t>(row) * args.shape.value_head_count + head;
    }

    /* The key is key_width() further on. */
    __device__ float *query_of(int row, int key_head) const
    {
        return convolved + static_cast<size_t>(row) * channels + key_head * args.shape.key_size;
    }

    __device__ float *values_of(int row, int head) const
    {
        return query_of(row, 0) + 2 * key_width() + head * args.shape.value_size;
    }

    /* The part for a value head, or past the last, for the convolution. */
    __device__ float *state_part(int state, int head) const
    {
        return reinterpret_cast<float *>(static_cast<char *>(args.states) + state * args.state_stride_bytes) +
               head * args.shape.key_size * args.shape.value_size;
    }

    template <class T>
    __device__ const T *input(int row) const
    {
        return static_cast<const T *>(args.input.data) + static_cast<size_t>(row) * row_width;
    }

    template <class T>
    __device__ T *output(size_t row) const
    {
        return static_cast<T *>(args.output.data) + row * args.shape.value_head_count * args.shape.value_size;
    }

    __device__ int sequence_of(int row) const
    {
        if (args.token_count == args.sequence_count)
            return row;
        int low = 0;
        for (int high = args.sequence_count; high - low > 1;) {
            int middle = (low + high) / 2;
            (args.query_starts[middle] <= row ? low : high) = middle;
        }
        return low;
    }

    __device__ bool is_chunked(int sequence) const
    {
        return args.query_starts[sequence + 1] - args.query_starts[sequence] >= fewest_chunked_rows;
    }
};

/* Runs the recurrence of the sequences that are chunked. It spoils their queries, keys and rates. */
void run_delta_chunks(device *dev, const delta_params &params);
