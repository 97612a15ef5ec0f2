/* One thread packs one lane's share of 32 columns of one row, so rows may arrive in any order. */
#include "kernels/cuda/pack.cuh"

#include <cuda_fp8.h>

#include "base/hash.h"
#include "kernels/cuda/tiles.cuh"

constexpr int THREADS = 256;

struct row_run {
    matrix weight;
    tile_layout layout;
    int first_row;
    int row_count;
    int group_count;
};

struct uploaded_rows {
    const uint16_t *elements;
    coded_rows coded;

    __device__ uint32_t code(const row_run &run, size_t index) const
    {
        return run.layout.codes == CODES_NONE ? elements[index] : coded.codes[index];
    }
    __device__ float scale(const row_run &, size_t index) const
    {
        return coded.scales[index];
    }
    __device__ uint32_t zero(const row_run &, size_t index) const
    {
        return coded.zeros[index];
    }
};

struct random_rows {
    uint64_t seed;
    float bound;

    __device__ uint32_t code(const row_run &run, size_t index) const
    {
        float uniform = hash_uniform(seed, index);
        float value = 2 * uniform - 1;
        switch (run.layout.codes) {
        case CODES_NONE:
            return (run.weight.type == DTYPE_BF16 ? pack<bf16>(value * bound, 0)
                                                  : pack<f16>(value * bound, 0));
        case CODES_FP8:
            return __nv_cvt_float_to_fp8(value * 448, __NV_SATFINITE, __NV_E4M3);
        case CODES_FP4:
            return static_cast<uint32_t>(uniform * 16);
        default:
            return 1 + static_cast<uint32_t>(uniform * (2 * zero(run, 0) - 1));
        }
    }
    __device__ float scale(const row_run &run, size_t) const
    {
        if (run.layout.codes == CODES_FP4)
            return exp2f(roundf(log2f(bound / 5)));
        return bound / (run.layout.codes == CODES_FP8 ? 448 : zero(run, 0) - 0.5f);
    }
    __device__ uint32_t zero(const row_run &run, size_t) const
    {
        return run.layout.codes == CODES_INT8 ? 128 : run.layout.codes == CODES_INT4 ? 8 : 0;
    }
};

template <class Rows>
static __device__ void pack_scale(const row_run &run, const Rows &rows, int row, int column, char *unit,
                                  int slot)
{
    const tile_layout &layout = run.layout;
    int piece = column % unit_columns(layout.codes) / PIECE_COLUMNS;
    int group_columns = run.weight.quantized.group_columns;
    size_t index = static_cast<size_t>(row) * run.group_count +
                   (group_columns ? min(column / group_columns, run.group_count - 1) : 0);
    uint32_t bits = __float_as_uint(rows.scale(run, index));
    uint32_t *word = reinterpret_cast<uint32_t *>(unit + unit_runs(layout.codes) * RUN_BYTES) +
                     piece * layout.unit_groups / 4 * TILE_ROWS + slot;
    if (layout.codes == CODES_FP4)
        reinterpret_cast<uint8_t *>(word)[piece] = bits >> 23;
    else if (piece * layout.unit_groups % 4 == 0)
        *word = ((bits + 0x80) & ~0xFFu) | rows.zero(run, index);
}

template <class Rows>
static __global__ void pack_kernel(row_run run, Rows rows)
{
    const tile_layout &layout = run.layout;
    int columns = unit_columns(layout.codes);
    int row_threads = layout.unit_count * columns / 8;
    size_t thread = static_cast<size_t>(blockIdx.x) * THREADS + threadIdx.x;
    int row = thread / row_threads;
    int column = thread % row_threads / 4 * PIECE_COLUMNS;
    int quarter = thread % 4;
    if (row >= run.row_count)
        return;

    int width = output_width(run.weight);
    int expert = (run.first_row + row) / run.weight.rows;
    int inside = (run.first_row + row) % run.weight.rows;
    int slot = run.weight.gated ? inside % width % 8 * 2 + inside / width
                                : inside % TILE_ROWS; /* 2g, or 2g + 1 for row g + 8 */
    char *unit = layout.data + layout.offset(expert, inside % width / layout.tile_outputs, column / columns);
    int piece = column % columns / PIECE_COLUMNS;
    auto word = [&](int in_run, int index) -> uint32_t & {
        return reinterpret_cast<uint32_t *>(
            unit + in_run * RUN_BYTES)[(slot / 2 * 4 + quarter) * 4 + index * 2 + slot % 2];
    };
    uint32_t codes[4][2]; /* the four pairs that decode_piece gives */
    for (int i = 0; i < 8; i++) {
        int at = column + i / 2 * 8 + quarter * 2 + i % 2;
        codes[i / 2][i % 2] =
            at < run.weight.columns ? rows.code(run, static_cast<size_t>(row) * run.weight.columns + at) : 0;
    }
    auto pair = [&](int i) {
        return codes[i][0] | codes[i][1] << 16;
    };
    if (layout.codes == CODES_NONE) {
        for (int i = 0; i < 4; i++)
            word(2 * piece + i / 2, i % 2) = pair(i);
        return;
    }
    if (unit_runs(layout.codes) == 2)
        word(piece / 2, piece % 2) = pair(0) | pair(1) << 4 | pair(2) << 8 | pair(3) << 12;
    else
        for (int i = 0; i < 2; i++)
            word(piece, i) =
                (pair(2 * i) | pair(2 * i + 1) << 8) ^ (layout.codes == CODES_INT8 ? 0x80808080 : 0);
    if (quarter == 0)
        pack_scale(run, rows, row, column, unit, slot);
}

static __global__ void fill_kernel(row_run run, random_rows rows)
{
    size_t index = static_cast<size_t>(blockIdx.x) * THREADS + threadIdx.x;
    size_t columns = run.weight.columns;
    if (index < run.row_count * columns)
        static_cast<uint16_t *>(run.weight.data)[run.first_row * columns + index] = rows.code(run, index);
}

static row_run describe_run(const matrix *weight, int first_row, int row_count)
{
    return {*weight, tile_layout(*weight), first_row, row_count, matrix_group_count(weight)};
}

template <class Rows>
static void launch_run(cudaStream_t stream, const row_run &run, Rows rows)
{
    size_t threads =
        static_cast<size_t>(run.row_count) * run.layout.unit_count * unit_columns(run.layout.codes) / 8;
    pack_kernel<<<ceil_div(threads, THREADS), THREADS, 0, stream>>>(run, rows);
}

void launch_pack(cudaStream_t stream, const matrix *weight, int first_row, int row_count, void *rows)
{
    launch_run(
        stream, describe_run(weight, first_row, row_count),
        uploaded_rows{static_cast<const uint16_t *>(rows), matrix_coded_rows(weight, rows, row_count)});
}

void launch_random_fill(const device *dev, cudaStream_t stream, const matrix *weight, int first_row,
                        int row_count, uint64_t seed, float bound)
{
    row_run run = describe_run(weight, first_row, row_count);
    random_rows rows = {hash_mix(seed, first_row), bound};
    if (is_tiled(dev, weight))
        launch_run(stream, run, rows);
    else
        fill_kernel<<<ceil_div(static_cast<size_t>(row_count) * weight->columns, THREADS), THREADS, 0,
                      stream>>>(run, rows);
}
