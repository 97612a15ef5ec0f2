/* Chooses among the compiled products of tiled weights, and launches them. */
#include "kernels/cuda/gemm.cuh"

#include "kernels/cuda/gemm_output.cuh"
#include "kernels/cuda/pipeline.cuh"
#include "kernels/cuda/wgmma.cuh"

constexpr int BLOCK_ROW_CHOICES[] = {16, 32, 64, 128, 256, 288};
constexpr int MIN_STAGES = 2;

/* The variants that there are for one weight on one card. */
struct gemm_family {
    const device *dev;
    const matrix *weight;
    tile_layout layout;
    operands kind;

    gemm_family(const device *on, const matrix *given) : dev(on), weight(given), layout(*given)
    {
        if (!rounds_input(dev, weight))
            kind = layout.codes == CODES_NONE ? operands::plain : operands::decoded;
        else if (layout.codes == CODES_INT8)
            kind = operands::int8_rows;
        else
            kind = weight->quantized.group_columns ? operands::fp8_groups : operands::fp8_rows;
    }

    gemm_kernel_pointer kernel(int block_rows) const
    {
        if (!dev->hopper)
            return find_sm80_gemm(kind, weight->type, block_rows);
        if (kind == operands::plain)
            return find_plain_gemm(weight->type, block_rows);
        return kind == operands::decoded ? find_decoded_gemm(weight->type, block_rows)
                                         : find_8bit_gemm(kind, block_rows);
    }

    int weight_blocks() const
    {
        return ceil_div(layout.tile_count, GEMM_WARPS);
    }

    int stage_bytes(int block_rows) const
    {
        return stage_panels(kind) * block_rows * PANEL_ROW_BYTES + GEMM_WARPS * layout.unit_bytes;
    }

    size_t shared_bytes(int block_rows, int stage_count) const
    {
        constexpr int ALIGNMENT = 1024;
        return ALIGNMENT + stage_count * stage_bytes(block_rows) + 2 * block_rows * sizeof(row_note);
    }

    /* While so many blocks share a multiprocessor. */
    int most_stages(int block_rows, int sharing) const
    {
        size_t room = shared_bytes_for(dev, sharing) - sizeof(ring_barriers) - shared_bytes(block_rows, 0);
        return std::min(static_cast<int>(room / stage_bytes(block_rows)), MAX_STAGES);
    }

    int default_stages(int block_rows) const
    {
        int shared = most_stages(block_rows, 2);
        return block_rows <= MAX_SHARING_ROWS && shared >= 4 ? shared : most_stages(block_rows, 1);
    }

    expert_tiling tiling(int block_rows, int group_m, int stage_count) const
    {
        return {block_rows, GEMM_WARPS * TILE_ROWS, unit_columns(layout.codes), group_m, GEMM_WARPS,
                stage_count};
    }
};

static void map_input(device *dev, gemm_params &params, int block_rows)
{
    const cuuint64_t sizes[] = {static_cast<cuuint64_t>(params.input.row_bytes),
                                static_cast<cuuint64_t>(params.row_count)};
    const cuuint32_t box[] = {PANEL_ROW_BYTES, static_cast<cuuint32_t>(map_box_rows(block_rows))};
    const cuuint32_t steps[] = {1, 1};
    CUresult status = dev->driver.encode_map(
        &params.input_map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 2, const_cast<void *>(params.input.data), sizes,
        sizes, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    note_status(dev, status == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue,
                "describe an input to the copy engine");
}

static void launch_gemm(device *dev, const linear_args &args, const product_input &input,
                        const row_groups &groups, const expert_tiling &tiling, int split_count,
                        int block_count)
{
    gemm_family family(dev, args.weight);
    gemm_params params = {
        .out = epilogue(args),
        .weight = family.layout,
        .input = input,
        .row_count = args.row_count,
        .groups = groups,
        .mapped = dev->hopper && !groups.input_rows,
        .weight_blocks = family.weight_blocks(),
        .group_m = tiling.group_m,
        .stage_count = tiling.stage_count,
        .split_count = split_count,
        .partials = static_cast<float4 *>(dev->split_sums),
        .arrivals = dev->split_arrivals,
    };
    if (params.mapped)
        map_input(dev, params, tiling.block_m);
    launch(dev, family.kernel(tiling.block_m),
           {dim3(block_count), GEMM_THREADS, family.shared_bytes(tiling.block_m, tiling.stage_count)},
           params);
}

/* In cycles, from rough figures for one multiprocessor. It only has to rank the choices. */
static double estimate_cycles(const gemm_family &family, int row_count, int block_rows, int split_count)
{
    constexpr double CACHE_BYTES_PER_CYCLE = 45;
    constexpr double MEMORY_BYTES_PER_CYCLE = 13;
    int processors = family.dev->properties.multiProcessorCount;
    int row_blocks = ceil_div(row_count, block_rows);
    int works = row_blocks * family.weight_blocks() * split_count;
    int rounds = ceil_div(works, processors);
    double busy_share = static_cast<double>(works) / (rounds * processors);
    double multiply = stage_panels(family.kind) * std::max(4.0 * block_rows, 200.0);
    double read_weight =
        GEMM_WARPS * family.layout.unit_bytes * busy_share / row_blocks / MEMORY_BYTES_PER_CYCLE;
    double unit = std::max({multiply, read_weight, family.stage_bytes(block_rows) / CACHE_BYTES_PER_CYCLE});
    double finish =
        500 + 8.0 * block_rows + (split_count > 1 ? 2500 + 12.0 * block_rows * (1 + split_count) : 0);
    return rounds * (ceil_div(family.layout.unit_count, split_count) * unit + finish);
}

void launch_dense_gemm(device *dev, const linear_args &args, const product_input &input)
{
    const int most_splits = dev->deterministic ? 1 : 8;
    /* Of the input, that stay in the second-level cache while the weight passes. */
    constexpr int BAND_ROWS = 2048;
    gemm_family family(dev, args.weight);
    int best_rows = 0;
    int best_splits = 1;
    double best_cycles = INFINITY;
    for (int block_rows : BLOCK_ROW_CHOICES) {
        size_t blocks = ceil_div(args.row_count, block_rows) * family.weight_blocks();
        for (int splits = 1;
             family.kernel(block_rows) && splits <= std::min(most_splits, family.layout.unit_count);
             splits++) {
            bool fits =
                blocks * splits * block_rows * GEMM_WARPS * TILE_ROWS * sizeof(float) <= SPLIT_SUM_BYTES;
            double cycles = estimate_cycles(family, args.row_count, block_rows, splits);
            if (cycles < best_cycles && (splits == 1 || fits)) {
                best_cycles = cycles;
                best_rows = block_rows;
                best_splits = splits;
            }
        }
    }
    int works = ceil_div(args.row_count, best_rows) * family.weight_blocks() * best_splits;
    launch_gemm(dev, args, input, {},
                family.tiling(best_rows, BAND_ROWS / best_rows, family.default_stages(best_rows)),
                best_splits, ceil_div(works, ceil_div(works, dev->properties.multiProcessorCount)));
}

int list_gemm_tilings(const device *dev, const matrix *weight, expert_tiling *tilings, int capacity)
{
    gemm_family family(dev, weight);
    int count = 0;
    for (int block_rows : BLOCK_ROW_CHOICES) {
        if (!family.kernel(block_rows))
            continue;
        int most = family.most_stages(block_rows, 1);
        int fewer = block_rows <= MAX_SHARING_ROWS ? family.most_stages(block_rows, 2) : most - 1;
        for (int group_m : {1, 4}) {
            if (count < capacity)
                tilings[count++] = family.tiling(block_rows, group_m, most);
            if (count < capacity && fewer >= MIN_STAGES && fewer < most)
                tilings[count++] = family.tiling(block_rows, group_m, fewer);
        }
    }
    return count;
}

expert_tiling settle_gemm_tiling(const device *dev, const matrix *weight, expert_tiling wanted, int mean_rows)
{
    gemm_family family(dev, weight);
    int wanted_rows = wanted.block_m > 0 ? wanted.block_m : mean_rows + mean_rows / 2;
    int block_rows = 0;
    for (int choice : BLOCK_ROW_CHOICES)
        if (family.kernel(choice) && (block_rows == 0 || block_rows < wanted_rows))
            block_rows = choice;
    int stage_count = wanted.stage_count > 0
                          ? std::clamp(wanted.stage_count, MIN_STAGES, family.most_stages(block_rows, 1))
                          : family.default_stages(block_rows);
    return family.tiling(block_rows, std::clamp(wanted.group_m, 1, 64), stage_count);
}

void launch_grouped_gemm(device *dev, const linear_args &args, const product_input &input,
                         const row_groups &groups, const expert_tiling &tiling)
{
    /* The tiling was settled for another weight, which may have other groups. */
    gemm_family family(dev, args.weight);
    expert_tiling own = settle_gemm_tiling(dev, args.weight, tiling, 0);
    bool shares = own.block_m <= MAX_SHARING_ROWS && own.stage_count <= family.most_stages(own.block_m, 2);
    launch_gemm(dev, args, input, groups, own, 1, dev->properties.multiProcessorCount * (shares ? 2 : 1));
}
