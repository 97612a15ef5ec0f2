/* What happens to a product's sums on their way to its output, as linear_args describes. */
#pragma once

#include "kernels/cuda/tiles.cuh"

__device__ inline float sigmoid(float x)
{
    float result;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(1 + fast_exp2(-LOG2_E * x)));
    return result;
}

/* Unlike fminf and fmaxf, these keep a NaN. */
__device__ inline float at_most(float x, float limit)
{
    return x > limit ? limit : x;
}

__device__ inline float clamp(float x, float limit)
{
    return x < -limit ? -limit : at_most(x, limit);
}

struct epilogue {
    int width; /* of the output */
    const float *bias;
    activation_kind activation;
    bool gated;
    bool accumulate;
    float scale;
    const float *row_scales;
    float soft_cap;
    float clip;
    activations output;
    activations addends; /* from adapters, for each row of the weight; or null */
    /* The common activations are all x * sigmoid(x * (slope + bend * x * x)). */
    float slope = 0;
    float bend = 0;
    float limit = INFINITY;
    float raise = 0; /* of the value that is gated */

    explicit epilogue(const linear_args &args)
        : width(output_width(*args.weight)), bias(args.bias), activation(args.activation),
          gated(args.weight->gated), accumulate(args.accumulate), scale(args.scale),
          row_scales(args.row_scales), soft_cap(args.soft_cap), clip(args.clip != 0 ? args.clip : INFINITY),
          output(args.output), addends{args.adapters.segment_count ? args.adapters.scratch : nullptr,
                                       args.weight->type}
    {
        if (activation == ACTIVATION_SILU) {
            slope = 1;
        } else if (activation == ACTIVATION_GELU_TANH) {
            slope = 1.59576912f;
            bend = slope * 0.044715f;
        } else if (activation == ACTIVATION_GELU_QUICK) {
            slope = QUICK_GELU_SLOPE;
        } else if (activation == ACTIVATION_CLAMPED) {
            slope = CLAMPED_SLOPE;
            limit = CLAMPED_LIMIT;
            raise = 1;
        }
    }

    __host__ __device__ bool is_uncapped() const
    {
        return soft_cap == 0 && clip == INFINITY;
    }

    /* Whether neighbouring sums only have to be scaled, and can be stored as a pair. */
    __device__ bool is_linear() const
    {
        return is_uncapped() && !gated && activation == ACTIVATION_NONE && width % 2 == 0;
    }

    /* For the column's row of the weight, and for the row that it gates. */
    __device__ float2 biases(int column, int expert = 0) const
    {
        if (!bias || column >= width)
            return {0, 0};
        return gated ? float2{bias[2 * expert * width + column], bias[(2 * expert + 1) * width + column]}
                     : float2{bias[expert * width + column], 0};
    }

    __device__ float addend(size_t index) const
    {
        uint32_t bits = __ldcg(static_cast<const uint16_t *>(addends.data) + index);
        return (addends.type == DTYPE_BF16 ? unpack<bf16>(bits) : unpack<f16>(bits)).x;
    }

    /* The biases and any addends, for the row of the output that begins at `start`. */
    __device__ float2 offsets(size_t start, int column) const
    {
        float2 sum = biases(column);
        if (addends.data && gated)
            return {sum.x + addend(2 * start + column), sum.y + addend(2 * start + width + column)};
        return {addends.data ? sum.x + addend(start + column) : sum.x, sum.y};
    }

    __device__ float row_factor(int row) const
    {
        return row_scales ? scale * __ldcg(row_scales + row) : scale;
    }

    __device__ float swish(float x) const
    {
        x = at_most(x, limit);
        return x * sigmoid(x * (slope + bend * x * x));
    }

    __device__ float gate(float activated, float second) const
    {
        return activated * (clamp(second, limit) + raise);
    }

    /* From the same two sums, with their biases added. */
    __device__ float finish(float value, float second, float factor) const
    {
        if (slope != 0)
            value = swish(value);
        else if (activation == ACTIVATION_GELU)
            value = 0.5f * value * (1 + erff(value * 0.70710678f));
        else if (activation == ACTIVATION_SIGMOID)
            value = sigmoid(value);
        else if (activation == ACTIVATION_TANH)
            value = fast_tanh(value);
        else if (activation == ACTIVATION_RELU)
            value = value < 0 ? 0 : value;
        value = (gated ? gate(value, second) : value) * factor;
        return clamp(soft_cap != 0 ? soft_cap * fast_tanh(value / soft_cap) : value, clip);
    }

    /* Adding is atomic so that the thread need not wait for a load. */
    __device__ void store(size_t index, float value) const
    {
        if (output.type == DTYPE_BF16)
            static_cast<bf16 *>(output.data)[index] = bf16(value);
        else if (output.type == DTYPE_F16)
            static_cast<f16 *>(output.data)[index] = f16(value);
        else if (accumulate)
            atomicAdd(static_cast<float *>(output.data) + index, value);
        else
            static_cast<float *>(output.data)[index] = value;
    }
};
