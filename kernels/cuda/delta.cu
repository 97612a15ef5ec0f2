/* The gated delta op: the convolution, the recurrence, and the norm with its gate. The recurrence here goes
 * row by row, for decoding and drafts, and is bound by reading and writing the states. delta_chunks.cu has
 * that of prompts. On Hopper, where every sequence has one row, one kernel does all three. */
#include "kernels/cuda/cluster.cuh"
#include "kernels/cuda/delta_inputs.cuh"
#include "kernels/cuda/entries.cuh"

constexpr int THREADS = 128;
constexpr int WARPS = THREADS / WARP;
constexpr int KEY_LANES = 8;
constexpr int LANE_RUNS = MAX_DELTA_HEAD_SIZE / KEY_LANES / 4;
constexpr int LANE_COLUMNS = 2;
constexpr int BLOCK_COLUMNS = THREADS / KEY_LANES * LANE_COLUMNS;
constexpr int MAX_REMEMBERED = MAX_CONVOLUTION_WIDTH - 1;

/* A warp takes one head of one row. */
template <class T>
static __global__ void __launch_bounds__(THREADS) convolve_kernel(const __grid_constant__ delta_params params)
{
    int row = blockIdx.x;
    let_next_kernel_start();
    head_convolution<T> head(params, row, blockIdx.y * WARPS + threadIdx.x / WARP);
    wait_for_earlier_kernels();
    head.read_rows();
    float4 result = head.result();
    if (!head.exists)
        return;
    store4(params.convolved + static_cast<size_t>(row) * params.channels + head.channel, result);
    if (head.value_head() >= 0 && threadIdx.x % WARP == 0)
        params.rates[params.head_index(row, head.value_head())] =
            head_rates<T>(params, head.value_head()).of_row(row);
}

/* The blocks of a sequence share out its channels. */
template <class T>
static __device__ void save_inputs(const delta_params &params, int first_row, int end_row, int state)
{
    const delta_args &args = params.args;
    int remembered = args.shape.convolution_width - 1;
    int block = blockIdx.y * gridDim.z + blockIdx.z;
    for (int start = block * THREADS; start < params.channels; start += gridDim.y * gridDim.z * THREADS) {
        int channel = start + threadIdx.x;
        int count = channel < params.channels ? remembered : 0;
        auto memory = [&](int of_state) {
            return params.state_part(of_state, args.shape.value_head_count) + channel;
        };
        float before[MAX_REMEMBERED];
        for (int i = 0; i < MAX_REMEMBERED; i++)
            before[i] = state != NO_INDEX && i < count ? __ldcg(memory(state) + i * params.channels) : 0;
        auto save = [&](int row) {
            for (int i = 0; i < count; i++) {
                int from = row + 1 - remembered + i;
                int old = from - first_row + remembered;
                memory(args.saved_states[row])[i * params.channels] =
                    from >= first_row ? float(__ldcg(params.input<T>(from) + channel))
                    : old == 1        ? before[1]
                                      : before[2];
            }
        };
        for (int run = first_row; run < end_row; run += WARP) {
            int row = run + threadIdx.x % WARP;
            uint32_t saved = __ballot_sync(ALL_LANES, row < end_row && args.saved_states[row] != NO_INDEX);
            for (; saved; saved &= saved - 1)
                save(run + __ffs(saved) - 1);
        }
    }
}

/* What a lane needs of one row. */
struct delta_row {
    float4 queries[LANE_RUNS];
    float4 keys[LANE_RUNS];
    float2 values;
    float2 rates;
    int saved_state; /* or NO_INDEX */
};

/* A lane holds two columns of a head's state, for every eighth run of four keys. */
struct delta_lane {
    const delta_params &params;
    int head;
    int column;
    float4 state[LANE_COLUMNS][LANE_RUNS] = {};

    static __device__ int key_of(int run)
    {
        return (run * KEY_LANES + threadIdx.x % KEY_LANES) * 4;
    }

    /* A block takes BLOCK_COLUMNS of one value head of one sequence. */
    __device__ explicit delta_lane(const delta_params &given)
        : params(given), head(blockIdx.y),
          column(blockIdx.z * BLOCK_COLUMNS + threadIdx.x / KEY_LANES * LANE_COLUMNS)
    {
    }

    __device__ bool exists() const
    {
        return column < params.args.shape.value_size;
    }

    __device__ float *values_of(int row) const
    {
        return params.values_of(row, head) + column;
    }

    template <class Visit>
    __device__ void for_each_run(int stored, Visit visit)
    {
        int key_size = params.args.shape.key_size;
        float *start = params.state_part(stored, head) + column * key_size;
#pragma unroll
        for (int i = 0; i < LANE_COLUMNS * LANE_RUNS; i++)
            if (exists() && key_of(i % LANE_RUNS) < key_size)
                visit(start + i / LANE_RUNS * key_size + key_of(i % LANE_RUNS),
                      state[i / LANE_RUNS][i % LANE_RUNS]);
    }

    __device__ void load_state(int stored)
    {
        if (stored != NO_INDEX)
            for_each_run(stored, [](const float *from, float4 &held) { held = load4(from); });
    }

    __device__ delta_row read(int row) const
    {
        const delta_shape &shape = params.args.shape;
        const float *query = params.query_of(row, head / params.heads_per_key());
        delta_row loaded;
#pragma unroll
        for (int run = 0; run < LANE_RUNS; run++) {
            bool inside = key_of(run) < shape.key_size;
            loaded.queries[run] = inside ? load4(query + key_of(run)) : splat(0);
            loaded.keys[run] = inside ? load4(query + params.key_width() + key_of(run)) : splat(0);
        }
        loaded.values = exists() ? __ldcg(reinterpret_cast<const float2 *>(values_of(row))) : float2{};
        loaded.rates = __ldcg(params.rates + params.head_index(row, head));
        loaded.saved_state = params.args.saved_states[row];
        return loaded;
    }

    __device__ float dot(int which, const float4 (&factors)[LANE_RUNS]) const
    {
        float4 sum = state[which][0] * factors[0];
#pragma unroll
        for (int run = 1; run < LANE_RUNS; run++)
            sum = sum + state[which][run] * factors[run];
        return lanes_sum<KEY_LANES>(sum_of(sum));
    }

    __device__ void save_state(int stored)
    {
        if (stored != NO_INDEX)
            for_each_run(stored, [](float *to, float4 held) { store4(to, held); });
    }

    __device__ bool writes_results() const
    {
        return exists() && threadIdx.x % KEY_LANES == 0;
    }

    /* Gives the results of the lane's columns. */
    __device__ float2 advance(const delta_row &now)
    {
        float results[LANE_COLUMNS];
#pragma unroll
        for (int i = 0; i < LANE_COLUMNS; i++) {
            float change = ((i ? now.values.y : now.values.x) - dot(i, now.keys) * now.rates.x) * now.rates.y;
#pragma unroll
            for (int run = 0; run < LANE_RUNS; run++)
                state[i][run] = state[i][run] * splat(now.rates.x) + now.keys[run] * splat(change);
            results[i] = dot(i, now.queries);
        }
        return {results[0], results[1]};
    }
};

template <class T>
static __global__ void __launch_bounds__(THREADS) recur_kernel(const __grid_constant__ delta_params params)
{
    const delta_args &args = params.args;
    int first_row = args.query_starts[blockIdx.x];
    int end_row = args.query_starts[blockIdx.x + 1];
    int state = args.initial_states[blockIdx.x];
    delta_lane lane(params);
    bool is_chunked = params.is_chunked(blockIdx.x);
    lane.load_state(is_chunked ? NO_INDEX : state);
    let_next_kernel_start();
    wait_for_earlier_kernels();
    delta_row next = lane.read(first_row);
    save_inputs<T>(params, first_row, end_row, state);
    if (is_chunked)
        return;
    for (int row = first_row; row < end_row; row++) {
        delta_row now = next;
        if (row + 1 < end_row)
            next = lane.read(row + 1);
        float2 results = lane.advance(now);
        if (lane.writes_results())
            store2(lane.values_of(row), results);
        lane.save_state(now.saved_state);
    }
}

/* For sequences of one row. A cluster takes a value head, and adds up its squares for the norm. In each
 * block, three warps convolve the query, the key and the value, and one finds the rates. */
template <class T>
static __global__ void __launch_bounds__(THREADS, 5) step_kernel(const __grid_constant__ delta_params params)
{
    __shared__ float4 heads[3][WARP];
    __shared__ float2 rates;
    __shared__ float4 squares[MAX_DELTA_HEAD_SIZE / BLOCK_COLUMNS]; /* of each block's warps */
    static_assert(WARPS == 4);
    const delta_args &args = params.args;
    const delta_shape &shape = args.shape;
    int row = blockIdx.x;
    int warp = threadIdx.x / WARP;
    let_next_kernel_start();
    delta_lane lane(params);
    int saved_state = args.saved_states[row];
    head_convolution<T> inputs(params, row,
                               min(warp, 2) * shape.key_head_count +
                                   (warp < 2 ? lane.head / params.heads_per_key() : lane.head));
    head_rates<T> own_rates(params, lane.head);
    arrive_in_cluster();
    lane.load_state(args.initial_states[row]);
    int element = min(lane.column, shape.value_size - LANE_COLUMNS);
    int column = lane.head * shape.value_size + element;
    float2 weights = *reinterpret_cast<const float2 *>(args.norm.weight + element);
    wait_for_cluster();
    wait_for_earlier_kernels();

    /* The convolution's old inputs are replaced by the last cluster to have read them. */
    bool may_save = blockIdx.z == 0 && warp < 3 && saved_state != NO_INDEX;
    uint32_t others = warp < 2 ? params.heads_per_key() - 1 : 0;
    uint32_t earlier = 0;
    if (may_save && others > 0 && threadIdx.x % WARP == 0)
        earlier = atomicInc(params.arrivals + row * 2 * shape.key_head_count + inputs.head, others);
    uint32_t gate_bits =
        __ldcg(reinterpret_cast<const uint32_t *>(params.input<T>(row) + params.channels + column));
    if (warp < 3) {
        inputs.read_rows();
        heads[warp][threadIdx.x % WARP] = inputs.result();
    } else if (threadIdx.x % WARP == 0) {
        rates = own_rates.of_row(row);
    }
    __syncthreads();
    delta_row now;
#pragma unroll
    for (int run = 0; run < LANE_RUNS; run++) {
        now.queries[run] = heads[0][lane.key_of(run) / 4];
        now.keys[run] = heads[1][lane.key_of(run) / 4];
    }
    now.values = reinterpret_cast<const float2 *>(heads[2])[lane.column / 2];
    now.rates = rates;
    float2 results = lane.advance(now);
    float sum = lanes_sum(lane.writes_results() ? results.x * results.x + results.y * results.y : 0);
    if (threadIdx.x % WARP < gridDim.z)
        store_in_block(threadIdx.x % WARP, &squares[blockIdx.z].x + warp, sum);
    arrive_in_cluster();
    lane.save_state(saved_state);
    if (may_save && __shfl_sync(ALL_LANES, earlier, 0) == others)
        inputs.save(saved_state);
    float2 gates = unpack<T>(gate_bits);
    results = {results.x * weights.x * gates.x * sigmoid(gates.x),
               results.y * weights.y * gates.y * sigmoid(gates.y)};
    wait_for_cluster();

    sum = 0;
#pragma unroll
    for (int block = 0; block < MAX_DELTA_HEAD_SIZE / BLOCK_COLUMNS; block++)
        sum += block < gridDim.z ? sum_of(squares[block]) : 0;
    float scale = rsqrtf(__fdividef(sum, shape.value_size) + args.norm.epsilon);
    if (lane.writes_results())
        store2(params.output<T>(row) + column, {results.x * scale, results.y * scale});
}

/* A warp takes one value head of one row. */
template <class T>
static __global__ void __launch_bounds__(THREADS) gate_kernel(const __grid_constant__ delta_params params)
{
    const delta_args &args = params.args;
    const delta_shape &shape = args.shape;
    int row = blockIdx.x;
    int head = blockIdx.y * WARPS + threadIdx.x / WARP;
    int element = threadIdx.x % WARP * 4;
    int column = head * shape.value_size + element;
    bool exists = head < shape.value_head_count && element < shape.value_size;
    let_next_kernel_start();
    float4 weights = exists ? load4(args.norm.weight + element) : splat(0);
    wait_for_earlier_kernels();
    float4 values = exists ? load4(params.values_of(row, head) + element) : splat(0);
    float4 gates = exists ? load4(params.input<T>(row) + params.channels + column) : splat(0);
    gates = gates * float4{sigmoid(gates.x), sigmoid(gates.y), sigmoid(gates.z), sigmoid(gates.w)};
    float scale = rsqrtf(lanes_sum(sum_of(values * values)) / shape.value_size + args.norm.epsilon);
    if (exists)
        store4(params.output<T>(row) + column, values * splat(scale) * weights * gates);
}

size_t cuda_delta_scratch_bytes(const device *, const delta_shape *shape, int token_count)
{
    return token_count * (delta_channels(shape) * sizeof(float) +
                          shape->value_head_count * (sizeof(two_parts<row_mixing>) + sizeof(float2)));
}

void cuda_gated_delta(device *dev, const delta_args *args)
{
    const delta_shape &shape = args->shape;
    int channels = delta_channels(&shape);
    float *convolved = static_cast<float *>(args->scratch);
    size_t rows = args->token_count;
    auto *mixing = reinterpret_cast<two_parts<row_mixing> *>(convolved + rows * channels);
    auto *rates = reinterpret_cast<float2 *>(mixing + rows * shape.value_head_count);
    int row_width = channels + shape.value_head_count * (shape.value_size + 2);
    delta_params params = {
        *args,  channels, row_width,           convolved,
        mixing, rates,    dev->split_arrivals, dev->deterministic ? INT32_MAX : FEWEST_CHUNKED_ROWS};
    launch_shape all_heads = {dim3(rows, ceil_div(2 * shape.key_head_count + shape.value_head_count, WARPS)),
                              THREADS};
    launch_shape states = {
        dim3(args->sequence_count, shape.value_head_count, ceil_div(shape.value_size, BLOCK_COLUMNS)),
        THREADS};
    states.clusters = dev->hopper && !dev->deterministic && args->token_count == args->sequence_count &&
                      rows * 2 * shape.key_head_count * sizeof(uint32_t) <= SPLIT_ARRIVAL_BYTES;
    with_element_type(args->input.type, [&](auto element) {
        using T = decltype(element);
        if (states.clusters) {
            launch(dev, step_kernel<T>, states, params);
            return;
        }
        launch(dev, convolve_kernel<T>, all_heads, params);
        launch(dev, recur_kernel<T>, states, params);
        run_delta_chunks(dev, params);
        launch(dev, gate_kernel<T>, {dim3(rows, ceil_div(shape.value_head_count, WARPS)), THREADS}, params);
    });
}
