/* The end of a block of a product: from one warp's sums, 16 weight rows by some input rows, to the output. A
 * lane holds two neighbouring outputs, or a gate and its row, so it stores straight from its registers. */
#pragma once

#include "kernels/cuda/gemm.cuh"

/* What the end needs to know of an input row. */
struct alignas(16) row_note {
    float input_scale;
    float factor;
    size_t output_start;
};

/* Sums the splits of a block in their order. Only the warp that finishes last gets true, and the total. */
template <int TILES>
__device__ bool merge_splits(const gemm_params &params, int block, int split, float (&sums)[TILES][4])
{
    int slot = block * GEMM_WARPS + threadIdx.x / WARP;
    float4 *partials =
        params.partials + static_cast<size_t>(slot) * params.split_count * TILES * WARP + threadIdx.x % WARP;
#pragma unroll
    for (int i = 0; i < TILES; i++)
        partials[(split * TILES + i) * WARP] = {sums[i][0], sums[i][1], sums[i][2], sums[i][3]};
    __syncwarp();
    bool is_last = false;
    if (threadIdx.x % WARP == 0) {
        __threadfence();
        is_last = atomicInc(params.arrivals + slot, params.split_count - 1) == params.split_count - 1;
        __threadfence();
    }
    if (!__shfl_sync(ALL_LANES, is_last, 0))
        return false;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < TILES * 4; i++)
        sums[i / 4][i % 4] = 0;
#pragma unroll(TILES <= 4 ? 2 : 1)
    for (int from = 0; from < params.split_count; from++) {
#pragma unroll
        for (int i = 0; i < TILES; i++) {
            float4 part = __ldcg(partials + (from * TILES + i) * WARP);
            sums[i][0] += part.x;
            sums[i][1] += part.y;
            sums[i][2] += part.z;
            sums[i][3] += part.w;
        }
    }
    return true;
}

__device__ inline void add_pair(float *target, float first, float second)
{
#if __CUDA_ARCH__ >= 900
    asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(target), "f"(first), "f"(second) : "memory");
#else
    atomicAdd(target, first);
    atomicAdd(target + 1, second);
#endif
}

/* `scales` are for the lane's two weight rows. */
template <int TILES>
__device__ void write_output(const epilogue &out, const row_block &rows, int tile, const row_note *notes,
                             float2 scales, const float (&sums)[TILES][4])
{
    int g = threadIdx.x % WARP / 4;
    int column = out.gated ? tile * 8 + g : tile * TILE_ROWS + 2 * g;
    if (column >= out.width)
        return;
    float2 biases = out.biases(column, rows.expert);
    if (!out.gated)
        biases.y = out.biases(column + 1, rows.expert).x;
    auto visit = [&](int i, float first, float second, auto store) {
        int row = i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
        if (row >= rows.row_count)
            return;
        row_note note = notes[row];
        store(note.output_start + column, first * scales.x * note.input_scale + biases.x,
              second * scales.y * note.input_scale + biases.y, note.factor);
    };
    auto each_row = [&](auto store) {
#pragma unroll
        for (int i = 0; i < 2 * TILES; i++)
            visit(i, sums[i / 2][i % 2], sums[i / 2][2 + i % 2], store);
    };
    bool is_bf16 = out.output.type == DTYPE_BF16;
    auto narrow = [&](float first, float second) {
        return is_bf16 ? pack<bf16>(first, second) : pack<f16>(first, second);
    };
    uint16_t *halves = static_cast<uint16_t *>(out.output.data);
    bool uncapped = out.soft_cap == 0 && out.clip == INFINITY;
    bool linear = uncapped && !out.gated && out.activation == ACTIVATION_NONE && out.width % 2 == 0;

    if (uncapped && out.gated && out.slope != 0 && out.output.type != DTYPE_F32) {
        each_row([&](size_t at, float first, float second, float factor) {
            halves[at] = narrow(out.gate(out.swish(first), second) * factor, 0);
        });
    } else if (linear && out.output.type != DTYPE_F32) {
        each_row([&](size_t at, float first, float second, float factor) {
            *reinterpret_cast<uint32_t *>(halves + at) = narrow(first * factor, second * factor);
        });
    } else if (linear) {
        each_row([&](size_t at, float first, float second, float factor) {
            float *target = static_cast<float *>(out.output.data) + at;
            if (out.accumulate)
                add_pair(target, first * factor, second * factor);
            else
                *reinterpret_cast<float2 *>(target) = {first * factor, second * factor};
        });
    } else {
        /* The rare kinds go through local memory, to keep the code small. */
        float2 spilled[2 * TILES];
#pragma unroll
        for (int i = 0; i < 2 * TILES; i++)
            spilled[i] = {sums[i / 2][i % 2], sums[i / 2][2 + i % 2]};
#pragma unroll 1
        for (int i = 0; i < 2 * TILES; i++) {
            visit(i, spilled[i].x, spilled[i].y, [&](size_t at, float first, float second, float factor) {
                out.store(at, out.finish(first, second, factor));
                if (!out.gated && column + 1 < out.width)
                    out.store(at + 1, out.finish(second, 0, factor));
            });
        }
    }
}
