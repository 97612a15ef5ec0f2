/* The gated delta recurrence of prompts, on tensor cores. The batch is cut into tiles of CHUNK_ROWS rows, and
 * a chunk ends with its tile, with its sequence, or at a row whose state is saved. Let S be the state before
 * a chunk, g(i) the decay up to row i, and d(i, j) the decay after row j up to row i. Then
 *
 *     the changes   u(i) = strength(i) (v(i) - g(i) S k(i) - sum over j < i of d(i, j) (k(i) . k(j)) u(j))
 *     the results   o(i) = g(i) S q(i) + sum over j <= i of d(i, j) (q(i) . k(j)) u(j)
 *     the next S         = g(last) S + sum over j of d(last, j) u(j) k(j)'
 *
 * The first is a triangular system that does not depend on S, so mix_kernel solves it for all chunks at once.
 * scan_kernel is left with products alone, chunk after chunk, and is bound by the rate of one warp's. */
#include "kernels/cuda/delta.cuh"

constexpr int THREADS = 128;
constexpr int WARPS = THREADS / WARP;

static __device__ two_parts<uint32_t> split_pair(float first, float second)
{
    uint32_t high = pack<bf16>(first, second);
    float2 kept = unpack<bf16>(high);
    return {high, pack<bf16>(first - kept.x, second - kept.y)};
}

/* ---- Mixing: a block takes one key head of one tile, and lane j takes column j. ---- */

constexpr int WARP_ROWS = CHUNK_ROWS / WARPS;

struct tile_products {
    float4 vectors[2][CHUNK_ROWS][MAX_DELTA_HEAD_SIZE / 4 + 1]; /* queries, then keys */
    float with_keys[2][CHUNK_ROWS][CHUNK_ROWS];                 /* 0 outside a chunk's lower triangle */
};

struct tile_lane {
    int first_row;         /* of the tile */
    uint32_t chunked_rows; /* a bit for each row of the tile */
    int chunk_first;       /* of the chunk of this lane's row, counted in the tile */
    int chunk_last;

    __device__ explicit tile_lane(const delta_params &params) : first_row(blockIdx.x * CHUNK_ROWS)
    {
        const delta_args &args = params.args;
        int row = min(first_row + column(), args.token_count - 1);
        int sequence = params.sequence_of(row);
        bool is_chunked = first_row + column() < args.token_count && params.is_chunked(sequence);
        uint32_t ends = __ballot_sync(ALL_LANES, column() == CHUNK_ROWS - 1 ||
                                                     row + 1 == args.query_starts[sequence + 1] ||
                                                     args.saved_states[row] != NO_INDEX);
        chunked_rows = __ballot_sync(ALL_LANES, is_chunked);
        chunk_first = WARP - __clz(ends & ((1u << column()) - 1));
        chunk_last = column() + __ffs(ends >> column()) - 1;
    }

    static __device__ int column()
    {
        return threadIdx.x % WARP;
    }

    __device__ bool is_chunked(int row) const
    {
        return chunked_rows >> row & 1;
    }

    __device__ bool reaches(int row) const
    {
        return column() <= row && row <= chunk_last;
    }
};

/* Each query and key is left where it was, as all its high parts and then all its low parts. */
static __device__ void take_vectors(const delta_params &params, const tile_lane &lane, tile_products &tile)
{
    int key_size = params.args.shape.key_size;
    int warp_row = threadIdx.x / WARP * WARP_ROWS;
    auto exists = [&](int i) {
        return lane.is_chunked(warp_row + i / 2) && lane.column() * 4 < key_size;
    };
    auto vector = [&](int i) {
        return params.query_of(lane.first_row + warp_row + i / 2, blockIdx.y) + i % 2 * params.key_width();
    };
    float4 loaded[2 * WARP_ROWS];
#pragma unroll
    for (int i = 0; i < 2 * WARP_ROWS; i++)
        loaded[i] = exists(i) ? load4(vector(i) + lane.column() * 4) : splat(0);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 2 * WARP_ROWS; i++) {
        tile.vectors[i % 2][warp_row + i / 2][lane.column()] = loaded[i];
        two_parts<uint32_t> front = split_pair(loaded[i].x, loaded[i].y);
        two_parts<uint32_t> back = split_pair(loaded[i].z, loaded[i].w);
        if (exists(i)) {
            uint2 *parts = reinterpret_cast<uint2 *>(vector(i)) + lane.column();
            parts[0] = {front.high, back.high};
            parts[key_size / 4] = {front.low, back.low};
        }
    }
}

/* In float32: where the state decays fast, a result is its row's own product alone, however small. */
static __device__ void multiply_vectors(const delta_params &params, const tile_lane &lane,
                                        tile_products &tile)
{
    int warp_row = threadIdx.x / WARP * WARP_ROWS;
    float sums[2 * WARP_ROWS] = {};
    for (int run = 0; run < params.args.shape.key_size / 4; run++) {
        float4 key = tile.vectors[1][lane.column()][run];
#pragma unroll
        for (int i = 0; i < 2 * WARP_ROWS; i++)
            sums[i] += sum_of(tile.vectors[i % 2][warp_row + i / 2][run] * key);
    }
#pragma unroll
    for (int i = 0; i < 2 * WARP_ROWS; i++)
        tile.with_keys[i % 2][warp_row + i / 2][lane.column()] = lane.reaches(warp_row + i / 2) ? sums[i] : 0;
}

/* The decays are left out of the substitution, since d(i, m) d(m, j) = d(i, j). A row's rates become g(j) and
 * d(last, j). What lies outside a chunk is selected away, since it may be another request's NaN. */
static __device__ void mix_head(const delta_params &params, const tile_lane &lane, const tile_products &tile,
                                int head)
{
    int column = lane.column();
    float2 *own_rates = params.rates + params.head_index(lane.first_row + column, head);
    float2 rates = lane.is_chunked(column) ? __ldcg(own_rates) : float2{};
    float before = 1;
    float after = 1;
    float solved[CHUNK_ROWS];
#pragma unroll
    for (int row = 0; row < CHUNK_ROWS; row++) {
        float decay = __shfl_sync(ALL_LANES, rates.x, row);
        float strength = __shfl_sync(ALL_LANES, rates.y, row);
        before *= lane.chunk_first <= row && row <= column ? decay : 1;
        after *= column < row && row <= lane.chunk_last ? decay : 1;
        float rest = row == column;
#pragma unroll
        for (int earlier = 0; earlier < row; earlier++)
            rest -= tile.with_keys[1][row][earlier] * solved[earlier];
        solved[row] = lane.reaches(row) ? strength * rest : 0;
        float reach = lane.reaches(row) ? after : 0;
        two_parts<uint32_t> weights = split_pair(reach * solved[row], reach * tile.with_keys[0][row][column]);
        auto put = [&](row_mixing &part, uint32_t pair) {
            part.changes[column] = __ushort_as_bfloat16(pair & 0xFFFF);
            part.results[column] = __ushort_as_bfloat16(pair >> 16);
        };
        if (lane.is_chunked(row)) {
            two_parts<row_mixing> &mixing = params.mixing[params.head_index(lane.first_row + row, head)];
            put(mixing.high, weights.high);
            put(mixing.low, weights.low);
        }
    }
    if (lane.is_chunked(column))
        *own_rates = {before, after};
}

static __global__ void __launch_bounds__(THREADS) mix_kernel(const __grid_constant__ delta_params params)
{
    __shared__ tile_products tile;
    tile_lane lane(params);
    let_next_kernel_start();
    wait_for_earlier_kernels();
    if (!lane.chunked_rows)
        return;
    take_vectors(params, lane, tile);
    __syncthreads();
    multiply_vectors(params, lane, tile);
    __syncthreads();
    for (int head = threadIdx.x / WARP; head < params.heads_per_key(); head += WARPS)
        mix_head(params, lane, tile, blockIdx.y * params.heads_per_key() + head);
}

/* ---- Scanning: a warp keeps 16 columns of a head's state as the rows of its sums, so that each product's
 * sums are the next one's left factor and warps exchange nothing. A block shares the right factors. ---- */

constexpr int WARP_COLUMNS = 16;
constexpr int KEY_GROUPS = MAX_DELTA_HEAD_SIZE / 8;
constexpr int ROW_GROUPS = CHUNK_ROWS / 8;
constexpr int STAGES = 2;

struct row_factors {
    bf16 query[MAX_DELTA_HEAD_SIZE];
    bf16 key[MAX_DELTA_HEAD_SIZE];
    row_mixing mixing;
};

struct staged_row : two_parts<row_factors> {
    uint4 padding; /* puts eight rows in different banks */
};

/* Zeros in the rows of the tile that are not the chunk's. */
struct staged_chunk {
    staged_row rows[CHUNK_ROWS];
};

struct chunk_rows {
    int first;
    int end;

    /* The one that begins at `first`. It is empty at the end of the sequence. */
    __device__ chunk_rows(const delta_args &args, int first, int sequence_end)
        : first(first), end(min(tile() + CHUNK_ROWS, sequence_end))
    {
        int row = tile() + threadIdx.x % WARP;
        uint32_t saved = __ballot_sync(ALL_LANES, holds(row) && args.saved_states[row] != NO_INDEX);
        if (saved)
            end = tile() + __ffs(saved);
    }

    __device__ int tile() const
    {
        return first / CHUNK_ROWS * CHUNK_ROWS;
    }

    __device__ bool holds(int row) const
    {
        return first <= row && row < end;
    }
};

static __device__ void stage_chunk(const delta_params &params, chunk_rows chunk, staged_chunk &stage)
{
    constexpr int ROW_THREADS = THREADS / CHUNK_ROWS;
    static_assert(ROW_THREADS * 8 == CHUNK_ROWS);
    int key_size = params.args.shape.key_size;
    int row = chunk.tile() + threadIdx.x / ROW_THREADS;
    bool exists = chunk.holds(row);
    row = exists ? row : 0;
    int first = threadIdx.x % ROW_THREADS * 8;
    auto copy_part = [&](row_factors &to, int vector_offset, const row_mixing &mixing) {
        const float *query = params.query_of(row, blockIdx.y / params.heads_per_key());
        auto copy_vector = [&](bf16 *vector, const float *from) {
#pragma unroll
            for (int run = 0; run < MAX_DELTA_HEAD_SIZE; run += CHUNK_ROWS)
                copy_async(shared_address(vector + run + first),
                           reinterpret_cast<const bf16 *>(from) + vector_offset + run + first,
                           exists && run + first < key_size);
        };
        copy_vector(to.query, query);
        copy_vector(to.key, query + params.key_width());
        copy_async(shared_address(to.mixing.changes + first), mixing.changes + first, exists);
        copy_async(shared_address(to.mixing.results + first), mixing.results + first, exists);
    };
    staged_row &to = stage.rows[threadIdx.x / ROW_THREADS];
    const two_parts<row_mixing> &mixing = params.mixing[params.head_index(row, blockIdx.y)];
    copy_part(to.high, 0, mixing.high);
    copy_part(to.low, key_size, mixing.low);
    commit_copies();
}

/* sums += left times right, where `right` is the high part of a member of the first staged row. The shared
 * dimension runs along that member, or if DOWN_ROWS, down the rows. */
template <bool DOWN_ROWS, int GROUPS, int LEFT_GROUPS>
static __device__ void add_product(float (&sums)[GROUPS][4], const float (&left)[LEFT_GROUPS][4],
                                   const bf16 *right)
{
    constexpr int SHARED_STRIDE = DOWN_ROWS ? sizeof(staged_row) : sizeof(bf16);
    constexpr int GROUP_STRIDE = DOWN_ROWS ? sizeof(bf16) : sizeof(staged_row);
    int lane = threadIdx.x % WARP;
    uint32_t address = shared_address(right) + lane % 8 * sizeof(staged_row) + (lane & 8) * SHARED_STRIDE +
                       lane / 16 * sizeof(row_factors);
#pragma unroll
    for (int group = 0; group < LEFT_GROUPS; group += 2) {
        two_parts<uint32_t> pairs[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            pairs[i] = split_pair(left[group + i / 2][i % 2 * 2], left[group + i / 2][i % 2 * 2 + 1]);
        uint4 high = {pairs[0].high, pairs[1].high, pairs[2].high, pairs[3].high};
        uint4 low = {pairs[0].low, pairs[1].low, pairs[2].low, pairs[3].low};
#pragma unroll
        for (int i = 0; i < GROUPS; i++) {
            uint4 factor = load_matrices<DOWN_ROWS>(address + 8 * (group * SHARED_STRIDE + i * GROUP_STRIDE));
            mma<bf16>(sums[i], low, factor.x, factor.y);
            mma<bf16>(sums[i], high, factor.z, factor.w);
            mma<bf16>(sums[i], high, factor.x, factor.y);
        }
    }
}

struct scan_lane {
    const delta_params &params;
    float state[KEY_GROUPS][4] = {};

    /* Calls visit(group, index, column, place) for each of the lane's sums. The place is a key or a row. */
    template <int GROUPS, class Visit>
    __device__ void for_each_sum(Visit visit) const
    {
        int column = (blockIdx.z * WARPS + threadIdx.x / WARP) * WARP_COLUMNS + threadIdx.x % WARP / 4;
#pragma unroll
        for (int i = 0; i < GROUPS * 4; i++)
            visit(i / 4, i % 4, column + (i & 2) * 4, i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2);
    }

    template <class Visit>
    __device__ void for_each_stored(int stored, Visit visit)
    {
        const delta_shape &shape = params.args.shape;
        float *start = params.state_part(stored, blockIdx.y);
        for_each_sum<KEY_GROUPS>([&](int group, int i, int column, int key) {
            if (column < shape.value_size && key < shape.key_size)
                visit(start + column * shape.key_size + key, state[group][i]);
        });
    }

    __device__ void advance(chunk_rows chunk, const row_factors &factors)
    {
        auto exists = [&](int column, int place) {
            return column < params.args.shape.value_size && chunk.holds(chunk.tile() + place);
        };
        auto value = [&](int column, int place) {
            return params.values_of(chunk.tile() + place, blockIdx.y) + column;
        };
        auto decays_of = [&](int row) {
            return chunk.holds(row) ? __ldcg(params.rates + params.head_index(row, blockIdx.y)) : float2{};
        };
        float values[ROW_GROUPS][4];
        float2 decays[ROW_GROUPS][2];
        for_each_sum<ROW_GROUPS>([&](int group, int i, int column, int place) {
            values[group][i] = exists(column, place) ? __ldcg(value(column, place)) : 0;
            if (i < 2)
                decays[group][i] = decays_of(chunk.tile() + place);
        });
        float whole_decay = decays_of(chunk.end - 1).x;

        float errors[ROW_GROUPS][4] = {};
        float results[ROW_GROUPS][4] = {};
        add_product<false>(errors, state, factors.key);
        add_product<false>(results, state, factors.query);
        for_each_sum<ROW_GROUPS>([&](int group, int i, int, int) {
            errors[group][i] = values[group][i] - decays[group][i % 2].x * errors[group][i];
            results[group][i] *= decays[group][i % 2].x;
        });
        float changes[ROW_GROUPS][4] = {};
        add_product<false>(changes, errors, factors.mixing.changes);
        add_product<false>(results, changes, factors.mixing.results);
        for_each_sum<ROW_GROUPS>([&](int group, int i, int column, int place) {
            if (exists(column, place))
                *value(column, place) = results[group][i];
            changes[group][i] *= decays[group][i % 2].y;
        });
        for_each_sum<KEY_GROUPS>([&](int group, int i, int, int) { state[group][i] *= whole_decay; });
        add_product<true>(state, changes, factors.key);
    }
};

/* A block takes WARPS * WARP_COLUMNS of one value head of one sequence. */
static __global__ void __launch_bounds__(THREADS) scan_kernel(const __grid_constant__ delta_params params)
{
    extern __shared__ staged_chunk stages[];
    const delta_args &args = params.args;
    let_next_kernel_start();
    wait_for_earlier_kernels();
    if (!params.is_chunked(blockIdx.x))
        return;
    int end_row = args.query_starts[blockIdx.x + 1];
    chunk_rows next(args, args.query_starts[blockIdx.x], end_row);
    stage_chunk(params, next, stages[0]);
    scan_lane lane = {params};
    if (int state = args.initial_states[blockIdx.x]; state != NO_INDEX)
        lane.for_each_stored(state, [](const float *stored, float &held) { held = __ldcg(stored); });
    for (int stage = 0; next.first < end_row; stage ^= 1) {
        chunk_rows chunk = next;
        next = chunk_rows(args, chunk.end, end_row);
        int saved = args.saved_states[chunk.end - 1];
        wait_for_copies<0>();
        __syncthreads();
        if (next.first < end_row)
            stage_chunk(params, next, stages[stage ^ 1]);
        lane.advance(chunk, stages[stage].rows[0].high);
        if (saved != NO_INDEX)
            lane.for_each_stored(saved, [](float *stored, float held) { *stored = held; });
    }
}

void run_delta_chunks(device *dev, const delta_params &params)
{
    const delta_args &args = params.args;
    const delta_shape &shape = args.shape;
    if (args.token_count - (args.sequence_count - 1) < params.fewest_chunked_rows)
        return;
    launch(dev, mix_kernel, {dim3(ceil_div(args.token_count, CHUNK_ROWS), shape.key_head_count), THREADS},
           params);
    launch(
        dev, scan_kernel,
        {dim3(args.sequence_count, shape.value_head_count, ceil_div(shape.value_size, WARPS * WARP_COLUMNS)),
         THREADS, STAGES * sizeof(staged_chunk)},
        params);
}
