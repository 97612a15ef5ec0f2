/* A weight times up to 8 input rows, with the norm before and the epilogue after. Bound by reading the
 * weight.
 *
 * One block on each multiprocessor takes items in turn: tiles of 16 weight rows. One warp streams them
 * through a ring, 8 units to a stage. It starts before the earlier kernels end, and a block takes half of the
 * shared memory, so that memory stays busy across kernel boundaries. Eight warps take a unit each and
 * multiply on tensor cores, the weight being the 16 x 16 operand. A normed input stays in shared memory. Any
 * other comes through the ring, copied by a second warp.
 *
 * For experts every block repeats the routing, and an item has one input row. Going up, it is a tile of one
 * chosen expert. Going down, it is the same tile of all of a row's experts, end to end, which sums them. */
#include "kernels/cuda/gemv.cuh"

#include "kernels/cuda/norm.cuh"
#include "kernels/cuda/pipeline.cuh"
#include "kernels/cuda/route.cuh"

constexpr int CONSUMER_WARPS = 8;
constexpr int CONSUMERS = CONSUMER_WARPS * WARP;
constexpr int THREADS = CONSUMERS + 2 * WARP;
constexpr int ELEMENT_BYTES = 2;
constexpr int PADDING_BYTES = 16; /* puts neighbouring rows in different banks */
constexpr int PLAIN_ROW_BYTES = CONSUMER_WARPS * unit_columns(CODES_NONE) * ELEMENT_BYTES + PADDING_BYTES;
constexpr int LEAD_STAGES = 3; /* the next kernel starts when so many are still to be asked for */
static_assert(CONSUMERS == NORM_THREADS && GEMV_MAX_ROWS <= CONSUMER_WARPS);

enum class work {
    dense,
    expert_up,
    expert_down
};

struct gemv_params {
    epilogue out;
    tile_layout weight;
    bool tiled;
    bool bulk;
    int columns;    /* of an input row */
    int unit_count; /* in an item */
    int item_tiles; /* items run through this many tiles, and then again for the next row or choice */
    int item_count;
    int row_count;
    int item_rows;
    const void *input;
    const int32_t *input_rows;
    norm_weights norm;

    routing_rule routing;
    bool weighs_input;
    const float *logits;
    int expert_count;
    uint32_t *loads;

    /* Shared memory holds the warps' sums for two items, then a normed input, then the ring. */
    int resident_offset;
    int input_row_bytes;
    int ring_offset;
    int stage_weight_bytes;
    int stage_bytes;
    int stage_count;

    __host__ __device__ bool resident() const
    {
        return norm.kind != NORM_NONE;
    }
};

template <class T, work WORK>
struct gemv_block {
    const gemv_params &params;
    ring_cursor ring;
    char *shared;
    expert_choice *choices;

    __device__ int stage_offset() const
    {
        return params.ring_offset + ring.stage * params.stage_bytes;
    }

    __device__ int stage_columns(int unit) const
    {
        int columns = unit_columns(params.weight.codes);
        return min(params.columns - unit * columns, CONSUMER_WARPS * columns);
    }

    __device__ int first_input_row(int item) const
    {
        if constexpr (WORK == work::dense)
            return 0;
        return item / params.item_tiles / (WORK == work::expert_up ? params.routing.chosen_count : 1);
    }

    /* This lane's row of a row-major weight, in the order of a tile. Rows past the end repeat the last. */
    __device__ const char *row_address(int tile, int unit) const
    {
        int g = threadIdx.x % 8;
        int half = threadIdx.x / 8 % 2;
        int width = params.out.width;
        size_t row = params.out.gated ? min(tile * 8 + g, width - 1) + half * width
                                      : min(tile * TILE_ROWS + 2 * g + half, width - 1);
        return params.weight.data + (row * params.columns + unit * unit_columns(CODES_NONE)) * ELEMENT_BYTES;
    }

    __device__ const char *unit_address(int item, int unit) const
    {
        const tile_layout &weight = params.weight;
        unit = min(unit, params.unit_count - 1);
        if constexpr (WORK == work::dense)
            return weight.data + weight.offset(0, item, unit);
        int choice = item / params.item_tiles;
        if constexpr (WORK == work::expert_down) {
            choice = choice * params.routing.chosen_count + unit / weight.unit_count;
            unit %= weight.unit_count;
        }
        return weight.data + weight.offset(choices[choice].expert,
                                           min(item % params.item_tiles, weight.tile_count - 1), unit);
    }

    __device__ void stream_weight()
    {
        int item_stages = ceil_div(params.unit_count, CONSUMER_WARPS);
        int total = ceil_div(params.item_count - static_cast<int>(blockIdx.x), static_cast<int>(gridDim.x)) *
                    item_stages;
        int issued = 0;
        for (int item = blockIdx.x; item < params.item_count; item += gridDim.x) {
            for (int unit = 0; unit < params.unit_count; unit += CONSUMER_WARPS, ring.advance(), issued++) {
                if (issued == max(total - 1 - LEAD_STAGES, 0))
                    let_next_kernel_start();
                const char *piece =
                    params.tiled ? unit_address(item, unit + threadIdx.x % WARP) : row_address(item, unit);
                barrier &full = ring.wait_until_empty();
                uint32_t stage = shared_address(shared + stage_offset());
                if (params.tiled)
                    copy_pieces(params.bulk, stage, params.weight.unit_bytes, piece,
                                min(params.unit_count - unit, CONSUMER_WARPS), params.weight.unit_bytes, full,
                                reuse::once);
                else
                    copy_pieces(params.bulk, stage, PLAIN_ROW_BYTES, piece, TILE_ROWS,
                                stage_columns(unit) * ELEMENT_BYTES, full, reuse::once);
            }
        }
    }

    __device__ void stream_input()
    {
        wait_for_earlier_kernels();
        for (int item = blockIdx.x; item < params.item_count; item += gridDim.x) {
            const T *row = static_cast<const T *>(params.input) +
                           (first_input_row(item) + threadIdx.x % WARP) * params.columns;
            for (int unit = 0; unit < params.unit_count; unit += CONSUMER_WARPS, ring.advance()) {
                barrier &full = ring.wait_until_empty();
                copy_pieces(params.bulk, shared_address(shared + stage_offset() + params.stage_weight_bytes),
                            params.input_row_bytes,
                            reinterpret_cast<const char *>(row + unit * unit_columns(params.weight.codes)),
                            params.item_rows, stage_columns(unit) * ELEMENT_BYTES, full, reuse::normal);
            }
        }
    }

    /* Going down, this comes before the wait: the kernel that went up has waited for the logits already. */
    __device__ void route()
    {
        if constexpr (WORK == work::expert_up)
            wait_for_earlier_kernels();
        int row = threadIdx.x / WARP;
        expert_choice *own = choices + row * params.routing.chosen_count;
        if (row < params.row_count)
            route_row(params.routing, params.logits + row * params.expert_count, params.expert_count, own);
        __syncthreads();
        if (params.loads && blockIdx.x == 0 && threadIdx.x < params.row_count * params.routing.chosen_count)
            atomicAdd(params.loads + choices[threadIdx.x].expert, 1);
    }

    __device__ void prepare_input()
    {
        if (!params.resident()) {
            wait_for_earlier_kernels();
            return;
        }
        row_norm norm(params.norm, params.columns);
        int first = params.input_rows ? params.input_rows[0] : 0;
        wait_for_earlier_kernels();
        for (int i = 0; i < params.row_count; i++) {
            size_t row = i == 0 ? first : params.input_rows ? params.input_rows[i] : i;
            T *normed = reinterpret_cast<T *>(shared + params.resident_offset + i * params.input_row_bytes);
            norm.apply(static_cast<const float *>(params.input) + row * params.columns,
                       [&](int column, float4 value) { store4(normed + column, value); });
        }
        sync_team<CONSUMERS>();
    }

    /* `left` columns remain from the start of these 64. What lies past them may be anything. */
    template <bool WHOLE>
    static __device__ void multiply_columns(uint4 (&weights)[4], uint32_t input, int left,
                                            float (&sums)[2][4])
    {
#pragma unroll
        for (int i = 0; i < 2; i++) {
            uint4 values = load_matrices<false>(input + i * PIECE_COLUMNS * ELEMENT_BYTES);
            uint4 &first = weights[2 * i];
            uint4 &second = weights[2 * i + 1];
            int rest = left - i * PIECE_COLUMNS;
            if (!WHOLE && rest < PIECE_COLUMNS) {
                values.w = second.z = second.w = 0;
                if (rest <= 16)
                    values.z = second.x = second.y = 0;
                if (rest <= 8)
                    values.y = first.z = first.w = 0;
                if (rest <= 0)
                    continue;
            }
            mma<T>(sums[0], first, values.x, values.y);
            mma<T>(sums[1], second, values.z, values.w);
        }
    }

    template <weight_codes CODES, bool TILED, bool WHOLE>
    __device__ void multiply_unit(const char *unit, uint32_t input, int left, float (&sums)[2][4]) const
    {
#pragma unroll
        for (int half = 0; half < unit_columns(CODES) / 64; half++) {
            uint4 weights[4];
            if constexpr (TILED)
                decode_operands<T, CODES>(unit, params.weight.unit_groups, half, weights);
            else
                for (int i = 0; i < 4; i++)
                    weights[i] = load_matrices<false>(shared_address(unit) + i * 16 * ELEMENT_BYTES);
            multiply_columns<WHOLE>(weights, input + half * 64 * ELEMENT_BYTES, left - half * 64, sums);
        }
    }

    /* This warp's share of an item's sums, as two mma results: weight rows down, input rows across. */
    template <weight_codes CODES, bool TILED>
    __device__ void multiply_item(int item, float (&sums)[2][4])
    {
        constexpr int COLUMNS = unit_columns(CODES);
        int lane = threadIdx.x % WARP;
        int warp = threadIdx.x / WARP;
        int lane_input = min(lane % 8, params.item_rows - 1) * params.input_row_bytes + lane / 8 * 16 +
                         warp * COLUMNS * ELEMENT_BYTES;
        int own_unit = TILED ? warp * params.weight.unit_bytes
                             : lane % 16 * PLAIN_ROW_BYTES + (warp * COLUMNS + lane / 16 * 8) * ELEMENT_BYTES;
        int resident = params.resident_offset + first_input_row(item) * params.input_row_bytes;
        for (int unit = 0; unit < params.unit_count; unit += CONSUMER_WARPS, ring.advance()) {
            const char *stage = shared + stage_offset();
            uint32_t input =
                lane_input + shared_address(params.resident()
                                                ? shared + resident + unit * COLUMNS * ELEMENT_BYTES
                                                : stage + params.stage_weight_bytes);
            int left = params.columns - (unit + warp) * COLUMNS;
            barrier &empty = ring.wait_until_full();
            if (left >= COLUMNS)
                multiply_unit<CODES, TILED, true>(stage + own_unit, input, left, sums);
            else if (left > 0)
                multiply_unit<CODES, TILED, false>(stage + own_unit, input, left, sums);
            __syncwarp();
            if (lane == 0)
                empty.arrive();
        }
    }

    __device__ void multiply_any_item(int item, float (&sums)[2][4])
    {
        if (WORK == work::dense && !params.tiled)
            multiply_item<CODES_NONE, false>(item, sums);
        else if (params.weight.codes == CODES_NONE)
            multiply_item<CODES_NONE, true>(item, sums);
        else
            with_codes(params.weight.codes,
                       [&](auto codes) { multiply_item<decltype(codes)::value, true>(item, sums); });
    }

    __device__ float2 biases(int row, int column) const
    {
        if constexpr (WORK == work::dense)
            return params.out.offsets(static_cast<size_t>(row) * params.out.width, column);
        if constexpr (WORK == work::expert_up)
            return params.out.biases(column, choices[row].expert);
        float total = 0;
        int count = params.out.bias ? params.routing.chosen_count : 0;
        for (const expert_choice *choice = choices + row * count; choice < choices + (row + 1) * count;
             choice++)
            total += choice->weight * params.out.biases(column, choice->expert).x;
        return {total, 0};
    }

    __device__ void consume()
    {
        prepare_input();
        const epilogue &out = params.out;
        int warp_floats = params.item_rows * TILE_ROWS;
        int place = threadIdx.x % TILE_ROWS;
        /* Inner rows are padded with zeros to whole units. */
        int row_width = WORK == work::expert_up ? params.item_tiles * params.weight.tile_outputs : out.width;
        for (int item = blockIdx.x, side = 0; item < params.item_count; item += gridDim.x, side ^= 1) {
            int row = WORK == work::dense ? threadIdx.x / TILE_ROWS : item / params.item_tiles;
            int column =
                (WORK == work::dense ? item : item % params.item_tiles) * params.weight.tile_outputs + place;
            bool stores =
                threadIdx.x < warp_floats && place < params.weight.tile_outputs && column < row_width;
            float2 total = stores ? biases(row, column) : float2{};
            float factor = !stores ? 0 : WORK == work::expert_up ? choices[row].weight : out.row_factor(row);
            float sums[2][4] = {};
            multiply_any_item(item, sums);

            float *exchange = reinterpret_cast<float *>(shared) + side * CONSUMER_WARPS * warp_floats;
#pragma unroll
            for (int i = 0; i < 2; i++) {
                int input_row = threadIdx.x % 4 * 2 + i;
                if (input_row < params.item_rows)
                    *reinterpret_cast<float2 *>(exchange + threadIdx.x / WARP * warp_floats +
                                                input_row * TILE_ROWS + threadIdx.x % WARP / 4 * 2) = {
                        sums[0][i] + sums[1][i], sums[0][2 + i] + sums[1][2 + i]};
            }
            sync_team<CONSUMERS>();
            if (!stores)
                continue;
            int at = threadIdx.x + (out.gated ? place : 0);
#pragma unroll
            for (int warp = 0; warp < CONSUMER_WARPS; warp++) {
                total.x += exchange[warp * warp_floats + at];
                total.y += exchange[warp * warp_floats + (at | 1)];
            }
            if (WORK == work::expert_up && params.weighs_input) {
                total = {total.x * factor, total.y * factor};
                factor = 1;
            }
            out.store(static_cast<size_t>(row) * row_width + column,
                      column < out.width ? out.finish(total.x, total.y, factor) : 0);
        }
    }
};

template <class T, work WORK>
static __global__ void __maxnreg__(72) gemv_kernel(const __grid_constant__ gemv_params params)
{
    extern __shared__ __align__(128) char shared[];
    __shared__ ring_barriers barriers;
    __shared__ expert_choice choices[WORK == work::dense ? 1 : GEMV_MAX_ROWS * MAX_CHOSEN_EXPERTS];
    barriers.init((params.resident() ? 1 : 2) * (params.bulk ? 1 : WARP), CONSUMER_WARPS);
    gemv_block<T, WORK> block = {params, {barriers, params.stage_count}, shared, choices};
    if constexpr (WORK != work::dense)
        block.route();
    if (threadIdx.x < CONSUMERS) {
        block.consume();
        return;
    }
    if (threadIdx.x < CONSUMERS + WARP)
        block.stream_weight();
    else if (!params.resident())
        block.stream_input();
    if (!params.bulk)
        asm volatile("cp.async.wait_all;" ::: "memory");
}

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
    };
}

template <work WORK>
static void launch_product(device *dev, gemv_params params, dtype type)
{
    constexpr int STATIC_BYTES = WORK == work::dense ? 512 : 1536;
    int unit_bytes = unit_columns(params.weight.codes) * ELEMENT_BYTES; /* of an input row */
    params.resident_offset = 2 * CONSUMER_WARPS * params.item_rows * TILE_ROWS * sizeof(float);
    params.input_row_bytes =
        (params.resident() ? params.unit_count : CONSUMER_WARPS) * unit_bytes + PADDING_BYTES;
    params.ring_offset = round_up(
        params.resident_offset + (params.resident() ? params.row_count * params.input_row_bytes : 0), 128);
    params.stage_weight_bytes =
        params.tiled ? CONSUMER_WARPS * params.weight.unit_bytes : TILE_ROWS * PLAIN_ROW_BYTES;
    params.stage_bytes = round_up(
        params.stage_weight_bytes + (params.resident() ? 0 : params.item_rows * params.input_row_bytes), 128);
    int budget = static_cast<int>(shared_bytes_for(dev, dev->hopper ? 2 : 1)) - STATIC_BYTES;
    /* As few blocks as finish in the least number of rounds, so that all end together. */
    int rounds = ceil_div(params.item_count, dev->properties.multiProcessorCount);
    int needed = rounds * ceil_div(params.unit_count, CONSUMER_WARPS);
    params.stage_count = std::min({(budget - params.ring_offset) / params.stage_bytes, MAX_STAGES, needed});
    launch_shape shape = {dim3(ceil_div(params.item_count, rounds)), THREADS,
                          static_cast<size_t>(params.ring_offset + params.stage_count * params.stage_bytes)};
    with_element_type(
        type, [&](auto element) { launch(dev, gemv_kernel<decltype(element), WORK>, shape, params); });
}

/* Every block repeats the norm, one row after another, so a kernel of its own soon costs less. */
bool gemv_fuses_norm(const linear_args *args)
{
    constexpr int MAX_ROWS = 2;
    constexpr int MAX_ELEMENTS = 16384;
    return args->row_count <= MAX_ROWS && args->row_count * args->weight->columns <= MAX_ELEMENTS;
}

void launch_gemv(device *dev, const linear_args *args)
{
    launch_product<work::dense>(dev, describe_product(dev, args), args->weight->type);
}

int expert_inner_width(const matrix *down)
{
    return round_up(down->columns, unit_columns(down->quantized.codes));
}

static gemv_params describe_experts(device *dev, const linear_args *args, const experts_args *experts,
                                    const float *logits)
{
    gemv_params params = describe_product(dev, args);
    params.item_rows = 1;
    params.routing = experts->routing;
    params.weighs_input = experts->weighs_input;
    params.logits = logits;
    params.expert_count = experts->router->rows;
    return params;
}

void launch_expert_up_gemv(device *dev, const linear_args *up, const experts_args *experts,
                           const float *logits)
{
    gemv_params params = describe_experts(dev, up, experts, logits);
    params.item_tiles = expert_inner_width(experts->down) / params.weight.tile_outputs;
    params.item_count = params.item_tiles * params.row_count * params.routing.chosen_count;
    params.loads = experts->loads;
    launch_product<work::expert_up>(dev, params, up->weight->type);
}

void launch_expert_down_gemv(device *dev, const linear_args *down, const experts_args *experts,
                             const float *logits)
{
    gemv_params params = describe_experts(dev, down, experts, logits);
    params.columns = expert_inner_width(down->weight) * params.routing.chosen_count;
    params.unit_count *= params.routing.chosen_count;
    params.item_count *= params.row_count;
    launch_product<work::expert_down>(dev, params, down->weight->type);
}
