/* The end of a block of a product: from one warp's sums, 16 weight rows by some input rows, to the output. A
 * lane holds two neighbouring outputs, or a gate and its row, so it stores straight from its registers. */
#pragma once

#include "kernels/cuda/counters.cuh"
#include "kernels/cuda/gemm.cuh"
#include "kernels/cuda/predicated.cuh"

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
    if (!arrives_last(params.arrivals + slot, params.split_count))
        return false;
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

/* Scales the sums and adds the adapters' products to them. */
template <int TILES>
__device__ void take_addends(const epilogue &out, int row_count, int column, const row_note *notes,
                             float2 scales, float (&sums)[TILES][4])
{
    int second = out.gated ? out.width : 1;
#pragma unroll
    for (int i = 0; i < 2 * TILES; i++) {
        if (i % 16 == 8 && i * 4 >= row_count)
            return;
        row_note note = notes[i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2];
        size_t at = note.output_start * (out.gated ? 2 : 1) + column;
        sums[i / 2][i % 2] = sums[i / 2][i % 2] * (scales.x * note.input_scale) + out.addend(at);
        sums[i / 2][2 + i % 2] =
            sums[i / 2][2 + i % 2] * (scales.y * note.input_scale) + out.addend(at + second);
    }
}

/* `scales` are for the lane's two weight rows. */
template <int TILES>
__device__ void write_output(const epilogue &out, const row_block &rows, int tile, const row_note *notes,
                             float2 scales, float (&sums)[TILES][4])
{
    int g = threadIdx.x % WARP / 4;
    int column = out.gated ? tile * 8 + g : tile * TILE_ROWS + 2 * g;
    if (column >= out.width)
        return;
    float2 biases = out.biases(column, rows.expert);
    if (!out.gated)
        biases.y = out.biases(column + 1, rows.expert).x;
    float scaled_already = 0;
    if (out.addends.data) {
        take_addends(out, rows.row_count, column, notes, scales, sums);
        scales = {0, 0};
        scaled_already = 1;
    }
    /* Some rows past the end are worked out too, so that only their stores depend on it. */
    auto visit = [&](int i, float first, float second, auto finish, auto store) {
        int row = i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
        row_note note = notes[row];
        auto value =
            finish(first * fmaf(scales.x, note.input_scale, scaled_already) + biases.x,
                   second * fmaf(scales.y, note.input_scale, scaled_already) + biases.y, note.factor);
        store(note.output_start + column, value, row < rows.row_count);
    };
    auto each_row = [&](auto finish, auto store) {
#pragma unroll
        for (int i = 0; i < 2 * TILES; i++) {
            if (i % 16 == 8 && i * 4 >= rows.row_count)
                return;
            visit(i, sums[i / 2][i % 2], sums[i / 2][2 + i % 2], finish, store);
        }
    };
    auto scaled = [](float first, float second, float factor) {
        return float2{first * factor, second * factor};
    };
    uint16_t *halves = static_cast<uint16_t *>(out.output.data);
    bool is_bf16 = out.output.type == DTYPE_BF16;
    bool linear = out.is_linear();

    auto store_gated = [&](size_t at, float value, bool exists) {
        store_if(exists, halves + at,
                 static_cast<uint16_t>(is_bf16 ? pack<bf16>(value, 0) : pack<f16>(value, 0)));
    };
    bool gates = out.is_uncapped() && out.gated && out.slope != 0 && out.output.type != DTYPE_F32;

    if (gates && out.activation == ACTIVATION_SILU && is_bf16) {
        each_row(
            [](float first, float second, float factor) { return first * sigmoid(first) * second * factor; },
            [&](size_t at, float value, bool exists) {
                store_if(exists, halves + at, static_cast<uint16_t>(pack<bf16>(value, 0)));
            });
    } else if (gates) {
        each_row([&](float first, float second,
                     float factor) { return out.gate(out.swish(first), second) * factor; },
                 store_gated);
    } else if (linear && out.output.type != DTYPE_F32) {
        each_row(scaled, [&](size_t at, float2 pair, bool exists) {
            store_if(exists, reinterpret_cast<uint32_t *>(halves + at),
                     is_bf16 ? pack<bf16>(pair.x, pair.y) : pack<f16>(pair.x, pair.y));
        });
    } else if (linear) {
        each_row(scaled, [&](size_t at, float2 pair, bool exists) {
            float2 *target = reinterpret_cast<float2 *>(static_cast<float *>(out.output.data) + at);
            add_if(exists && out.accumulate, target, pair);
            store_if(exists && !out.accumulate, target, pair);
        });
    } else {
        /* The rare kinds go through local memory, to keep the code small. */
        float2 spilled[2 * TILES];
#pragma unroll
        for (int i = 0; i < 2 * TILES; i++)
            spilled[i] = {sums[i / 2][i % 2], sums[i / 2][2 + i % 2]};
#pragma unroll 1
        for (int i = 0; i < 2 * TILES; i++) {
            auto finish = [&](float first, float second, float factor) {
                return float2{out.finish(first, second, factor), out.finish(second, 0, factor)};
            };
            visit(i, spilled[i].x, spilled[i].y, finish, [&](size_t at, float2 pair, bool exists) {
                if (exists)
                    out.store(at, pair.x);
                if (exists && !out.gated && column + 1 < out.width)
                    out.store(at + 1, pair.y);
            });
        }
    }
}
