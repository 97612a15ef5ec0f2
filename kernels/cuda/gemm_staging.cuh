/* The commonest ends of a large block of a product. A warp's outputs for a row are only 16 to 64 bytes, and
 * each such piece would be a request to the cache. So a warpgroup passes some rows at a time through shared
 * memory, and writes whole lines. */
#pragma once

#include "kernels/cuda/gemm_output.cuh"
#include "kernels/cuda/wgmma.cuh"

enum class staged_end {
    gated, /* by SiLU, to bfloat16 */
    plain, /* to bfloat16 */
    added, /* to float32 */
};

/* A chunk after each row puts neighbouring rows in different banks. */
union staged_rows {
    uint4 halves[32][8 + 1];
    float4 floats[16][16 + 1];
};

__device__ inline void sync_warpgroup()
{
    if (warpgroup_index() == 0)
        sync_team<WARPGROUP>(1);
    else
        sync_team<WARPGROUP>(2);
}

__device__ inline bool can_stage(const epilogue &out)
{
    return (out.accumulate ? !out.gated : out.output.type == DTYPE_BF16) && out.width % 8 == 0 &&
           !out.addends.data && !out.bias && out.is_uncapped() &&
           out.activation == (out.gated ? ACTIVATION_SILU : ACTIVATION_NONE);
}

/* `results` are for two of every 8 rows: two neighbouring outputs, or if gated, one. */
template <staged_end END, int TILES>
__device__ void stage_results(staged_rows &staged, const float2 (&results)[TILES][2])
{
    int lane = threadIdx.x % WARP;
    int warp = threadIdx.x % WARPGROUP / WARP;
    if constexpr (END == staged_end::gated) {
        auto word = [&](int tile) {
            return pack<bf16>(results[tile][0].x, results[tile][1].x);
        };
        store_transposed(shared_address(&staged.halves[lane][warp]), {word(0), word(1), word(2), word(3)});
    } else {
#pragma unroll
        for (int i = 0; i < 2 * TILES; i++) {
            int row = i / 2 * 8 + lane % 4 * 2 + i % 2;
            if constexpr (END == staged_end::added)
                store2(&staged.floats[row][0].x + warp * TILE_ROWS + lane / 4 * 2, results[i / 2][i % 2]);
            else
                store2(reinterpret_cast<bf16 *>(staged.halves[row]) + warp * TILE_ROWS + lane / 4 * 2,
                       results[i / 2][i % 2]);
        }
    }
}

/* As write_output, for a whole warpgroup, whose first tile is given. */
template <staged_end END, int TILES>
__device__ void write_staged(const epilogue &out, int row_count, int first_tile, const row_note *notes,
                             float2 scales, const float (&sums)[TILES][4], staged_rows &staged)
{
    using element = std::conditional_t<END == staged_end::added, float, bf16>;
    constexpr bool GATED = END == staged_end::gated;
    constexpr int ROWS = END == staged_end::added ? 16 : 32;
    constexpr int TILE_OUTPUTS = GATED ? TILE_ROWS / 2 : TILE_ROWS;
    constexpr int CHUNK_OUTPUTS = sizeof(uint4) / sizeof(element);
    constexpr int CHUNKS = WARPGROUP / WARP * TILE_OUTPUTS / CHUNK_OUTPUTS; /* in a row */
    int own_row = threadIdx.x % WARPGROUP / CHUNKS;
    int chunk = threadIdx.x % CHUNKS;
    int column = first_tile * TILE_OUTPUTS + chunk * CHUNK_OUTPUTS;
    int rows_left = column < out.width ? row_count - own_row : 0;
    element *output = static_cast<element *>(out.output.data) + column;
#pragma unroll
    for (int first = 0; first < TILES * 8; first += ROWS) {
        if (first >= row_count)
            return;
        float2 results[ROWS / 8][2];
#pragma unroll
        for (int i = 0; i < ROWS / 4; i++) {
            const row_note &note = notes[first + i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2];
            /* Rounded as write_output does, so that a result does not depend on the size of its block. */
            float low = sums[first / 8 + i / 2][i % 2] * (scales.x * note.input_scale);
            float high = sums[first / 8 + i / 2][2 + i % 2] * (scales.y * note.input_scale);
            results[i / 2][i % 2] = {(GATED ? low * sigmoid(low) * high : low) * note.factor,
                                     high * note.factor};
        }
        if (first > 0)
            sync_warpgroup();
        stage_results<END>(staged, results);
        sync_warpgroup();
#pragma unroll
        for (int row = 0; row < ROWS; row += WARPGROUP / CHUNKS) {
            element *target = output + notes[first + row + own_row].output_start;
            if constexpr (END == staged_end::added)
                add_if(first + row < rows_left, reinterpret_cast<float4 *>(target),
                       staged.floats[row + own_row][chunk]);
            else
                store_if(first + row < rows_left, reinterpret_cast<uint4 *>(target),
                         staged.halves[row + own_row][chunk]);
        }
    }
}
