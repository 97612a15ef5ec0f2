/* What the recurrence of the gated delta op takes from a row. The constructors read only weights and the
 * state, so they may come before the wait for earlier kernels. */
#pragma once

#include "kernels/cuda/delta.cuh"
#include "kernels/cuda/epilogue.cuh"

static_assert(MAX_DELTA_HEAD_SIZE == 4 * WARP);

/* A warp convolves one head of one row. Heads count on from the queries' to the keys' and the values'. */
template <class T>
struct head_convolution {
    const delta_params &params;
    int row;
    int head;
    int channel;
    bool exists;
    int earlier_rows; /* of its sequence, in this step */
    float4 taps[MAX_CONVOLUTION_WIDTH] = {};
    float4 inputs[MAX_CONVOLUTION_WIDTH] = {}; /* both by how far back they are */

    __device__ head_convolution(const delta_params &given, int own_row, int own_head)
        : params(given), row(own_row), head(own_head)
    {
        const delta_args &args = params.args;
        const delta_shape &shape = args.shape;
        int sequence = params.sequence_of(row);
        int state = args.initial_states[sequence];
        int element = threadIdx.x % WARP * 4;
        earlier_rows = row - args.query_starts[sequence];
        channel = element + (value_head() < 0 ? head * shape.key_size
                                              : 2 * params.key_width() + value_head() * shape.value_size);
        exists = value_head() < shape.value_head_count &&
                 element < (value_head() < 0 ? shape.key_size : shape.value_size);
        int width = shape.convolution_width;
#pragma unroll
        for (int back = 0; back < MAX_CONVOLUTION_WIDTH; back++) {
            if (!exists || back >= width)
                continue;
            const float *weights = args.convolution + channel * width + width - 1 - back;
            taps[back] = {weights[0], weights[width], weights[2 * width], weights[3 * width]};
            if (back > earlier_rows && state != NO_INDEX)
                inputs[back] = load4(remembered(state, back - earlier_rows));
        }
    }

    __device__ int value_head() const
    {
        return head - 2 * params.args.shape.key_head_count;
    }

    /* The input from `back` rows before the one that follows the state. */
    __device__ float *remembered(int state, int back) const
    {
        const delta_shape &shape = params.args.shape;
        return params.state_part(state, shape.value_head_count) +
               (shape.convolution_width - 1 - back) * params.channels + channel;
    }

    __device__ void read_rows()
    {
#pragma unroll
        for (int back = 0; back < MAX_CONVOLUTION_WIDTH; back++)
            if (exists && back <= earlier_rows && back < params.args.shape.convolution_width)
                inputs[back] = load4(params.input<T>(row - back) + channel);
    }

    __device__ float4 result() const
    {
        const delta_shape &shape = params.args.shape;
        float4 sum = splat(0);
#pragma unroll
        for (int back = 0; back < MAX_CONVOLUTION_WIDTH; back++)
            sum = sum + inputs[back] * taps[back];
        sum = sum * float4{sigmoid(sum.x), sigmoid(sum.y), sigmoid(sum.z), sigmoid(sum.w)};
        if (value_head() >= 0)
            return sum;
        return sum * splat(rsqrtf((lanes_sum(sum_of(sum * sum)) + 1e-6f) *
                                  (head < shape.key_head_count ? shape.key_size : 1)));
    }

    __device__ void save(int state) const
    {
#pragma unroll
        for (int back = 1; back < MAX_CONVOLUTION_WIDTH; back++)
            if (exists && back < params.args.shape.convolution_width)
                store4(remembered(state, back), inputs[back - 1]);
    }
};

template <class T>
struct head_rates {
    const delta_params &params;
    int head; /* a value head */
    float step_bias;
    float decay;

    __device__ head_rates(const delta_params &given, int own_head)
        : params(given), head(own_head), step_bias(given.args.step_biases[own_head]),
          decay(expf(given.args.decay_logs[own_head]))
    {
    }

    /* The decay and the strength. */
    __device__ float2 of_row(int row) const
    {
        int count = params.args.shape.value_head_count;
        const T *gates = params.input<T>(row) + params.row_width - 2 * count + head;
        float strength = __ldcg(gates);
        float step = float(__ldcg(gates + count)) + step_bias;
        step = fmaxf(step, 0) + log1pf(expf(-fabsf(step)));
        return {expf(-decay * step), sigmoid(strength)};
    }
};
