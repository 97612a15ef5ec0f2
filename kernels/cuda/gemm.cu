/* Chooses among the compiled products of tiled weights, and launches them. */
#include "kernels/cuda/gemm.cuh"

#include "kernels/cuda/gemm_staging.cuh"
#include "kernels/cuda/pipeline.cuh"
#include "kernels/cuda/tensor_map.cuh"
#include "kernels/cuda/wgmma.cuh"

constexpr int BLOCK_ROW_CHOICES[] = {16, 32, 64, 128, 256, 288};
constexpr int MIN_STAGES = 2;
/* With two blocks on a multiprocessor, more splits cost more to merge than the second block saves. */
constexpr int MOST_DOUBLED_SPLITS = 4;

/* The variants that there are for one weight on one card. */
struct gemm_family {
    const device *dev;
    const matrix *weight;
    tile_layout layout;
    int block_tiles;
    operands kind;

    gemm_family(const device *on, const matrix *given, int tiles = GEMM_WARPS)
        : dev(on), weight(given), layout(*given), block_tiles(tiles)
    {
        if (tiles < GEMM_WARPS)
            kind = operands::thin;
        else if (!rounds_input(dev, weight))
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
        if (kind == operands::thin)
            return find_thin_gemm(weight->type, block_rows);
        if (kind == operands::plain)
            return find_plain_gemm(weight->type, block_rows);
        return kind == operands::decoded ? find_decoded_gemm(weight->type, block_rows)
                                         : find_8bit_gemm(kind, block_rows);
    }

    int weight_blocks() const
    {
        return ceil_div(layout.tile_count, block_tiles);
    }

    int stage_bytes(int block_rows) const
    {
        return stage_panels(kind) * block_rows * PANEL_ROW_BYTES +
               block_tiles * stage_units(kind) * layout.unit_bytes;
    }

    size_t shared_bytes(int block_rows, int stage_count) const
    {
        size_t staged_bytes = is_large(block_rows) ? sizeof(staged_rows) : 0;
        return stage_count * stage_bytes(block_rows) + 2 * (block_rows * sizeof(row_note) + staged_bytes);
    }

    /* While so many blocks share a multiprocessor. */
    int most_stages(int block_rows, int sharing) const
    {
        size_t room = (sharing == 2 ? overlapping_shared_bytes(dev) : shared_bytes_for(dev, 1)) -
                      round_up(sizeof(ring_barriers), SWIZZLE_BYTES) - shared_bytes(block_rows, 0);
        return std::min(static_cast<int>(room / stage_bytes(block_rows)), MAX_STAGES);
    }

    int default_stages(int block_rows) const
    {
        int shared = most_stages(block_rows, 2);
        int enough = kind == operands::thin ? 3 : 4;
        return block_rows <= MAX_SHARING_ROWS && shared >= enough ? shared : most_stages(block_rows, 1);
    }

    bool leaves_room_for_another(const expert_tiling &own) const
    {
        return own.block_m <= MAX_SHARING_ROWS && own.stage_count <= most_stages(own.block_m, 2);
    }

    bool is_large(int block_rows) const
    {
        return dev->hopper && block_rows >= MIN_LARGE_ROWS;
    }

    /* The blocks that share an input which the copy engine brings. Pairs take longer to start and end, and
     * pay only by the power that they save. */
    int sharers(int row_count, int block_rows) const
    {
        return dev->hopper && block_rows >= 256 && row_count >= 2048 && weight_blocks() % 2 == 0 ? 2 : 1;
    }

    /* Large blocks share a dense product's rows evenly. */
    int row_step(int row_count, int block_rows) const
    {
        if (!is_large(block_rows) || row_count <= block_rows)
            return block_rows;
        return width_for(ceil_div(row_count, ceil_div(row_count, block_rows)), block_rows);
    }

    int width_for(int row_count, int block_rows) const
    {
        int width = is_large(block_rows) ? 0 : block_rows;
        while (width < std::min(row_count, block_rows))
            width = next_width(kind, block_rows, width);
        return width;
    }

    expert_tiling tiling(int block_rows, int group_m, int stage_count) const
    {
        return {block_rows, block_tiles * TILE_ROWS, unit_columns(layout.codes), group_m, GEMM_WARPS,
                stage_count};
    }
};

static CUtensorMap map_input(device *dev, const gemm_params &params, int block_rows)
{
    cuuint64_t row_bytes = params.input.row_bytes;
    return map_memory<2>(
        dev, params.input.data,
        {{row_bytes / MAP_WORD_BYTES, static_cast<cuuint64_t>(params.row_count)},
         {row_bytes},
         {PANEL_ROW_BYTES / MAP_WORD_BYTES, static_cast<cuuint32_t>(map_box_rows(block_rows))},
         true},
        CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
}

/* A box has at most 256 words across, so a unit is two halves. */
static CUtensorMap map_tiles(device *dev, const gemm_family &family)
{
    const tile_layout &layout = family.layout;
    cuuint32_t half_bytes = layout.unit_bytes / 2;
    cuuint64_t tile_count = layout.tile_count * std::max(family.weight->expert_count, 1);
    return map_memory<4>(dev, layout.data,
                         {{half_bytes / MAP_WORD_BYTES, cuuint64_t{2} * layout.unit_count, tile_count, 1},
                          {half_bytes, layout.offset(0, 1, 0), tile_count * layout.offset(0, 1, 0)},
                          {half_bytes / MAP_WORD_BYTES, 2u * stage_units(family.kind),
                           static_cast<cuuint32_t>(family.block_tiles), 1},
                          false});
}

static void launch_gemm(device *dev, const gemm_family &family, const linear_args &args,
                        const product_input &input, const row_groups &groups, const expert_tiling &tiling,
                        int split_count, int block_count)
{
    int sharers = groups.input_rows ? 1 : family.sharers(args.row_count, tiling.block_m);
    gemm_params params = {
        .out = epilogue(args),
        .weight = family.layout,
        .input = input,
        .row_count = args.row_count,
        .row_step = groups.blocks ? tiling.block_m : family.row_step(args.row_count, tiling.block_m),
        .groups = groups,
        .mapped = dev->hopper && !groups.input_rows,
        .weight_blocks = family.weight_blocks() / sharers,
        .block_tiles = family.block_tiles,
        .group_m = tiling.group_m,
        .stage_count = tiling.stage_count,
        .split_count = split_count,
        .partials = static_cast<float4 *>(dev->split_sums),
        .arrivals = dev->split_arrivals,
    };
    if (params.mapped)
        params.input_map = map_input(dev, params, tiling.block_m);
    if (dev->hopper)
        params.weight_map = map_tiles(dev, family);
    bool spreads = dev->hopper && family.leaves_room_for_another(tiling) &&
                   block_count <= dev->properties.multiProcessorCount;
    launch(dev, family.kernel(tiling.block_m),
           {dim3(block_count / sharers, 1, sharers), GEMM_THREADS,
            family.shared_bytes(tiling.block_m, tiling.stage_count), spreads, sharers > 1},
           params);
}

struct dense_choice {
    int block_rows;
    int split_count;
    int blocks_each; /* on a multiprocessor */
};

/* In cycles, from rough figures for one multiprocessor. It only has to rank the choices. */
static double estimate_cycles(const gemm_family &family, int row_count, dense_choice choice)
{
    constexpr double CACHE_BYTES_PER_CYCLE = 45;
    constexpr double MEMORY_BYTES_PER_CYCLE = 13;
    auto [block_rows, split_count, blocks_each] = choice;
    int places = family.dev->properties.multiProcessorCount * blocks_each;
    int row_blocks = ceil_div(row_count, block_rows);
    int works = row_blocks * family.weight_blocks() * split_count;
    int width = family.width_for(ceil_div(row_count, row_blocks), block_rows);
    int rounds = ceil_div(works, places);
    double busy_share = static_cast<double>(works) / (rounds * places);
    double multiply = stage_panels(family.kind) * std::max(4.0 * width, 200.0);
    if (family.kind == operands::decoded)
        multiply = std::max(multiply, 400 + 300 * blocks_each + 3.0 * width);
    double read_weight =
        GEMM_WARPS * family.layout.unit_bytes * busy_share / row_blocks / MEMORY_BYTES_PER_CYCLE;
    int brought_rows = std::min(round_up(width, map_box_rows(block_rows)), block_rows);
    double read = std::max(read_weight, family.stage_bytes(brought_rows) / CACHE_BYTES_PER_CYCLE);
    double unit = std::max(multiply, blocks_each * read);
    double finish = 500 + 8.0 * width + (split_count > 1 ? 2500 + 12.0 * block_rows * (1 + split_count) : 0);
    return rounds * (ceil_div(family.layout.unit_count, split_count) * unit + finish);
}

static dense_choice choose_dense_gemm(const gemm_family &family, int row_count)
{
    int most_splits = family.dev->deterministic ? 1 : std::min(8, family.layout.unit_count);
    dense_choice best = {};
    double best_cycles = INFINITY;
    auto consider = [&](dense_choice choice) {
        if (double cycles = estimate_cycles(family, row_count, choice); cycles < best_cycles) {
            best_cycles = cycles;
            best = choice;
        }
    };
    for (int block_rows : BLOCK_ROW_CHOICES) {
        if (!family.kernel(block_rows))
            continue;
        size_t blocks = ceil_div(row_count, block_rows) * family.weight_blocks();
        size_t split_bytes = blocks * block_rows * GEMM_WARPS * TILE_ROWS * sizeof(float);
        /* A block that decodes mostly waits for its own instructions, and a second fills the gaps. */
        bool may_double =
            family.kind == operands::decoded &&
            family.leaves_room_for_another(family.tiling(block_rows, 1, family.default_stages(block_rows)));
        for (int splits = 1;
             splits == 1 || (splits <= most_splits && splits * split_bytes <= SPLIT_SUM_BYTES); splits++) {
            consider({block_rows, splits, 1});
            if (may_double && splits <= MOST_DOUBLED_SPLITS)
                consider({block_rows, splits, 2});
        }
    }
    return best;
}

/* A deterministic device cannot split a product's columns. There a weight that would leave over half of the
 * card idle spreads over it in thin blocks. */
static int choose_block_tiles(const device *dev, const linear_args &args)
{
    gemm_family whole(dev, args.weight);
    int places = dev->properties.multiProcessorCount / ceil_div(args.row_count, BLOCK_ROW_CHOICES[0]);
    if (!dev->deterministic || !dev->hopper || whole.kind != operands::plain ||
        places * MAX_THIN_TILES < whole.layout.tile_count)
        return GEMM_WARPS;
    return std::max(ceil_div(whole.layout.tile_count, places), 2);
}

void launch_dense_gemm(device *dev, const linear_args &args, const product_input &input)
{
    /* Of the input, that stay in the second-level cache while the weight passes. */
    constexpr int BAND_ROWS = 2048;
    gemm_family family(dev, args.weight, choose_block_tiles(dev, args));
    auto [block_rows, split_count, blocks_each] = choose_dense_gemm(family, args.row_count);
    int places = dev->properties.multiProcessorCount * blocks_each;
    int sharers = family.sharers(args.row_count, block_rows);
    int works = ceil_div(args.row_count, block_rows) * family.weight_blocks() / sharers * split_count;
    launch_gemm(dev, family, args, input, {},
                family.tiling(block_rows, BAND_ROWS / block_rows, family.default_stages(block_rows)),
                split_count, sharers * ceil_div(works, ceil_div(works, places / sharers)));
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
    launch_gemm(dev, family, args, input, groups, own, 1,
                dev->properties.multiProcessorCount * (family.leaves_room_for_another(own) ? 2 : 1));
}
