/* Attention for prompts on Hopper. Blocks take items of 128 packed rows in turn. One warpgroup streams an
 * item's queries, keys and values through a ring, 128 rows to a stage; two multiply, 64 rows each. A
 * warpgroup does the softmax of one stage while its product with the values before runs, and the two take
 * turns at the tensor cores, which bound the kernel. The streaming warpgroup widens an FP8 cache in the ring.
 */
#include "kernels/cuda/pipeline.cuh"
#include "kernels/cuda/query_turn.cuh"
#include "kernels/cuda/softmax.cuh"
#include "kernels/cuda/tensor_map.cuh"
#include "kernels/cuda/tiles.cuh"
#include "kernels/cuda/wgmma.cuh"

constexpr int CONSUMERS = 2 * WARPGROUP;
constexpr int THREADS = CONSUMERS + WARPGROUP;
constexpr int STAGE_ROWS = WIDE_ROWS;
constexpr int STAGE_TILES = STAGE_ROWS / KEY_TILE;
constexpr int PANEL_BYTES = STAGE_ROWS * PANEL_ROW_BYTES;
constexpr int STAGES = 6;
/* FP8 codes are widened so many stages after they were asked for. The consumers need up to two stages that
 * follow the one that they release. */
constexpr int WIDENING_LAG = 2;
static_assert(WIDENING_LAG + 2 < STAGES);

struct hopper_params {
    CUtensorMap cache_map; /* [block][row][element], unless the cache is FP8 */
    attention_params attention;
};

/* A load waits behind all the copies that were asked for before it, so what an item needs from memory is
 * either read beforehand into this, or comes through the ring. */
struct block_notes {
    static constexpr int ITEMS = 128;
    attention_item items[ITEMS]; /* the block's first */
    alignas(float2) float norm_weight[128];
};

template <class T, class C, int D>
struct hopper_block {
    static constexpr bool WIDENS = std::is_same_v<C, fp8>;
    static constexpr int CHUNKS = D / 8;
    static constexpr int STAGE_BYTES = CHUNKS / 8 * PANEL_BYTES;
    static constexpr int PASS_ROWS = WARPGROUP / CHUNKS;
    static constexpr int WARP_TILES = STAGE_TILES / (WARPGROUP / WARP);

    const attention_params &params;
    const CUtensorMap &cache_map;
    ring_cursor ring;
    uint32_t shared;
    block_notes &notes;
    uint32_t coded = 0; /* bit i: the producer's stage of i + 1 steps ago holds codes */

    static __device__ uint32_t offset(int row, int chunk)
    {
        return chunk / 8 * PANEL_BYTES + panel_offset(row, chunk % 8);
    }

    __device__ uint32_t stage() const
    {
        return shared + ring.stage * STAGE_BYTES;
    }

    /* Items get shorter, so every other round goes through the blocks backwards. */
    static __device__ int work_index(int round)
    {
        return round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    }

    __device__ attention_item read_item(int round) const
    {
        int index = work_index(round) / params.args.shape.kv_head_count;
        return index < params.item_count ? params.items[index] : attention_item{};
    }

    __device__ void take_notes()
    {
        const norm_weights &norm = params.args.query_norm;
        if (threadIdx.x < block_notes::ITEMS)
            notes.items[threadIdx.x] = read_item(threadIdx.x);
        if (params.wide_turns_queries && norm.kind != NORM_NONE && threadIdx.x < D)
            notes.norm_weight[threadIdx.x] = norm.weight[threadIdx.x];
    }

    template <class Body>
    __device__ void for_each_item(Body body) const
    {
        for (int round = 0;; round++) {
            attention_item item;
            if (round < block_notes::ITEMS)
                item = notes.items[round];
            else
                item = read_item(round);
            for (int32_t *field : {&item.row_count, &item.key_start, &item.key_end, &item.cascades})
                *field =
                    __shfl_sync(ALL_LANES, *field, 0); /* which shows that branches on them are uniform */
            if (item.row_count == 0)
                return;
            body(item, work_index(round) % params.args.shape.kv_head_count);
        }
    }

    /* The queries over a shared prefix are those of narrow items. */
    __device__ bool turns(const attention_item &item) const
    {
        return params.wide_turns_queries && !item.cascades;
    }

    /* Calls body(tile, row, chunk, place) for each chunk of 16 codes that the thread brings. The chunk lands
     * at `place`, which is one of the two that it will fill, chosen to spare the banks. */
    template <class Body>
    static __device__ void for_each_code_chunk(Body body)
    {
        constexpr int LANES = D / 16;
        int chunk = threadIdx.x % LANES;
        int first = threadIdx.x % WARPGROUP / WARP * WARP_TILES * KEY_TILE;
#pragma unroll
        for (int i = 0; i < WARP_TILES * KEY_TILE; i += WARP / LANES) {
            int row = i % KEY_TILE + threadIdx.x % WARP / LANES;
            body(i / KEY_TILE, row, chunk,
                 offset(first + i / KEY_TILE * KEY_TILE + row, 2 * chunk + chunk / 4));
        }
    }

    __device__ void widen(int index) const
    {
        char *codes = static_cast<char *>(__cvta_shared_to_generic(shared + index * STAGE_BYTES));
        for_each_code_chunk([&](int, int, int chunk, uint32_t place) {
            uint4 words = *reinterpret_cast<uint4 *>(codes + place);
            for (int side = 0; side < 2; side++) {
                auto pair = [&](uint32_t word) {
                    return widen_fp8<T>(word, side ^ chunk / 4, pack<T>(FP8_REBIAS<T>, FP8_REBIAS<T>));
                };
                *reinterpret_cast<uint4 *>(codes + (place ^ side * 16)) = {pair(words.x), pair(words.y),
                                                                           pair(words.z), pair(words.w)};
            }
        });
        publish_operands();
        ring.barriers.full[index].arrive();
    }

    /* The producer goes on from a stage whose copies it has started. */
    __device__ void leave_stage(bool holds_codes)
    {
        if constexpr (WIDENS) {
            commit_copies();
            if (coded >> (WIDENING_LAG - 1) & 1) {
                wait_for_copies<WIDENING_LAG>();
                widen(ring.stage - WIDENING_LAG + (ring.stage < WIDENING_LAG ? STAGES : 0));
            }
            coded = coded << 1 | holds_codes;
        }
        ring.advance();
    }

    __device__ void stream_queries(const attention_item &item, int kv_head)
    {
        const attention_shape &shape = params.args.shape;
        int chunk = threadIdx.x % CHUNKS;
        int first_row = threadIdx.x % WARPGROUP / CHUNKS;
        int first_token = params.token_of(item, 0);
        int other_heads = shape.head_count + 2 * shape.kv_head_count - params.group; /* between two tokens' */
        const T *first = params.query<T>(item, kv_head, 0) + chunk * 8;
        barrier &full = ring.wait_until_empty();
        uint32_t target = stage() + offset(first_row, chunk);
#pragma unroll 8
        for (int pass = 0; pass < STAGE_ROWS; pass += PASS_ROWS) {
            int row = min(first_row + pass, item.row_count - 1);
            unsigned heads = row + (params.token_of(item, row) - first_token) * other_heads;
            copy_async(target + pass * PANEL_ROW_BYTES, first + heads * shape.head_size,
                       chunk * 8 < shape.head_size);
        }
        full.arrive_after_copies();
        leave_stage(false);
        if (!turns(item))
            return;
        barrier &angles_full = ring.wait_until_empty();
        copy_angles<D, WARPGROUP>(params, item, stage());
        angles_full.arrive_after_copies();
        leave_stage(false);
    }

    /* Each warp brings WARP_TILES of a stage, and so many lanes look them up. */
    static __device__ int tile_key(int key, int tile)
    {
        return key + (threadIdx.x % WARPGROUP / WARP * WARP_TILES + tile) * KEY_TILE;
    }

    __device__ int look_up(const attention_item &item, int key) const
    {
        key = tile_key(key, threadIdx.x % WARP_TILES);
        return key >= item.first_cached && key < item.key_end ? params.block_of(item, key) : NO_INDEX;
    }

    __device__ void stream_codes(const attention_item &item, int kv_head, int key, int lane_block,
                                 bool values)
    {
        int head_size = params.args.shape.head_size;
        ring.wait_until_empty();
        const fp8 *tiles[WARP_TILES];
        int row_counts[WARP_TILES];
#pragma unroll
        for (int i = 0; i < WARP_TILES; i++) {
            int block = __shfl_sync(ALL_LANES, lane_block, i);
            tiles[i] = params.key_row<fp8>(max(block, 0), kv_head, tile_key(key, i)) +
                       values * params.keys_to_values();
            row_counts[i] = block == NO_INDEX ? 0 : item.key_end - tile_key(key, i);
        }
        for_each_code_chunk([&](int tile, int row, int chunk, uint32_t place) {
            copy_async(stage() + place, tiles[tile] + row * head_size + chunk * 16,
                       row < row_counts[tile] && chunk * 16 < head_size);
        });
        leave_stage(true);
    }

    /* The copy engine takes whole tiles, and gives zeros for a block that there is not. */
    __device__ void stream_tiles(const attention_item &item, int kv_head, int key, int lane_block,
                                 bool values)
    {
        int head_size = params.args.shape.head_size;
        barrier &full = ring.wait_until_empty();
#pragma unroll
        for (int i = 0; i < WARP_TILES; i++) {
            int block = __shfl_sync(ALL_LANES, lane_block, i);
            int first = __shfl_sync(ALL_LANES, tile_key(key, i), 0);
            int row_count = item.key_end - first;
            uint32_t target = stage() + (first - key) * PANEL_ROW_BYTES;
            int cached_row =
                ((2 * kv_head + values) << params.block_shift) + (first & (params.args.shape.block_size - 1));
            if (row_count >= KEY_TILE || block == NO_INDEX) {
                if (!is_elected())
                    continue;
                full.expect(KEY_TILE * D * sizeof(T));
#pragma unroll
                for (int panel = 0; panel < CHUNKS / 8; panel++)
                    copy_box(target + panel * PANEL_BYTES, &cache_map,
                             panel * PANEL_ROW_BYTES / MAP_WORD_BYTES, cached_row, block, full);
                continue;
            }
            const T *tile = params.key_row<T>(block, 0, 0) + cached_row * head_size;
            int chunk = threadIdx.x % CHUNKS;
#pragma unroll 1
            for (int row = threadIdx.x % WARP / CHUNKS; row < KEY_TILE; row += WARP / CHUNKS)
                copy_async(target + offset(row, chunk), tile + row * head_size + chunk * 8,
                           row < row_count && chunk * 8 < head_size);
        }
        __syncwarp();
        full.arrive_after_copies();
        leave_stage(false);
    }

    __device__ void stream_cache(const attention_item &item, int kv_head, int key, int lane_block,
                                 bool values)
    {
        if constexpr (WIDENS)
            stream_codes(item, kv_head, key, lane_block, values);
        else
            stream_tiles(item, kv_head, key, lane_block, values);
    }

    __device__ void produce(const attention_item &item, int kv_head)
    {
        if (item.key_end == 0)
            return;
        int block = look_up(item, item.key_start);
        int next_block = look_up(item, item.key_start + STAGE_ROWS);
        stream_queries(item, kv_head);
        stream_cache(item, kv_head, item.key_start, block, false);
        for (int key = item.key_start; key < item.key_end; key += STAGE_ROWS) {
            int later_block = look_up(item, key + 2 * STAGE_ROWS);
            if (key + STAGE_ROWS < item.key_end)
                stream_cache(item, kv_head, key + STAGE_ROWS, next_block, false);
            stream_cache(item, kv_head, key, block, true);
            block = next_block;
            next_block = later_block;
        }
    }

    static __device__ void release(barrier &empty)
    {
        if (threadIdx.x % WARP == 0)
            empty.arrive();
    }

    /* Both start a product with the next stage, and give the barrier that releases it. */
    __device__ barrier &start_scores(const uint4 (&queries)[D / 16], float (&scores)[STAGE_ROWS / 8][4])
    {
        barrier &empty = ring.wait_until_full();
        uint32_t place = panel_place(stage());
        pin_registers(scores);
        wgmma_begin();
#pragma unroll
        for (int i = 0; i < D / 16; i++)
            wgmma<T>(scores, queries[i], panel_descriptor(place + (i / 4 * PANEL_BYTES + i % 4 * 32) / 16),
                     i > 0);
        wgmma_commit();
        ring.advance();
        return empty;
    }

    __device__ barrier &start_sums(uint4 (&weights)[STAGE_TILES], float (&sums)[D / 8][4])
    {
        barrier &empty = ring.wait_until_full();
        uint32_t place = panel_place(stage());
        pin_registers(weights);
        pin_registers(sums);
        wgmma_begin();
#pragma unroll
        for (int i = 0; i < STAGE_TILES; i++)
            wgmma<T, true>(sums, weights[i],
                           panel_descriptor(place + i * KEY_TILE * PANEL_ROW_BYTES / 16, PANEL_BYTES));
        wgmma_commit();
        ring.advance();
        return empty;
    }

    __device__ void wait_for_turn() const
    {
        sync_team<CONSUMERS>(1 + threadIdx.x / WARPGROUP);
    }

    __device__ void pass_turn() const
    {
        asm volatile("bar.arrive %0, %1;" ::"r"(2 - threadIdx.x / WARPGROUP), "n"(CONSUMERS) : "memory");
    }

    /* An item's results are written while the first product of the next one runs. */
    __device__ void consume(const attention_item &item, int kv_head, row_results<T, D / 8> &pending)
    {
        int lane = threadIdx.x % WARP;
        int warp_row = threadIdx.x / WARP * 16;
        running_softmax softmax(params, item, kv_head, warp_row + lane / 4, true);
        float sums[D / 8][4] = {};
        if (item.key_end == 0) { /* padding */
            pending.write(params.args.shape.head_size);
            pending.aim(params, item, kv_head, warp_row + lane / 4, softmax);
            pending.take(sums);
            return;
        }
        uint4 queries[D / 16];
        barrier &queries_empty = ring.wait_until_full();
#pragma unroll
        for (int i = 0; i < D / 16; i++)
            queries[i] = load_matrices<false>(stage() + offset(warp_row + lane % 16, 2 * i + lane / 16));
        pin_registers(queries);
        queries_empty.arrive_as_warp();
        ring.advance();
        if (turns(item)) {
            barrier &angles_empty = ring.wait_until_full();
            turn_queries<T, D>(params, item, warp_row + lane / 4,
                               static_cast<const char *>(__cvta_shared_to_generic(stage())),
                               notes.norm_weight, queries);
            pin_registers(queries);
            angles_empty.arrive_as_warp();
            ring.advance();
        }

        float scores[STAGE_ROWS / 8][4] = {};
        uint4 weights[STAGE_TILES];
        float rescale[2];
        auto take_weights = [&] {
#pragma unroll
            for (int i = 0; i < STAGE_TILES; i++)
                weights[i] = weights_operand<T>(scores[2 * i], scores[2 * i + 1]);
        };
        barrier &first_empty = start_scores(queries, scores);
        pending.write(params.args.shape.head_size);
        wgmma_wait<0>();
        pin_registers(scores);
        release(first_empty);
        softmax.update(scores, item.key_start, rescale);
        take_weights();
        for (int key = item.key_start + STAGE_ROWS; key < item.key_end; key += STAGE_ROWS) {
            wait_for_turn();
            barrier &keys_empty = start_scores(queries, scores);
            rescale_rows(sums, rescale);
            barrier &values_empty = start_sums(weights, sums);
            pass_turn();
            wgmma_wait<1>();
            pin_registers(scores);
            release(keys_empty);
            softmax.update(scores, key, rescale);
            pin_registers(scores);
            ring.wait_until_full(); /* its loop keeps the compiler from putting the wait below before the
                                       softmax */
            wgmma_wait<0>();
            pin_registers(sums);
            release(values_empty);
            take_weights();
        }
        rescale_rows(sums, rescale);
        barrier &last_empty = start_sums(weights, sums);
        pending.aim(params, item, kv_head, warp_row + lane / 4, softmax);
        wgmma_wait<0>();
        pin_registers(sums);
        release(last_empty);
        pending.take(sums);
    }
};

template <class T, class C, int D>
static __global__ void __launch_bounds__(THREADS, 1)
    hopper_kernel(const __grid_constant__ hopper_params given)
{
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ char unaligned[];
    __shared__ ring_barriers barriers;
    __shared__ block_notes notes;
    hopper_block<T, C, D> block = {given.attention,
                                   given.cache_map,
                                   {barriers, STAGES},
                                   round_up(shared_address(unaligned), 1024),
                                   notes};
    block.take_notes();
    barriers.init(STAGES, WARPGROUP, CONSUMERS / WARP);
    __syncthreads();
    wait_for_earlier_kernels();
    if (warpgroup_index() == CONSUMERS / WARPGROUP) {
        give_up_registers<40>();
        block.for_each_item([&](const attention_item &item, int kv_head) { block.produce(item, kv_head); });
        for (int i = 0; i < WIDENING_LAG; i++)
            block.leave_stage(false);
        let_next_kernel_start();
        asm volatile("cp.async.wait_all;" ::: "memory");
    } else {
        take_registers<232>();
        if (threadIdx.x >= WARPGROUP)
            block.pass_turn();
        row_results<T, D / 8> pending;
        block.for_each_item(
            [&](const attention_item &item, int kv_head) { block.consume(item, kv_head, pending); });
        pending.write(given.attention.args.shape.head_size);
        if (threadIdx.x < WARPGROUP)
            block.wait_for_turn();
    }
#endif
}

static bool has_kernel(const device *dev, const attention_shape &shape)
{
    return dev->hopper && shape.head_size <= 128;
}

bool hopper_turns_queries(const device *dev, const attention_args &args)
{
    return has_kernel(dev, args.shape) && args.shape.head_size % 64 == 0 && can_turn_queries(args);
}

static CUtensorMap map_cache(device *dev, const attention_args &args)
{
    const attention_shape &shape = args.shape;
    cuuint64_t row_bytes = shape.head_size * dtype_bytes(shape.cache_type);
    return map_memory<3>(
        dev, args.cache,
        {{row_bytes / MAP_WORD_BYTES, cuuint64_t{2} * shape.kv_head_count * shape.block_size, INT32_MAX},
         {row_bytes, args.block_stride_bytes},
         {PANEL_ROW_BYTES / MAP_WORD_BYTES, KEY_TILE, 1},
         true});
}

bool launch_hopper_attention(device *dev, const attention_params &params)
{
    const attention_shape &shape = params.args.shape;
    if (!has_kernel(dev, shape))
        return false;

    bool small = shape.head_size <= 64;
    int blocks = std::min(params.item_count * shape.kv_head_count, dev->properties.multiProcessorCount);
    with_attention_types(params.args, [&](auto element, auto cached) {
        using T = decltype(element);
        using C = decltype(cached);
        size_t stage_bytes =
            small ? hopper_block<T, C, 64>::STAGE_BYTES : hopper_block<T, C, 128>::STAGE_BYTES;
        launch(dev, small ? hopper_kernel<T, C, 64> : hopper_kernel<T, C, 128>,
               {dim3(blocks), THREADS, 1024 + STAGES * stage_bytes},
               hopper_params{std::is_same_v<C, fp8> ? CUtensorMap{} : map_cache(dev, params.args), params});
    });
    return true;
}
