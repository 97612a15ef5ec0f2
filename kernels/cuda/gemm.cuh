/* Products of a tiled weight with many rows, dense or grouped by expert. */
#pragma once

#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/input.cuh"

constexpr int GEMM_WARPS = 8; /* that multiply, a tile each */
constexpr int GEMM_THREADS = 12 * WARP;

/* Consecutive sorted rows that go to one expert. */
struct alignas(16) row_block {
    int expert;
    int first_row;
    int row_count;
};

/* Rows sorted by expert, as an earlier kernel of the step leaves them. */
struct row_groups {
    const row_block *blocks;
    const int32_t *block_count;
    const int32_t *input_rows;  /* of each sorted row, or null if the input is sorted */
    const int32_t *output_rows; /* the same for the output */
    bool scales_sums;           /* row_scales apply before the activation */
};

/* What the tensor cores are given. */
enum class operands {
    plain,
    thin,     /* plain, in blocks of few tiles and stages of several units */
    decoded,  /* the weight is dequantised in registers */
    fp8_rows, /* both are codes, and the weight has one scale for each row */
    fp8_groups,
    int8_rows,
};

struct gemm_params {
    CUtensorMap input_map;
    CUtensorMap weight_map; /* on Hopper */
    epilogue out;
    tile_layout weight;
    product_input input;
    int row_count;
    int row_step;      /* the rows of a whole block, up to the compiled number */
    row_groups groups; /* all null in a dense product */
    bool mapped;       /* the copy engine brings the input, by input_map */
    int weight_blocks; /* or pairs of them */
    int block_tiles;   /* GEMM_WARPS, unless the blocks are thin */
    int group_m;
    int stage_count;
    int split_count; /* along the columns */
    float4 *partials;
    uint32_t *arrivals;
};

using gemm_kernel_pointer = void (*)(gemm_params);

/* The kernels for blocks of so many input rows, or null where there is none. */
gemm_kernel_pointer find_plain_gemm(dtype type, int block_rows);
gemm_kernel_pointer find_thin_gemm(dtype type, int block_rows);
gemm_kernel_pointer find_decoded_gemm(dtype type, int block_rows);
gemm_kernel_pointer find_8bit_gemm(operands kind, int block_rows);
gemm_kernel_pointer find_sm80_gemm(operands kind, dtype type, int block_rows);

/* The rows that one copy by the input's map brings. */
constexpr __host__ __device__ int map_box_rows(int block_rows)
{
    return block_rows % 64 == 0 ? 64 : block_rows % 32 == 0 ? 32 : block_rows;
}

/* Of each tile. */
constexpr __host__ __device__ int stage_units(operands kind)
{
    return kind == operands::thin ? 4 : 1;
}

/* Of the input. */
constexpr __host__ __device__ int stage_panels(operands kind)
{
    return kind == operands::decoded ? 2 : stage_units(kind);
}

/* Hopper's blocks of so many rows and more are bound by the tensor cores, and have a multiprocessor's
 * registers. */
constexpr int MIN_LARGE_ROWS = 128;
/* Blocks of up to this many rows leave room for a second block on their multiprocessor. */
constexpr int MAX_SHARING_ROWS = 32;
constexpr int MAX_THIN_TILES = 4;

/* A large block multiplies the fewest rows of these that cover its own: the first is after 0. */
constexpr __host__ __device__ int next_width(operands kind, int block_rows, int width)
{
    if (block_rows == 256 && kind == operands::int8_rows)
        return 256; /* with more, ptxas serialises the products */
    if (block_rows == 256)
        return width == 0 ? 160 : width + 32;
    return width + (width >= 256 ? 16 : block_rows > 256 ? 128 : 64);
}

void launch_dense_gemm(device *dev, const linear_args &args, const product_input &input);

int list_gemm_tilings(const device *dev, const matrix *weight, expert_tiling *tilings, int capacity);
/* The compiled variant nearest to `wanted`, or if that is all zeros, one that suits the rows of a mean
 * expert. */
expert_tiling settle_gemm_tiling(const device *dev, const matrix *weight, expert_tiling wanted,
                                 int mean_rows);
/* The arguments count sorted rows, and `row_scales` follows their order. */
void launch_grouped_gemm(device *dev, const linear_args &args, const product_input &input,
                         const row_groups &groups, const expert_tiling &tiling);
