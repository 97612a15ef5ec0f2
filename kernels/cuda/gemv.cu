/* Launches the products of a weight with a few rows. */
#include "kernels/cuda/gemv_kernel.cuh"
#include "kernels/cuda/tensor_map.cuh"

static gemv_params describe_product(device *dev, const linear_args *args)
{
    tile_layout layout(*args->weight);
    return {
        .out = epilogue(*args),
        .weight = layout,
        .tiled = is_tiled(dev, args->weight),
        .bulk = dev->hopper,
        .columns = args->weight->columns,
        .unit_count = layout.unit_count,
        .item_tiles = layout.tile_count,
        .item_count = layout.tile_count,
        .row_count = args->row_count,
        .item_rows = args->row_count,
        .input = args->input.data,
        .input_rows = args->input_rows,
        .norm = args->norm,
        .factors = args->factors,
    };
}

/* Whole units and pairs of rows, so it may reach a little past the weight's end. */
static CUtensorMap map_rows(device *dev, const gemv_params &params)
{
    const epilogue &out = params.out;
    cuuint64_t row_bytes = params.columns * ELEMENT_BYTES;
    cuuint64_t pair_count = out.gated ? out.width : ceil_div(out.width, 2);
    constexpr int WORDS = PANEL_ROW_BYTES / MAP_WORD_BYTES;
    return map_memory<4>(dev, params.weight.data,
                         {{WORDS, pair_count, static_cast<cuuint64_t>(params.unit_count), 2},
                          {out.gated ? row_bytes : 2 * row_bytes, PANEL_ROW_BYTES,
                           out.gated ? out.width * row_bytes : row_bytes},
                          {WORDS, TILE_PAIRS, CONSUMER_WARPS, 2},
                          true});
}

/* Gives the ring as many stages as fit and as a block of `rounds` items can use. Returns the bytes in all. */
static int lay_out_shared(gemv_params &params, int stage_units, int rounds, int budget)
{
    int unit_bytes = unit_columns(params.weight.codes) * ELEMENT_BYTES; /* of an input row */
    int sums_bytes = SUM_STAGES * CONSUMER_WARPS * params.item_rows * TILE_ROWS * sizeof(float);
    params.stage_units = stage_units;
    params.input_row_bytes = (params.resident ? params.unit_count : stage_units) * unit_bytes + PADDING_BYTES;
    params.stage_weight_bytes = params.tiled ? stage_units * params.weight.unit_bytes : 2 * PLAIN_HALF_BYTES;
    int fixed_bytes = sums_bytes + (params.resident ? params.row_count * params.input_row_bytes : 0);
    int stage_bytes =
        params.stage_weight_bytes + (params.resident ? 0 : params.item_rows * params.input_row_bytes);

    /* A ring that does not come round needs no room for what its last stage lacks. */
    int lacking_units = round_up(params.unit_count, stage_units) - params.unit_count;
    int spared_bytes = params.tiled ? lacking_units * params.weight.unit_bytes : 0;
    params.stage_count = rounds * ceil_div(params.unit_count, stage_units);
    if (params.stage_count > std::min((budget - fixed_bytes + spared_bytes) / stage_bytes, MAX_STAGES)) {
        spared_bytes = 0;
        params.stage_count = std::min((budget - fixed_bytes) / stage_bytes, MAX_STAGES);
    }
    params.sums_offset = params.stage_count * params.stage_weight_bytes - spared_bytes;
    params.input_offset = params.sums_offset + sums_bytes;
    return fixed_bytes + params.stage_count * stage_bytes - spared_bytes;
}

/* A small unit takes a warp little longer than a stage's barriers do. More rows leave no room for such
 * stages. */
static int choose_stage_units(const gemv_params &params)
{
    return CONSUMER_WARPS * (has_small_units(params.weight.codes) && params.item_rows == 1 ? 2 : 1);
}

template <work WORK>
static void launch_product(device *dev, gemv_params params, dtype type)
{
    constexpr int MAX_COPIED_ELEMENTS = 8192; /* more would take the room of a stage */
    /* Several rows of a dense product cost more than two stages if they come again for every tile. */
    constexpr int MAX_SHARED_ELEMENTS = 20480;
    constexpr int STATIC_BYTES = WORK == work::dense ? SWIZZLE_BYTES : 2 * SWIZZLE_BYTES;
    if (params.bulk && !params.tiled)
        params.weight_map = map_rows(dev, params);
    int most_elements = WORK == work::dense && params.row_count > 1 ? MAX_SHARED_ELEMENTS
                        : params.row_count <= MAX_NORMED_ROWS       ? MAX_COPIED_ELEMENTS
                                                                    : 0;
    params.resident = params.norm.kind != NORM_NONE || params.row_count * params.columns <= most_elements;
    params.norms_late = params.row_count == 1 && row_norm::is_held_rms(params.norm, params.columns);
    /* As few blocks as finish in the least number of rounds, so that all end together. A shared expert's
     * items are done while the others wait for the routing, and do not count. */
    int processors = dev->properties.multiProcessorCount;
    int rounds = ceil_div(params.item_count, processors);
    int blocks = WORK == work::expert_up && params.shared_expert.count
                     ? std::min(params.item_count, processors)
                     : ceil_div(params.item_count, rounds);
    int budget = static_cast<int>(dev->hopper ? overlapping_shared_bytes(dev) : shared_bytes_for(dev, 1)) -
                 STATIC_BYTES;
    size_t shared_bytes = lay_out_shared(params, choose_stage_units(params), rounds, budget);
    with_element_type(type, [&](auto element) {
        launch(dev, gemv_kernel<decltype(element), WORK>,
               {dim3(blocks), GEMV_THREADS, shared_bytes, dev->hopper}, params);
    });
}

/* Every block repeats the norm, one row after another, so a kernel of its own soon costs less. */
bool gemv_fuses_norm(const linear_args *args)
{
    constexpr int MAX_ELEMENTS = 16384;
    return args->row_count <= MAX_NORMED_ROWS && args->row_count * args->weight->columns <= MAX_ELEMENTS;
}

void launch_gemv(device *dev, const linear_args *args)
{
    launch_product<work::dense>(dev, describe_product(dev, args), args->weight->type);
}

int expert_inner_width(const matrix *down)
{
    return round_up(down->columns, unit_columns(down->quantized.codes));
}

int shared_inner_width(const experts_args *experts)
{
    return experts->shared.down ? expert_inner_width(experts->shared.down) : 0;
}

void launch_router_gemv(device *dev, const linear_args *router, const experts_args *experts,
                        expert_choice *choices)
{
    gemv_params params = describe_product(dev, router);
    params.routing = experts->routing;
    params.choices = choices;
    if (const matrix *weigher = experts->shared.weigher) {
        params.shared_expert.data = static_cast<const char *>(weigher->data);
        params.item_count++;
    }
    launch_product<work::dense>(dev, params, router->weight->type);
}

static gemv_params describe_experts(device *dev, const linear_args *args, const experts_args *experts,
                                    expert_choice *choices)
{
    gemv_params params = describe_product(dev, args);
    params.item_rows = 1;
    params.routing = experts->routing;
    params.weighs_input = experts->weighs_input;
    params.expert_count = experts->router->rows;
    params.choices = choices;
    return params;
}

void launch_expert_up_gemv(device *dev, const linear_args *up, const experts_args *experts,
                           const float *logits, expert_choice *choices)
{
    gemv_params params = describe_experts(dev, up, experts, choices);
    params.logits = logits;
    if (const shared_expert &shared = experts->shared; shared.up)
        params.shared_expert = {static_cast<const char *>(shared.up->data), output_width(*shared.up),
                                shared_inner_width(experts) / TILE_PAIRS,
                                shared.weigher ? logits + round_up(params.expert_count, TILE_ROWS) : nullptr,
                                shared.scale};
    params.item_tiles = expert_inner_width(experts->down) / TILE_PAIRS;
    params.item_count =
        params.shared_expert.count + params.item_tiles * params.row_count * params.routing.chosen_count;
    params.loads = experts->loads;
    launch_product<work::expert_up>(dev, params, up->weight->type);
}

void launch_expert_down_gemv(device *dev, const linear_args *down, const experts_args *experts,
                             expert_choice *choices)
{
    gemv_params params = describe_experts(dev, down, experts, choices);
    if (const matrix *shared = experts->shared.down)
        params.shared_expert = {.data = static_cast<const char *>(shared->data),
                                .count = tile_layout(*shared).unit_count};
    params.columns =
        shared_inner_width(experts) + expert_inner_width(down->weight) * params.routing.chosen_count;
    params.unit_count = params.shared_expert.count + params.unit_count * params.routing.chosen_count;
    params.item_count *= params.row_count;
    launch_product<work::expert_down>(dev, params, down->weight->type);
}
