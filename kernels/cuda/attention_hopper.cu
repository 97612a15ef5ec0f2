/* Attention for prompts on Hopper. Blocks take items of 128 packed rows in turn. One warpgroup streams an
 * item's queries, keys and values through a ring, 128 rows to a stage; two multiply, 64 rows each. A
 * warpgroup does the softmax of one stage while its product with the values before runs, and the two take
 * turns at the tensor cores, which bound the kernel. */
#include "kernels/cuda/pipeline.cuh"
#include "kernels/cuda/softmax.cuh"
#include "kernels/cuda/wgmma.cuh"

constexpr int CONSUMERS = 2 * WARPGROUP;
constexpr int THREADS = CONSUMERS + WARPGROUP;
constexpr int STAGE_ROWS = WIDE_ROWS;
constexpr int STAGE_TILES = STAGE_ROWS / KEY_TILE;
constexpr int PANEL_BYTES = STAGE_ROWS * PANEL_ROW_BYTES;
constexpr int STAGES = 6;

template <class T, int D>
struct hopper_block {
    static constexpr int CHUNKS = D / 8;
    static constexpr int STAGE_BYTES = CHUNKS / 8 * PANEL_BYTES;
    static constexpr int PASS_ROWS = WARPGROUP / CHUNKS;

    const attention_params &params;
    ring_cursor ring;
    uint32_t shared;

    static __device__ uint32_t offset(int row, int chunk)
    {
        return chunk / 8 * PANEL_BYTES + panel_offset(row, chunk % 8);
    }

    __device__ uint32_t stage() const
    {
        return shared + ring.stage * STAGE_BYTES;
    }

    /* Items get shorter, so every other round goes through the blocks backwards. */
    template <class Body>
    __device__ void for_each_item(Body body) const
    {
        int kv_head_count = params.args.shape.kv_head_count;
        for (int round = 0;; round++) {
            int index = round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
            if (index >= params.item_count * kv_head_count)
                return;
            attention_item item = params.items[index / kv_head_count];
            if (item.row_count == 0)
                return;
            body(item, index % kv_head_count);
        }
    }

    __device__ void stream_queries(const attention_item &item, int kv_head)
    {
        int chunk = threadIdx.x % CHUNKS;
        barrier &full = ring.wait_until_empty();
        for (int row = threadIdx.x % WARPGROUP / CHUNKS; row < STAGE_ROWS; row += PASS_ROWS)
            copy_async(stage() + offset(row, chunk),
                       params.query<T>(item, kv_head, min(row, item.row_count - 1)) + chunk * 8,
                       chunk * 8 < params.args.shape.head_size);
        full.arrive_after_copies();
        ring.advance();
    }

    __device__ void stream_cache(const attention_item &item, int kv_head, int key, bool values)
    {
        int head_size = params.args.shape.head_size;
        int chunk = threadIdx.x % CHUNKS;
        int first_row = threadIdx.x % WARPGROUP / CHUNKS;
        int tile_key = max(key + static_cast<int>(threadIdx.x % STAGE_TILES) * KEY_TILE, item.first_cached);
        tile_key = min(tile_key, (item.key_end - 1) & -KEY_TILE);
        const T *own_tile = params.key_row<T>(params.block_of(item, tile_key), kv_head, tile_key) +
                            (values ? params.keys_to_values() : 0);
        int rows_left = chunk * 8 < head_size ? item.key_end - key - first_row : 0;
        int start = first_row * head_size + chunk * 8;
        barrier &full = ring.wait_until_empty();
        uint32_t target = stage() + offset(first_row, chunk);
#pragma unroll
        for (int i = 0; i < STAGE_TILES; i++) {
            auto tile = reinterpret_cast<const T *>(
                            __shfl_sync(ALL_LANES, reinterpret_cast<uintptr_t>(own_tile), i)) +
                        start;
#pragma unroll
            for (int row = 0; row < KEY_TILE; row += PASS_ROWS)
                copy_async(target + (i * KEY_TILE + row) * PANEL_ROW_BYTES, tile + row * head_size,
                           i * KEY_TILE + row < rows_left && i * KEY_TILE >= item.first_cached - key);
        }
        full.arrive_after_copies();
        ring.advance();
    }

    __device__ void produce(const attention_item &item, int kv_head)
    {
        if (item.key_end == 0)
            return;
        stream_queries(item, kv_head);
        stream_cache(item, kv_head, item.key_start, false);
        for (int key = item.key_start; key < item.key_end; key += STAGE_ROWS) {
            if (key + STAGE_ROWS < item.key_end)
                stream_cache(item, kv_head, key + STAGE_ROWS, false);
            stream_cache(item, kv_head, key, true);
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

    __device__ void consume(const attention_item &item, int kv_head)
    {
        int lane = threadIdx.x % WARP;
        int warp_row = threadIdx.x / WARP * 16;
        running_softmax softmax(params, item, kv_head, warp_row + lane / 4, true);
        float sums[D / 8][4] = {};
        if (item.key_end == 0) { /* padding */
            write_rows<T>(params, item, kv_head, warp_row + lane / 4, softmax, sums);
            return;
        }
        uint4 queries[D / 16];
        barrier &queries_empty = ring.wait_until_full();
#pragma unroll
        for (int i = 0; i < D / 16; i++)
            queries[i] = load_matrices<false>(stage() + offset(warp_row + lane % 16, 2 * i + lane / 16));
        pin_registers(queries);
        __syncwarp();
        release(queries_empty);
        ring.advance();

        float scores[STAGE_ROWS / 8][4] = {};
        uint4 weights[STAGE_TILES];
        float rescale[2];
        auto take_weights = [&] {
#pragma unroll
            for (int i = 0; i < STAGE_TILES; i++)
                weights[i] = weights_operand<T>(scores[2 * i], scores[2 * i + 1]);
        };
        barrier &first_empty = start_scores(queries, scores);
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
            wgmma_wait<0>();
            pin_registers(sums);
            release(values_empty);
            take_weights();
        }
        rescale_rows(sums, rescale);
        barrier &last_empty = start_sums(weights, sums);
        wgmma_wait<0>();
        pin_registers(sums);
        release(last_empty);
        write_rows<T>(params, item, kv_head, warp_row + lane / 4, softmax, sums);
    }
};

template <class T, int D>
static __global__ void __launch_bounds__(THREADS, 1)
    hopper_kernel(const __grid_constant__ attention_params params)
{
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ char unaligned[];
    __shared__ ring_barriers barriers;
    barriers.init(WARPGROUP, CONSUMERS / WARP);
    hopper_block<T, D> block = {params, {barriers, STAGES}, round_up(shared_address(unaligned), 1024)};
    wait_for_earlier_kernels();
    if (warpgroup_index() == CONSUMERS / WARPGROUP) {
        give_up_registers<40>();
        block.for_each_item([&](const attention_item &item, int kv_head) { block.produce(item, kv_head); });
        let_next_kernel_start();
        asm volatile("cp.async.wait_all;" ::: "memory");
    } else {
        take_registers<232>();
        if (threadIdx.x >= WARPGROUP)
            block.pass_turn();
        block.for_each_item([&](const attention_item &item, int kv_head) { block.consume(item, kv_head); });
        if (threadIdx.x < WARPGROUP)
            block.wait_for_turn();
    }
#endif
}

bool launch_hopper_attention(device *dev, const attention_params &params)
{
    const attention_shape &shape = params.args.shape;
    if (!dev->hopper || shape.head_size > 128 || shape.cache_type == DTYPE_FP8)
        return false;

    bool small = shape.head_size <= 64;
    int blocks = std::min(params.item_count * shape.kv_head_count, dev->properties.multiProcessorCount);
    with_element_type(shape.cache_type, [&](auto element) {
        using T = decltype(element);
        size_t stage_bytes = small ? hopper_block<T, 64>::STAGE_BYTES : hopper_block<T, 128>::STAGE_BYTES;
        launch(dev, small ? hopper_kernel<T, 64> : hopper_kernel<T, 128>,
               {dim3(blocks), THREADS, 1024 + STAGES * stage_bytes}, params);
    });
    return true;
}
