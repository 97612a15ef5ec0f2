/* Attention for decoding. A block takes up to 16 packed rows of one key head. Its warps take the tiles of
 * keys in turn, each through a ring of its own, and merge their results at the end; the last block of a split
 * item to finish merges the splits. Bound by reading the cache, or for one short sequence by latency.
 *
 * When it also prepares the heads, it fills its rings before the earlier kernels end, without the step's
 * positions, which it puts into the last tiles itself. */
#include "kernels/cuda/flash_slim.cuh"
#include "kernels/cuda/fresh_heads.cuh"
#include "kernels/cuda/head.cuh"
#include "kernels/cuda/splits.cuh"

constexpr int MAX_RING_STAGES = 4;
constexpr int FEW_SEQUENCES = 4;

constexpr int WARPS = 4;

template <int D>
constexpr int RESULT_FLOATS = D + 8; /* in a row of a warp's result */

/* For its ring, and then for its result. */
template <class C, int D>
static __host__ __device__ int warp_room(int stage_count, int rows)
{
    return max(stage_count * cache_tile<C, D>::BYTES,
               static_cast<int>(rows * RESULT_FLOATS<D> * sizeof(float)));
}

/* One warp's walk over its tiles. Each lane holds the cache block of one of the next 32. */
template <class C, int D>
struct tile_stream {
    using tile = cache_tile<C, D>;

    const attention_params &params;
    const attention_item &item;
    int kv_head;
    int cached_end; /* the positions from here on are not in the cache */
    char *ring;
    int fetched = 0;
    int stage = 0;
    int lane_block = 0;

    __device__ int key_of(int index) const
    {
        return item.key_start + (index * WARPS + threadIdx.x / WARP) * KEY_TILE;
    }

    __device__ void look_up_blocks()
    {
        int key = key_of(fetched + threadIdx.x % WARP);
        lane_block = key < item.key_end ? params.block_of(item, key) : 0;
    }

    __device__ void fetch_next()
    {
        int key = key_of(fetched);
        if (key < item.key_end) {
            int block = __shfl_sync(ALL_LANES, lane_block, fetched % WARP);
            tile::template fetch<WARP>(params, shared_address(ring + stage * tile::BYTES),
                                       params.key_row<C>(block, kv_head, key), cached_end - key,
                                       item.cache_policy());
        }
        commit_copies();
        stage = stage + 1 == params.stage_count ? 0 : stage + 1;
        if (++fetched % WARP == 0)
            look_up_blocks();
    }

    __device__ void fill()
    {
        for (int i = 0; i < params.stage_count; i++)
            fetch_next();
    }

    /* Brings a few more tiles as far as the second-level cache. */
    __device__ void prefetch() const
    {
        constexpr int TILES = 4;
        int tile_elements = KEY_TILE * params.args.shape.head_size;
        for (int index = fetched; index < fetched + TILES && key_of(index) < cached_end; index++) {
            const C *keys =
                params.key_row<C>(__shfl_sync(ALL_LANES, lane_block, index), kv_head, key_of(index));
            for (int at = threadIdx.x % WARP * 64; at < tile_elements; at += WARP * 64) {
                prefetch_line(keys + at);
                prefetch_line(keys + params.keys_to_values() + at);
            }
        }
    }

    /* The oldest tile, which the next fetch replaces. */
    __device__ char *wait() const
    {
        if (params.stage_count == 1)
            wait_for_copies<0>();
        else if (params.stage_count == 2)
            wait_for_copies<1>();
        else if (params.stage_count == 3)
            wait_for_copies<2>();
        else
            wait_for_copies<MAX_RING_STAGES - 1>();
        __syncwarp();
        return ring + stage * tile::BYTES;
    }
};

/* Puts the step's keys and values that belong in the tile from `key` there, and into the cache. Lane i has
 * the slot of the sequence's token i. */
template <class C, class T, int D, int RUN>
static __device__ void insert_newest(const attention_params &params, const attention_item &item, int kv_head,
                                     int lane_slot, const fresh_heads<T, D, RUN> &fresh, int key, char *stage)
{
    using tile = cache_tile<C, D>;
    int tokens = fresh.token_count(params, item);
    int chunk = threadIdx.x % WARP;
    int end = RUN == 1 ? 1 : min(key + KEY_TILE, item.key_end) - item.first_position;
    for (int token = RUN == 1 ? 0 : max(key - item.first_position, 0); token < end; token++) {
        int slot = RUN == 1 ? lane_slot : __shfl_sync(ALL_LANES, lane_slot, token);
        C *cached = params.key_row<C>(slot >> params.block_shift, kv_head, slot);
        for (int side = 0; side < 2 && chunk * tile::CHUNK_ELEMENTS < params.args.shape.head_size; side++) {
            uint4 values = cache_chunk<C>(fresh.heads[item.row_count + side * tokens + token], chunk);
            *reinterpret_cast<uint4 *>(stage + side * tile::VALUES_OFFSET +
                                       tile::offset((item.first_position + token) % KEY_TILE, chunk)) =
                values;
            *reinterpret_cast<uint4 *>(cached + side * params.keys_to_values() +
                                       chunk * tile::CHUNK_ELEMENTS) = values;
        }
    }
    __syncwarp();
}

/* Each warp has left its results in its own ring. */
template <class T, int D>
static __device__ void merge_warps(const attention_params &params, const attention_item &item, int kv_head,
                                   const char *rings, int ring_bytes)
{
    constexpr int ROW_FLOATS = RESULT_FLOATS<D>;
    const attention_shape &shape = params.args.shape;
    /* Eight threads take a row. */
    for (int row = threadIdx.x / 8; row < item.row_count; row += WARPS * WARP / 8) {
        auto result = [&](int from) {
            return reinterpret_cast<const float *>(rings + from * ring_bytes) + row * ROW_FLOATS;
        };
        bool has_prefix = item.cascades && item.split_index == 0;
        float weights[WARPS + 1];
        for (int from = 0; from < WARPS; from++)
            weights[from] = result(from)[D];
        weights[WARPS] = has_prefix ? __ldcg(&params.prefix_weight(item, kv_head, row)) : -INFINITY;
        float log_weight = share_out(weights);
        T *output = params.output<T>(item, kv_head, row);
        int index = (item.first_partial + item.split_index) * shape.kv_head_count + kv_head;
        float *partial = params.partials + (index * NARROW_ROWS + row) * partial_row_floats(shape);
        float4 means[D / 32];
#pragma unroll
        for (int i = 0; i < D / 32; i++) {
            int column = (i * 8 + threadIdx.x % 8) * 4;
            means[i] = splat(weights[WARPS]) *
                       (has_prefix && column < shape.head_size ? load4(output + column) : splat(0));
#pragma unroll
            for (int from = 0; from < WARPS; from++)
                means[i] = means[i] +
                           splat(weights[from]) * *reinterpret_cast<const float4 *>(result(from) + column);
        }
        auto write = [&](auto *target) {
#pragma unroll
            for (int i = 0; i < D / 32; i++)
                if (int column = (i * 8 + threadIdx.x % 8) * 4; column < shape.head_size)
                    store4(target + column, means[i]);
        };
        if (item.split_count == 1) {
            write(output);
            continue;
        }
        write(partial);
        partial[shape.head_size] = log_weight;
    }
}

/* It prepares the heads of sequences with up to RUN tokens, unless that is 0. If SLIM, no item has over
 * SLIM_ROWS. */
template <class T, class C, int D, int RUN, bool SLIM>
static __global__ void __launch_bounds__(WARPS *WARP)
    narrow_kernel(const __grid_constant__ attention_params params)
{
    using attention = std::conditional_t<SLIM, slim_attention<T, C, D>, warp_attention<T, C, D>>;
    constexpr bool PREPARES = RUN > 0;
    extern __shared__ __align__(128) char shared[];
    const attention_shape &shape = params.args.shape;
    let_next_kernel_start();
    const attention_item item = params.items[blockIdx.x / shape.kv_head_count];
    int kv_head = blockIdx.x % shape.kv_head_count;
    if (item.row_count == 0) {
        if (blockIdx.x == 0)
            wait_for_earlier_kernels();
        return;
    }
    int ring_bytes = warp_room<C, D>(params.stage_count, attention::ROWS);
    auto &fresh = *reinterpret_cast<fresh_heads<T, D, RUN> *>(shared + WARPS * ring_bytes);
    int cached_end = PREPARES ? min(item.key_end, item.first_position) : item.key_end;
    int slot = PREPARES ? params.slots[item.first_token + min(static_cast<int>(threadIdx.x % WARP),
                                                              fresh.token_count(params, item) - 1)]
                        : NO_INDEX;
    tile_stream<C, D> stream = {params, item, kv_head, cached_end, shared + threadIdx.x / WARP * ring_bytes};
    stream.look_up_blocks();
    attention warp(params, item, kv_head, threadIdx.x < WARP && item.split_index == 0 && !item.cascades);
    if constexpr (!PREPARES)
        wait_for_earlier_kernels();
    stream.fill();
    if constexpr (PREPARES) {
        stream.prefetch();
        prepare_heads<WARPS * WARP>(params, item, kv_head, fresh);
        warp.take_queries(fresh.heads, item.row_count);
    } else {
        warp.load_queries(params, item, kv_head);
    }

    for (int index = 0, key; (key = stream.key_of(index)) < item.key_end; index++) {
        char *stage = stream.wait();
        if (PREPARES && item.first_position < key + KEY_TILE)
            insert_newest<C>(params, item, kv_head, slot, fresh, key, stage);
        warp.attend(shared_address(stage), key);
        __syncwarp();
        stream.fetch_next();
    }
    wait_for_copies<0>();
    warp.leave_results(reinterpret_cast<float(*)[RESULT_FLOATS<D>]>(stream.ring), item.row_count);
    __syncthreads();
    merge_warps<T, D>(params, item, kv_head, shared, ring_bytes);
    if (item.split_count > 1)
        merge_splits<T, D, WARPS * WARP>(params, item, kv_head);
}

static int choose_stage_count(const device *dev, const attention_params &params, size_t stage_bytes,
                              size_t fresh_bytes, bool slim)
{
    int sequence_count = params.args.batch.sequence_count;
    auto fitting = [&](int blocks) {
        return std::min(static_cast<int>((shared_bytes_for(dev, blocks) - fresh_bytes) / stage_bytes),
                        MAX_RING_STAGES);
    };
    /* Where blocks come in waves, more of them with shallow rings hide each other's starts and ends. */
    int blocks_each = sequence_count * params.args.shape.kv_head_count / dev->properties.multiProcessorCount;
    if (slim && blocks_each >= 3 && (fitting(4) > 1 || fresh_bytes == 0))
        return std::clamp(fitting(4), 1, 2);
    if (blocks_each >= 6 && fitting(3) > 1)
        return 2;
    /* Where only one stage fits beside another block, that is left to a few sequences, which gain most from
     * starting early. */
    return fitting(2) > 1 || (dev->hopper && sequence_count <= FEW_SEQUENCES) ? fitting(2) : fitting(1);
}

void launch_narrow_attention(device *dev, attention_params params, bool prepares)
{
    bool has_runs = params.args.batch.token_count > params.args.batch.sequence_count;
    bool slim = !has_runs && params.group <= SLIM_ROWS;
    with_head_types(params.args, [&](auto element, auto cached, auto size) {
        using T = decltype(element);
        using C = decltype(cached);
        constexpr int D = decltype(size)::value;
        constexpr size_t STAGE_BYTES = WARPS * cache_tile<C, D>::BYTES;

        size_t fresh_bytes = !prepares  ? 0
                             : has_runs ? sizeof(fresh_heads<T, D, MAX_INDEPENDENT_RUN>)
                                        : sizeof(fresh_heads<T, D, 1>);
        params.stage_count = choose_stage_count(dev, params, STAGE_BYTES, fresh_bytes, slim);
        launch_shape shape = {dim3(params.item_count * params.args.shape.kv_head_count), WARPS * WARP,
                              WARPS * warp_room<C, D>(params.stage_count, slim ? SLIM_ROWS : NARROW_ROWS) +
                                  fresh_bytes};
        launch(dev,
               slim        ? (prepares ? narrow_kernel<T, C, D, 1, true> : narrow_kernel<T, C, D, 0, true>)
               : !prepares ? narrow_kernel<T, C, D, 0, false>
               : has_runs  ? narrow_kernel<T, C, D, MAX_INDEPENDENT_RUN, false>
                           : narrow_kernel<T, C, D, 1, false>,
               shape, params);
    });
}
