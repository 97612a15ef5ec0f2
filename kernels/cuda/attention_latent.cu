/* Attention over a latent cache, whose keys are also its values. A team of four warps takes 16 packed rows.
 * They share out the scores and add them up through shared memory, all do the softmax, and each sums a
 * quarter of the values. A block has one team for a narrow item and three for a wide one, which share a ring
 * of keys. Bound by reading the cache. */
#include "kernels/cuda/pipeline.cuh"
#include "kernels/cuda/softmax.cuh"
#include "kernels/cuda/splits.cuh"
#include "kernels/cuda/tensor_map.cuh"
#include "kernels/cuda/wgmma.cuh"

constexpr int TEAM_WARPS = 4;
constexpr int TEAM = TEAM_WARPS * WARP;
constexpr int MERGE_THREADS = 512;
constexpr int STAGE_TILES = 2;
constexpr int STAGE_KEYS = STAGE_TILES * KEY_TILE;
constexpr int MAX_RING_TILES = 3 * STAGE_TILES;
constexpr int PANELS = MAX_LATENT_HEAD_SIZE / 64; /* of a tile */
constexpr int PANEL_BYTES = KEY_TILE * PANEL_ROW_BYTES;
constexpr int TILE_BYTES = PANELS * PANEL_BYTES;
constexpr int VALUE_COLUMNS = MAX_LATENT_SIZE / TEAM_WARPS;

struct latent_params {
    CUtensorMap cache_map;
    attention_params attention;
    bool mapped; /* the copy engine brings whole tiles, by cache_map */
};

/* A lone team has registers for half of the queries, so its warps take a tile each, and share less. */
template <int TEAMS>
struct score_shares {
    static constexpr int WARP_TILES = TEAMS == 1 ? 1 : STAGE_TILES;
    static constexpr int PARTS = TEAM_WARPS * WARP_TILES / STAGE_TILES; /* of each panel's columns */
    float4 parts[PARTS][2 * STAGE_TILES][WARP];
};

/* Brings an item's tiles into the ring. Each lane holds the cache block of one of the next 32. */
template <class T, int TEAMS>
struct tile_ring {
    const latent_params &launch;
    const attention_item &item;
    uint32_t shared;
    barrier *landed; /* for each slot */
    const attention_params &params = launch.attention;
    uint32_t lap = 1;         /* the parity at which the oldest tile lands */
    int key = item.key_start; /* of the next tile */
    int slot = 0;             /* which it goes to, and which holds the oldest */
    int lane_block = look_up();

    __device__ int look_up() const
    {
        int own_key = key + threadIdx.x % WARP * KEY_TILE;
        return own_key < item.key_end ? params.block_of(item, own_key) : 0;
    }

    __device__ uint32_t oldest() const
    {
        return shared + slot * TILE_BYTES;
    }

    __device__ bool is_mapped(int first_key) const
    {
        return launch.mapped && first_key + KEY_TILE <= item.key_end;
    }

    /* What lies past the last key, or past a key's end, is zeros. */
    __device__ void copy_by_threads(int block) const
    {
        int row = threadIdx.x % TEAM / 8;
        int first_column = threadIdx.x / TEAM * 64 + threadIdx.x % 8 * 8;
        const T *source = params.key_row<T>(block, 0, key + row) + first_column;
        uint32_t target = oldest() + threadIdx.x / TEAM * PANEL_BYTES + panel_offset(row, threadIdx.x % 8);
        int columns = key + row < item.key_end ? params.args.shape.head_size - first_column : 0;
#pragma unroll
        for (int column = 0; column < MAX_LATENT_HEAD_SIZE; column += TEAMS * 64)
            copy_async(target + column / 64 * PANEL_BYTES, source + column, column < columns);
    }

    __device__ void fetch()
    {
        unsigned index = (key - item.key_start) / KEY_TILE % WARP;
        int block = __shfl_sync(ALL_LANES, lane_block, index);
        if (!is_mapped(key)) {
            copy_by_threads(block);
        } else if (threadIdx.x < WARP) {
            stage_copies copies = {true, landed[slot], TEAMS == 1 ? reuse::once : reuse::normal};
            copies.add_box(oldest(), &launch.cache_map, key & (params.args.shape.block_size - 1), block,
                           TILE_BYTES);
            copies.arrive();
        }
        commit_copies();
        key += KEY_TILE;
        if (index == WARP - 1)
            lane_block = look_up();
        if (++slot == STAGE_TILES * params.stage_count) {
            slot = 0;
            lap ^= 1;
        }
    }

    /* For the oldest stage, which begins at `first_key`. */
    __device__ void wait(int first_key) const
    {
        for (int i = 0; i < STAGE_TILES; i++)
            if (is_mapped(first_key + i * KEY_TILE))
                landed[slot + i].wait(lap);
        if (is_mapped(first_key + STAGE_KEYS - KEY_TILE))
            return;
        if (params.stage_count == 2)
            wait_for_copies<STAGE_TILES>();
        else
            wait_for_copies<2 * STAGE_TILES>();
        __syncthreads();
    }
};

template <class T, int TEAMS>
struct latent_warp {
    using shares_type = score_shares<TEAMS>;
    static constexpr int PARTS = shares_type::PARTS;
    static constexpr int WARP_TILES = shares_type::WARP_TILES;
    static constexpr int PANEL_STEPS = 4 / PARTS;

    running_softmax softmax;
    uint4 queries[PANELS][PANEL_STEPS];
    float sums[VALUE_COLUMNS / 8][4] = {};

    static __device__ int quarter()
    {
        return threadIdx.x % TEAM / WARP;
    }

    __device__ void load_queries(const attention_params &params, const attention_item &item, int row)
    {
        /* Four lanes read two steps of a row, and then share them out. */
        int step = quarter() % PARTS * PANEL_STEPS;
        int first = step / 2 * 32 + threadIdx.x % 4 * 8;
        uint4 chunks[2][PANELS];
#pragma unroll
        for (int i = 0; i < 2 * PANELS; i++) {
            const T *query = params.query<T>(item, 0, min(row + 8 * (i % 2), item.row_count - 1));
            int column = i / 2 * 64 + first;
            chunks[i % 2][i / 2] = column < params.args.shape.head_size
                                       ? __ldcg(reinterpret_cast<const uint4 *>(query + column))
                                       : uint4{};
        }
#pragma unroll
        for (int panel = 0; panel < PANELS; panel++) {
            uint4 upper = transpose_words(chunks[0][panel]);
            uint4 lower = transpose_words(chunks[1][panel]);
#pragma unroll
            for (int i = 0; i < PANEL_STEPS; i++)
                queries[panel][i] = (PANEL_STEPS == 1 ? step : i) % 2
                                        ? uint4{upper.z, lower.z, upper.w, lower.w}
                                        : uint4{upper.x, lower.x, upper.y, lower.y};
        }
    }

    /* Its two runs of products are two tiles, or two steps of one. */
    __device__ void share_scores(uint32_t stage, shares_type &shares) const
    {
        int lane = threadIdx.x % WARP;
        int part = quarter() % PARTS;
        int first_tile = quarter() / PARTS;
        float scores[2][2][4] = {};
#pragma unroll
        for (int i = 0; i < 2 * PANELS; i++) {
            int step = i % 2 % PANEL_STEPS;
            uint4 keys = load_matrices<false>(
                stage + (first_tile + i % 2 % WARP_TILES) * TILE_BYTES + i / 2 * PANEL_BYTES +
                panel_offset(lane / 16 * 8 + lane % 8, (part * PANEL_STEPS + step) * 2 + lane / 8 % 2));
            mma<T>(scores[i % 2][0], queries[i / 2][step], keys.x, keys.y);
            mma<T>(scores[i % 2][1], queries[i / 2][step], keys.z, keys.w);
        }
        auto run = [&](int which, int side) {
            const float(&four)[4] = scores[which][side];
            return float4{four[0], four[1], four[2], four[3]};
        };
#pragma unroll
        for (int i = 0; i < 2 * WARP_TILES; i++)
            shares.parts[part][2 * first_tile + i][lane] =
                WARP_TILES == 1 ? run(0, i) + run(1, i) : run(i / 2, i % 2);
    }

    __device__ void attend(uint32_t stage, int key, shares_type &shares)
    {
        int lane = threadIdx.x % WARP;
        share_scores(stage, shares);
        __syncthreads();
        float scores[2 * STAGE_TILES][4];
#pragma unroll
        for (int i = 0; i < 2 * STAGE_TILES; i++) {
            float4 total = shares.parts[0][i][lane];
#pragma unroll
            for (int part = 1; part < PARTS; part++)
                total = total + shares.parts[part][i][lane];
            memcpy(scores[i], &total, sizeof total);
        }
        float rescale[2];
        softmax.update(scores, key, rescale);
        if (__any_sync(ALL_LANES, rescale[0] != 1 || rescale[1] != 1))
            rescale_rows(sums, rescale);
        uint32_t values_start = stage + quarter() * (VALUE_COLUMNS / 64) * PANEL_BYTES;
#pragma unroll
        for (int tile = 0; tile < STAGE_TILES; tile++) {
            uint4 weights = weights_operand<T>(scores[2 * tile], scores[2 * tile + 1]);
#pragma unroll
            for (int i = 0; i < VALUE_COLUMNS / 16; i++) {
                uint4 values = load_matrices<true>(values_start + tile * TILE_BYTES + i / 4 * PANEL_BYTES +
                                                   panel_offset(lane % 16, i % 4 * 2 + lane / 16));
                mma<T>(sums[2 * i], weights, values.x, values.y);
                mma<T>(sums[2 * i + 1], weights, values.z, values.w);
            }
        }
    }

    /* To the output, or for a split, to `partials`. */
    __device__ void write(const attention_params &params, const attention_item &item, int first_row,
                          float *partials) const
    {
        const attention_shape &shape = params.args.shape;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int row = first_row + 8 * half;
            float normaliser = softmax.normaliser(half);
            if (row >= item.row_count)
                continue;
            T *output = params.output<T>(item, 0, row);
            float *partial = partials + row * partial_row_floats(shape);
            if (item.split_count > 1 && quarter() == 0 && threadIdx.x % 4 == 0)
                partial[shape.latent_size] = softmax.log_weight(half, normaliser);
            auto write_pairs = [&](auto *target) {
#pragma unroll
                for (int i = 0; i < VALUE_COLUMNS / 8; i++)
                    if (int column = quarter() * VALUE_COLUMNS + i * 8 + threadIdx.x % 4 * 2;
                        column < shape.latent_size)
                        store2(target + column,
                               {sums[i][2 * half] * normaliser, sums[i][2 * half + 1] * normaliser});
            };
            if (item.split_count > 1)
                write_pairs(partial);
            else
                write_pairs(output);
        }
    }
};

template <class T, int TEAMS>
static __global__ void __launch_bounds__(TEAMS *TEAM)
    latent_kernel(const __grid_constant__ latent_params launch)
{
    static_assert(MAX_LATENT_HEAD_SIZE / 64 % TEAMS == 0);
    extern __shared__ __align__(SWIZZLE_BYTES) char shared[];
    __shared__ barrier landed[MAX_RING_TILES];
    const attention_params &params = launch.attention;
    const attention_item item = params.items[blockIdx.x];
    let_next_kernel_start();
    if (item.row_count == 0) {
        if (blockIdx.x == 0)
            wait_for_earlier_kernels();
        return;
    }
    if (threadIdx.x < MAX_RING_TILES)
        landed[threadIdx.x].init(1);
    publish_barriers();
    __syncthreads();
    tile_ring<T, TEAMS> ring = {launch, item, shared_address(shared), landed};
    int row = threadIdx.x / TEAM * 16 + threadIdx.x % WARP / 4;
    latent_warp<T, TEAMS> warp = {running_softmax(params, item, 0, row, false)};
    int ring_tiles = STAGE_TILES * params.stage_count;
    bool starts_with_old_keys =
        params.args.batch.independent && item.key_start + ring_tiles * KEY_TILE <= item.first_position;
    if (!starts_with_old_keys)
        wait_for_earlier_kernels();
    for (int i = 0; i < ring_tiles; i++)
        ring.fetch();
    wait_for_earlier_kernels();
    warp.load_queries(params, item, row);
    auto &shares =
        reinterpret_cast<score_shares<TEAMS> *>(shared + ring_tiles * TILE_BYTES)[threadIdx.x / TEAM];
    for (int key = item.key_start; key < item.key_end; key += STAGE_KEYS) {
        ring.wait(key);
        warp.attend(ring.oldest(), key, shares);
        __syncthreads();
        for (int i = 0; i < STAGE_TILES; i++)
            ring.fetch();
    }
    wait_for_copies<0>();
    __syncthreads();
    warp.write(params, item, row, reinterpret_cast<float *>(shared));
    if (TEAMS > 1 || item.split_count == 1)
        return;
    /* By way of the ring, a split's result leaves in whole lines. */
    __syncthreads();
    int row_runs = partial_row_floats(params.args.shape) / 4;
    float4 *partials = reinterpret_cast<float4 *>(params.partials) +
                       (item.first_partial + item.split_index) * NARROW_ROWS * row_runs;
#pragma unroll 4
    for (int i = threadIdx.x; i < item.row_count * row_runs; i += TEAM)
        partials[i] = reinterpret_cast<const float4 *>(shared)[i];
}

/* A latent result is too large for one block to merge, so each split of a sequence merges a share of it. */
template <class T>
static __global__ void __launch_bounds__(MERGE_THREADS, 2)
    merge_kernel(const __grid_constant__ attention_params params)
{
    const attention_item item = params.items[blockIdx.x];
    bool is_split = item.row_count > 0 && item.split_count > 1;
    let_next_kernel_start();
    if (is_split || blockIdx.x == 0)
        wait_for_earlier_kernels();
    if (!is_split)
        return;
    int row_runs = params.args.shape.latent_size / 4;
    int share = ceil_div(item.row_count * row_runs, item.split_count);
    int end = min((item.split_index + 1) * share, item.row_count * row_runs);
    for (int i = item.split_index * share + threadIdx.x; i < end; i += MERGE_THREADS)
        merge_columns<T, 4>(params, item, 0, i / row_runs, i % row_runs * 4);
}

/* A box is a tile. Panels past a key's end are filled with zeros. */
static CUtensorMap map_cache(device *dev, const attention_args &args)
{
    constexpr int WORDS = PANEL_ROW_BYTES / MAP_WORD_BYTES;
    cuuint64_t row_bytes = args.shape.head_size * dtype_bytes(args.shape.cache_type);
    return map_memory<4>(
        dev, args.cache,
        {{WORDS, static_cast<cuuint64_t>(args.shape.block_size), INT32_MAX, row_bytes / PANEL_ROW_BYTES},
         {row_bytes, args.block_stride_bytes, PANEL_ROW_BYTES},
         {WORDS, KEY_TILE, 1, PANELS},
         true});
}

template <int TEAMS>
static void launch_items(device *dev, attention_params params)
{
    constexpr size_t STAGE_BYTES = STAGE_TILES * TILE_BYTES;
    constexpr size_t SHARES_BYTES = TEAMS * sizeof(score_shares<TEAMS>);
    params.stage_count = SWIZZLE_BYTES + MAX_RING_TILES * TILE_BYTES + SHARES_BYTES <=
                                 shared_bytes_for(dev, TEAMS == 1 ? 2 : 1)
                             ? 3
                             : 2;
    launch_shape shape = {dim3(params.item_count), TEAMS * TEAM,
                          params.stage_count * STAGE_BYTES + SHARES_BYTES};
    latent_params all = {.attention = params, .mapped = dev->hopper && params.args.shape.head_size % 64 == 0};
    if (all.mapped)
        all.cache_map = map_cache(dev, params.args);
    with_element_type(params.args.qkv.type, [&](auto element) {
        launch(dev, latent_kernel<decltype(element), TEAMS>, shape, all);
    });
}

void launch_latent_attention(device *dev, const attention_args &args)
{
    attention_params params = describe_attention(dev, args);
    attention_params wide = params;
    if (switch_to_wide_items(dev, wide))
        launch_items<LATENT_WIDE_ROWS / 16>(dev, wide);
    if (!has_narrow_items(dev, params))
        return;
    launch_items<1>(dev, params);
    with_element_type(args.qkv.type, [&](auto element) {
        launch(dev, merge_kernel<decltype(element)>, {dim3(params.item_count), MERGE_THREADS}, params);
    });
}
