/* The experts op. A few rows take three kernels: the router, and two products, of which the first routes.
 * More are routed, sorted by expert into blocks, and multiplied in two grouped products. The first gathers
 * its rows and applies the activation; the second weighs its results and adds them to the output. That is in
 * no fixed order, so on a deterministic device it leaves them for a last kernel to sum. */
#include "kernels/cuda/counters.cuh"
#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/gemm.cuh"
#include "kernels/cuda/gemv.cuh"
#include "kernels/cuda/route.cuh"

constexpr int ROUTE_WARPS = 4;
constexpr int SORT_THREADS = 1024;
constexpr int COMBINE_THREADS = 256;
constexpr int MIN_BLOCK_ROWS = 16;
constexpr int COUNTER_WORDS = 32; /* a line each, so that counting spreads over the cache */
static_assert(MAX_EXPERTS < SORT_THREADS &&
              (MAX_EXPERTS + 1) * COUNTER_WORDS * sizeof(uint32_t) <= SPLIT_ARRIVAL_BYTES);

/* A pair is a row and one of its choices. */
struct experts_scratch {
    void *normed;
    void *router_scratch;
    float *logits;
    expert_choice *choices;
    int32_t *sorted_rows;
    float *sorted_weights;
    row_block *blocks;
    int32_t *block_count;
    int32_t *places; /* of each pair among the sorted; NO_INDEX if its expert is elsewhere */
    void *inner;
    void *results; /* of each sorted pair, on a deterministic device */
    void *rounded; /* the input of one product, and then of the other */
    size_t bytes = 0;

    experts_scratch(const device *dev, const experts_args &args, void *base)
    {
        auto take = [&](auto *&pointer, size_t size) {
            pointer = reinterpret_cast<std::remove_reference_t<decltype(pointer)>>(
                reinterpret_cast<uintptr_t>(base) + bytes);
            bytes += round_up(size, 256);
        };
        size_t pairs = static_cast<size_t>(args.row_count) * args.routing.chosen_count;
        size_t expert_count = args.router->rows;
        take(normed, prepared_input_bytes(args.router, args.row_count));
        take(router_scratch, cuda_linear_scratch_bytes(dev, args.router, args.row_count));
        take(logits, (args.row_count * expert_count + MAX_EXPERTS) * sizeof(float));
        take(choices, pairs * sizeof(expert_choice));
        take(sorted_rows, pairs * sizeof(int32_t));
        take(sorted_weights, pairs * sizeof(float));
        take(blocks, (pairs / MIN_BLOCK_ROWS + expert_count) * sizeof(row_block));
        take(block_count, sizeof(int32_t));
        take(places, pairs * sizeof(int32_t));
        take(results, dev->deterministic ? pairs * args.down->rows * dtype_bytes(args.down->type) : 0);
        take(inner, (shared_inner_width(&args) + pairs * expert_inner_width(args.down)) *
                        dtype_bytes(args.down->type));
        bool rounds = rounds_input(dev, args.up) || rounds_input(dev, args.down);
        take(rounded, rounds ? std::max(prepared_input_bytes(args.up, args.row_count),
                                        prepared_input_bytes(args.down, pairs))
                             : 0);
    }
};

struct sort_params {
    experts_scratch scratch;
    routing_rule routing;
    int row_count;
    int expert_count;
    int block_rows;
    uint32_t *loads;
    int first_expert;
    int held_count;
    uint32_t *counters; /* for each expert, and then for the sort's blocks; back at zero after the sort */
    int short_rows; /* blocks of up to so many rows go last, where they even out the multiprocessors' loads */

    __device__ uint32_t *counter(int index) const
    {
        return counters + index * COUNTER_WORDS;
    }

    __device__ bool holds(int expert) const
    {
        return expert >= first_expert && expert < first_expert + held_count;
    }
};

/* Leaves each pair's rank among its expert's as its place. That order is not fixed, and changes no result. */
static __global__ void __launch_bounds__(ROUTE_WARPS *WARP) route_kernel(sort_params params)
{
    __shared__ expert_choice choices[ROUTE_WARPS][MAX_CHOSEN_EXPERTS];
    let_next_kernel_start();
    wait_for_earlier_kernels();
    int warp = threadIdx.x / WARP;
    int lane = threadIdx.x % WARP;
    size_t row = blockIdx.x * ROUTE_WARPS + warp;
    if (row >= params.row_count)
        return;
    route_row(params.routing, params.scratch.logits + row * params.expert_count, params.expert_count,
              choices[warp]);
    if (lane >= params.routing.chosen_count)
        return;
    size_t pair = row * params.routing.chosen_count + lane;
    params.scratch.choices[pair] = choices[warp][lane];
    params.scratch.places[pair] = atomicAdd(params.counter(choices[warp][lane].expert), 1);
}

/* The sum of the values of the threads before this one. */
static __device__ int sum_before(int value)
{
    __shared__ int warp_totals[SORT_THREADS / WARP];
    int lane = threadIdx.x % WARP;
    int through = value;
    for (int distance = 1; distance < WARP; distance *= 2) {
        int other = __shfl_up_sync(ALL_LANES, through, distance);
        through += lane >= distance ? other : 0;
    }
    if (lane == WARP - 1)
        warp_totals[threadIdx.x / WARP] = through;
    __syncthreads();
    int earlier = __reduce_add_sync(ALL_LANES, lane < threadIdx.x / WARP ? warp_totals[lane] : 0);
    __syncthreads();
    return earlier + through - value;
}

/* A thread lists the blocks of one expert, which has `count` rows here. */
static __device__ void list_blocks(const sort_params &params, int first_row, int count)
{
    __shared__ int all_long;
    int block_count = ceil_div(count, params.block_rows);
    bool ends_short = count > 0 && count - (block_count - 1) * params.block_rows <= params.short_rows;
    int first_long = sum_before(block_count - ends_short);
    if (threadIdx.x == SORT_THREADS - 1)
        all_long = first_long;
    int own_short = sum_before(ends_short);
    own_short += all_long;
    for (int i = 0; i < block_count; i++)
        params.scratch.blocks[ends_short && i == block_count - 1 ? own_short : first_long + i] = {
            static_cast<int>(threadIdx.x) - params.first_expert, first_row + i * params.block_rows,
            min(count - i * params.block_rows, params.block_rows)};
    if (threadIdx.x == SORT_THREADS - 1)
        *params.scratch.block_count = own_short;
}

/* Every block adds up the experts' counts, and a thread then places one pair. */
static __global__ void __launch_bounds__(SORT_THREADS) sort_kernel(sort_params params)
{
    __shared__ int first_rows[SORT_THREADS];
    const experts_scratch &scratch = params.scratch;
    int pair_count = params.row_count * params.routing.chosen_count;
    int pair = blockIdx.x * SORT_THREADS + threadIdx.x;
    int expert = threadIdx.x;
    let_next_kernel_start();
    wait_for_earlier_kernels();
    int chooser_count = expert < params.expert_count ? __ldcg(params.counter(expert)) : 0;
    int2 choice = pair < pair_count ? __ldcg(reinterpret_cast<const int2 *>(scratch.choices + pair)) : int2{};
    int rank = pair < pair_count ? __ldcg(scratch.places + pair) : 0;
    int count = params.holds(expert) ? chooser_count : 0;
    first_rows[expert] = sum_before(count);
    bool is_last = __syncthreads_or(threadIdx.x < WARP &&
                                    (gridDim.x == 1 || arrives_last(params.counter(MAX_EXPERTS), gridDim.x)));
    if (pair < pair_count) {
        int place = params.holds(choice.x) ? first_rows[choice.x] + rank : NO_INDEX;
        scratch.places[pair] = place;
        if (place != NO_INDEX) {
            scratch.sorted_rows[place] = pair / params.routing.chosen_count;
            scratch.sorted_weights[place] = __int_as_float(choice.y);
        }
    }
    if (is_last && chooser_count > 0) {
        *params.counter(expert) = 0;
        if (params.loads)
            atomicAdd(params.loads + expert, chooser_count);
    }
    if (blockIdx.x == 0)
        list_blocks(params, first_rows[expert], count);
}

struct combine_params {
    const void *results;
    const int32_t *places;
    int chosen_count;
    int width;
    float *output;
};

/* Adds a row's results to it in the order of its choices. Bound by memory. */
template <class T>
static __global__ void combine_kernel(combine_params params)
{
    __shared__ int places[MAX_CHOSEN_EXPERTS];
    size_t width = params.width;
    let_next_kernel_start();
    wait_for_earlier_kernels();
    if (threadIdx.x < params.chosen_count)
        places[threadIdx.x] = __ldcg(params.places + blockIdx.x * params.chosen_count + threadIdx.x);
    __syncthreads();
    for (int column = threadIdx.x * 4; column < params.width; column += blockDim.x * 4) {
        float *output = params.output + blockIdx.x * width + column;
        float4 sum = load4(output);
#pragma unroll 8
        for (int i = 0; i < params.chosen_count; i++)
            if (places[i] != NO_INDEX)
                sum = sum + load4(static_cast<const T *>(params.results) + places[i] * width + column);
        store4(output, sum);
    }
}

size_t cuda_experts_scratch_bytes(const device *dev, const experts_args *args)
{
    return experts_scratch(dev, *args, nullptr).bytes;
}

int cuda_expert_tilings(const device *dev, const experts_args *args, expert_tiling *tilings, int capacity)
{
    return list_gemm_tilings(dev, args->up, tilings, capacity);
}

static void run_grouped(device *dev, const experts_args *args, const experts_scratch &scratch, linear_args up,
                        linear_args down)
{
    int pair_count = args->row_count * args->routing.chosen_count;
    int expert_count = args->router->rows;
    expert_tiling tiling =
        settle_gemm_tiling(dev, args->up, args->tiling, ceil_div(pair_count, expert_count));
    sort_params params = {scratch,
                          args->routing,
                          args->row_count,
                          expert_count,
                          tiling.block_m,
                          args->loads,
                          args->first_expert,
                          args->up->expert_count,
                          dev->split_arrivals,
                          tiling.block_m > MIN_LARGE_ROWS ? MIN_LARGE_ROWS : 0};
    launch(dev, route_kernel, {dim3(ceil_div(args->row_count, ROUTE_WARPS)), ROUTE_WARPS * WARP}, params);
    launch(dev, sort_kernel, {dim3(ceil_div(pair_count, SORT_THREADS)), SORT_THREADS}, params);

    product_input input = prepare_input(dev, up, rounds_input(dev, args->up), scratch.rounded);
    up.row_count = down.row_count = pair_count;
    (args->weighs_input ? up : down).row_scales = scratch.sorted_weights;
    launch_grouped_gemm(dev, up, input,
                        {scratch.blocks, scratch.block_count, scratch.sorted_rows, nullptr, true}, tiling);
    input = prepare_input(dev, down, rounds_input(dev, args->down), scratch.rounded);
    if (!dev->deterministic) {
        launch_grouped_gemm(dev, down, input,
                            {scratch.blocks, scratch.block_count, nullptr, scratch.sorted_rows}, tiling);
        return;
    }
    down.accumulate = false;
    down.output = {scratch.results, args->down->type};
    launch_grouped_gemm(dev, down, input, {scratch.blocks, scratch.block_count, nullptr, nullptr}, tiling);
    combine_params sums = {scratch.results, scratch.places, args->routing.chosen_count, args->down->rows,
                           args->output};
    with_element_type(args->down->type, [&](auto element) {
        launch(dev, combine_kernel<decltype(element)>, {dim3(args->row_count), COMBINE_THREADS}, sums);
    });
}

static bool has_few_rows(const device *dev, const experts_args *args)
{
    /* Beyond this, rows share enough experts that reading each once is worth the sorting. */
    bool shares_little = args->row_count <= GEMV_MAX_ROWS &&
                         2 * args->row_count * args->routing.chosen_count <= args->router->rows;
    bool holds_all = args->up->expert_count == args->router->rows;
    return !dev->deterministic && holds_all && (args->row_count == 1 || shares_little);
}

/* Its units must be able to stand among the other experts'. */
bool cuda_takes_shared_expert(const device *dev, const experts_args *args)
{
    auto matches = [&](const matrix *shared, const matrix *routed) {
        return is_tiled(dev, shared) && !shared->column_order &&
               shared->quantized.codes == routed->quantized.codes &&
               tile_layout(*shared).unit_groups == tile_layout(*routed).unit_groups;
    };
    return args->row_count == 1 && has_few_rows(dev, args) && matches(args->shared.up, args->up) &&
           matches(args->shared.down, args->down);
}

void cuda_experts(device *dev, const experts_args *args)
{
    experts_scratch scratch(dev, *args, args->scratch);
    dtype type = args->up->type;
    bool few = has_few_rows(dev, args);
    linear_args router = {
        .row_count = args->row_count,
        .input = {const_cast<float *>(args->input), DTYPE_F32},
        .norm = args->norm,
        .weight = args->router,
        .bias = args->router_bias,
        .scale = 1,
        .output = {scratch.logits, DTYPE_F32},
        .scratch = scratch.router_scratch,
    };
    if (!few || !gemv_fuses_norm(&router)) {
        prepare_input(dev, router, false, scratch.normed);
        router.input = {scratch.normed, type};
        router.norm.kind = NORM_NONE;
    }
    linear_args up = router;
    up.weight = args->up;
    up.bias = args->up_bias;
    up.activation = args->activation;
    up.output = {scratch.inner, type};
    linear_args down = {
        .row_count = args->row_count,
        .input = up.output,
        .weight = args->down,
        .bias = args->down_bias,
        .scale = 1,
        .accumulate = true,
        .output = {args->output, DTYPE_F32},
    };
    if (few) {
        launch_router_gemv(dev, &router, args, scratch.choices);
        launch_expert_up_gemv(dev, &up, args, scratch.logits, scratch.choices);
        if (dev->failure.status == STK_OK) /* or it would wait for ever for the choices */
            launch_expert_down_gemv(dev, &down, args, scratch.choices);
    } else {
        cuda_linear(dev, &router);
        run_grouped(dev, args, scratch, up, down);
    }
}
