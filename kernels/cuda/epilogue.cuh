/* What happens to a product's sums on their way to its output, as linear_args describes. */
#pragma once

#include "kernels/cuda/device.cuh"

__device__ inline float activate(activation_kind kind, float x)
{
    switch (kind) {
    case ACTIVATION_SILU:
        return __fdividef(x, 1 + fast_exp2(-LOG2_E * x));
    case ACTIVATION_GELU:
        return 0.5f * x * (1 + erff(x * 0.70710678f));
    case ACTIVATION_GELU_TANH:
        return 0.5f * x * (1 + fast_tanh(0.79788456f * (x + 0.044715f * x * x * x)));
    case ACTIVATION_RELU:
        return x < 0 ? 0 : x;
    default:
        return x;
    }
}

struct epilogue {
    int width; /* of the output */
    const float *bias;
    activation_kind activation;
    bool gated;
    float scale;
    float soft_cap;
    bool accumulate;
    activations output;

    explicit epilogue(const linear_args &args)
        : width(args.weight->gated ? args.weight->rows / 2 : args.weight->rows), bias(args.bias),
          activation(args.activation), gated(args.weight->gated), scale(args.scale), soft_cap(args.soft_cap),
          accumulate(args.accumulate), output(args.output)
    {
    }

    /* For the column's row of the weight, and for the row that it gates. */
    __device__ float2 biases(int column) const
    {
        return bias ? float2{bias[column], gated ? bias[width + column] : 0} : float2{0, 0};
    }

    /* From the same two sums, with their biases added. */
    __device__ float finish(float first, float second) const
    {
        float value = activate(activation, first) * (gated ? second : 1) * scale;
        return soft_cap != 0 ? soft_cap * fast_tanh(value / soft_cap) : value;
    }

    /* Adding is atomic only so that the thread need not wait for a load: each element has one writer. */
    template <class T>
    __device__ void store(int row, int column, float value) const
    {
        size_t index = static_cast<size_t>(row) * width + column;
        if (output.type != DTYPE_F32)
            static_cast<T *>(output.data)[index] = T(value);
        else if (accumulate)
            atomicAdd(static_cast<float *>(output.data) + index, value);
        else
            static_cast<float *>(output.data)[index] = value;
    }
};
