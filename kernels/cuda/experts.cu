/* The experts op. A few rows take three kernels: the router, and two products, of which the first routes.
 * More are routed, sorted by expert into blocks, and multiplied in two grouped products. The first gathers
 * its rows and applies the activation; the second weighs its results and adds them to the output, or leaves
 * them for a last kernel to sum. */
#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/gemm.cuh"
#include "kernels/cuda/gemv.cuh"
#include "kernels/cuda/route.cuh"

constexpr int ROUTE_WARPS = 4;
constexpr int SORT_THREADS = 1024;
constexpr int COMBINE_THREADS = 256;
constexpr int MIN_BLOCK_ROWS = 16;
static_assert(MAX_EXPERTS <= SORT_THREADS);

/* Adding to the output in place is in no fixed order, and for very many pairs it is slower too. */
static bool sums_apart(const device *dev, size_t pair_count)
{
    constexpr size_t MOST_ADDED_PAIRS = 16384;
    return dev->deterministic || pair_count > MOST_ADDED_PAIRS;
}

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
    void *results; /* of each sorted pair, if they are summed apart */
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
        take(results, sums_apart(dev, pairs) ? pairs * args.down->rows * dtype_bytes(args.down->type) : 0);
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

    __device__ bool holds(int expert) const
    {
        return expert >= first_expert && expert < first_expert + held_count;
    }
};

static __global__ void __launch_bounds__(ROUTE_WARPS *WARP) route_kernel(sort_params params)
{
    let_next_kernel_start();
    wait_for_earlier_kernels();
    size_t row = blockIdx.x * ROUTE_WARPS + threadIdx.x / WARP;
    if (row < params.row_count)
        route_row(params.routing, params.scratch.logits + row * params.expert_count, params.expert_count,
                  params.scratch.choices + row * params.routing.chosen_count);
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

/* A counting sort. Every block counts all pairs, and then places those of its share of the experts. The order
 * within an expert is not fixed, and changes no result. */
static __global__ void __launch_bounds__(SORT_THREADS) sort_kernel(sort_params params)
{
    __shared__ int places[SORT_THREADS];
    const experts_scratch &scratch = params.scratch;
    const int2 *choices = reinterpret_cast<const int2 *>(scratch.choices);
    int pair_count = params.row_count * params.routing.chosen_count;
    places[threadIdx.x] = 0;
    let_next_kernel_start();
    wait_for_earlier_kernels();
    __syncthreads();
    auto for_each_pair = [&](auto visit) {
        constexpr int LOADS = 8;
        for (int first = threadIdx.x; first < pair_count; first += LOADS * SORT_THREADS) {
            int2 loaded[LOADS];
#pragma unroll
            for (int i = 0; i < LOADS; i++)
                loaded[i] = __ldcg(choices + min(first + i * SORT_THREADS, pair_count - 1));
#pragma unroll
            for (int i = 0; i < LOADS; i++)
                if (first + i * SORT_THREADS < pair_count)
                    visit(first + i * SORT_THREADS, loaded[i].x, __int_as_float(loaded[i].y));
        }
    };
    for_each_pair([&](int, int expert, float) { atomicAdd(&places[expert], 1); });
    __syncthreads();

    int expert = threadIdx.x;
    int chooser_count = places[expert];
    int count = params.holds(expert) ? chooser_count : 0;
    int block_count = ceil_div(count, params.block_rows);
    int first_row = sum_before(count);
    int first_block = sum_before(block_count);
    places[expert] = first_row;
    if (blockIdx.x == 0) {
        for (int i = 0; i < block_count; i++)
            scratch.blocks[first_block + i] = {expert - params.first_expert,
                                               first_row + i * params.block_rows,
                                               min(count - i * params.block_rows, params.block_rows)};
        if (expert == SORT_THREADS - 1)
            *scratch.block_count = first_block;
        if (params.loads && chooser_count > 0)
            atomicAdd(params.loads + expert, chooser_count);
    }
    __syncthreads();
    for_each_pair([&](int pair, int chosen, float weight) {
        if ((chosen & (gridDim.x - 1)) != blockIdx.x)
            return;
        if (!params.holds(chosen)) {
            scratch.places[pair] = NO_INDEX;
            return;
        }
        int place = atomicAdd(&places[chosen], 1);
        scratch.sorted_rows[place] = pair / params.routing.chosen_count;
        scratch.sorted_weights[place] = weight;
        scratch.places[pair] = place;
    });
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
    constexpr int MANY_PAIRS = 4096;
    int pair_count = args->row_count * args->routing.chosen_count;
    int expert_count = args->router->rows;
    expert_tiling tiling =
        settle_gemm_tiling(dev, args->up, args->tiling, ceil_div(pair_count, expert_count));
    sort_params params = {scratch,        args->routing, args->row_count,    expert_count,
                          tiling.block_m, args->loads,   args->first_expert, args->up->expert_count};
    launch(dev, route_kernel, {dim3(ceil_div(args->row_count, ROUTE_WARPS)), ROUTE_WARPS * WARP}, params);
    launch(dev, sort_kernel, {dim3(pair_count > MANY_PAIRS ? 16 : 1), SORT_THREADS}, params);

    product_input input = prepare_input(dev, up, rounds_input(dev, args->up), scratch.rounded);
    up.row_count = down.row_count = pair_count;
    (args->weighs_input ? up : down).row_scales = scratch.sorted_weights;
    launch_grouped_gemm(dev, up, input,
                        {scratch.blocks, scratch.block_count, scratch.sorted_rows, nullptr, true}, tiling);
    input = prepare_input(dev, down, rounds_input(dev, args->down), scratch.rounded);
    if (!sums_apart(dev, pair_count)) {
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
