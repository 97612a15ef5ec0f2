/* Norming one float32 row with a team of threads, for the norm kernel and for kernels that fuse it. */
#pragma once

#include "kernels/cuda/device.cuh"

constexpr int NORM_THREADS = 256;

/* Writes the normed input rows of a product, in the weight's type. */
void launch_input_norm(device *dev, const linear_args *args, void *output);

/* Threads 0 to NORM_THREADS - 1 hold the start of the row in registers, and read the rest twice. The width is
 * a multiple of 4. */
struct row_norm {
    static constexpr int HELD = 4;
    static constexpr int STRIDE = NORM_THREADS * 4;

    norm_weights norm;
    int width;
    float4 weights[HELD];

    static __host__ __device__ bool is_held_rms(const norm_weights &norm, int width)
    {
        return norm.kind == NORM_RMS && !norm.bias && width <= HELD * STRIDE;
    }

    /* Reads only weights, so it may come before the wait for earlier kernels. */
    __device__ row_norm(const norm_weights &given, int row_width) : norm(given), width(row_width)
    {
        if (norm.kind == NORM_NONE)
            return;
#pragma unroll
        for (int i = 0; i < HELD; i++)
            weights[i] = column(i) < width ? load4(norm.weight + column(i)) : splat(0);
        for (int i = HELD; column(i) < width; i++)
            prefetch_line(norm.weight + column(i));
    }

    static __device__ int column(int index)
    {
        return index * STRIDE + threadIdx.x * 4;
    }

    template <class Term>
    __device__ float mean_of(const float *row, const float4 (&held)[HELD], Term term) const
    {
        __shared__ float warp_sums[NORM_THREADS / WARP];
        float sum = 0;
#pragma unroll
        for (int i = 0; i < HELD; i++)
            sum += column(i) < width ? sum_of(term(held[i])) : 0;
#pragma unroll 4
        for (int i = column(HELD); i < width; i += STRIDE)
            sum += sum_of(term(load4(row + i)));
        sum = lanes_sum(sum);
        if (threadIdx.x % WARP == 0)
            warp_sums[threadIdx.x / WARP] = sum;
        sync_team<NORM_THREADS>();
        sum = 0;
        for (float part : warp_sums)
            sum += part;
        sync_team<NORM_THREADS>();
        return __fdividef(sum, width);
    }

    /* The usual case, in the fewest instructions, since a kernel that fuses it waits for it. */
    template <class Emit>
    __device__ void apply_held_rms(const float *row, Emit emit) const
    {
        __shared__ float4 warp_sums[2];
        static_assert(sizeof warp_sums / sizeof(float) == NORM_THREADS / WARP);
        float4 held[HELD];
        float4 squares = splat(0);
#pragma unroll
        for (int i = 0; i < HELD; i++)
            held[i] = column(i) < width ? load4(row + column(i)) : splat(0);
        for (float4 values : held)
            squares = squares + values * values;
        reinterpret_cast<float *>(warp_sums)[threadIdx.x / WARP] = lanes_sum(sum_of(squares));
        sync_team<NORM_THREADS>();
        float4 scale = splat(rsqrtf(__fdividef(sum_of(warp_sums[0] + warp_sums[1]), width) + norm.epsilon));
#pragma unroll
        for (int i = 0; i < HELD; i++)
            if (column(i) < width)
                emit(column(i), held[i] * scale * weights[i]);
    }

    /* Calls emit(column, four normed values) over the row. The team must meet before another row. */
    template <class Emit>
    __device__ void apply(const float *row, Emit emit) const
    {
        if (is_held_rms(norm, width)) {
            apply_held_rms(row, emit);
            return;
        }
        if (norm.kind == NORM_NONE) {
            for (int at = column(0); at < width; at += STRIDE)
                emit(at, load4(row + at));
            return;
        }
        float4 held[HELD];
#pragma unroll
        for (int i = 0; i < HELD; i++)
            held[i] = column(i) < width ? load4(row + column(i)) : splat(0);
        float4 shift = splat(norm.kind == NORM_LAYER ? -mean_of(row, held, [](float4 x) { return x; }) : 0);
        float variance = mean_of(row, held, [=](float4 x) { return (x + shift) * (x + shift); });
        float4 scale = splat(rsqrtf(variance + norm.epsilon));
        auto finish = [&](int at, float4 value, float4 weight) {
            value = (value + shift) * scale * weight;
            emit(at, norm.bias ? value + load4(norm.bias + at) : value);
        };
#pragma unroll
        for (int i = 0; i < HELD; i++)
            if (column(i) < width)
                finish(column(i), held[i], weights[i]);
#pragma unroll 4
        for (int i = column(HELD); i < width; i += STRIDE)
            finish(i, load4(row + i), load4(norm.weight + i));
    }
};
