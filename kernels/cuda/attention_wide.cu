/* Attention for prompts. A block takes 128 packed rows of one key head, 16 for each warp, and walks their
 * keys through two stages of shared memory. Bound by the warps' reads of those stages. */
#include "kernels/cuda/flash.cuh"

constexpr int THREADS = WIDE_ROWS / 16 * WARP;

template <int D>
constexpr int STAGE_TILES = D <= 128 ? 4 : 2;

template <class C, int D>
static __device__ void fetch_stage(const attention_params &params, const attention_item &item, int kv_head,
                                   uint32_t stage, int key)
{
    using tile = cache_tile<C, D>;
    constexpr int TILE_THREADS = THREADS / STAGE_TILES<D>;
    int index = threadIdx.x / TILE_THREADS;
    key += index * KEY_TILE;
    int row_count = key < item.first_cached ? 0 : item.key_end - key;
    int block = row_count > 0 ? params.block_of(item, key) : 0;
    tile::template fetch<TILE_THREADS>(params, stage + index * tile::BYTES,
                                       params.key_row<C>(block, kv_head, key), row_count, reuse::normal);
    commit_copies();
}

template <class T, class C, int D>
static __global__ void __launch_bounds__(THREADS) wide_kernel(attention_params params)
{
    constexpr int STAGE_KEYS = STAGE_TILES<D> * KEY_TILE;
    constexpr int STAGE_BYTES = STAGE_TILES<D> * cache_tile<C, D>::BYTES;
    extern __shared__ __align__(128) char shared[];
    const attention_shape &shape = params.args.shape;
    const attention_item item = params.items[blockIdx.x / shape.kv_head_count];
    int kv_head = blockIdx.x % shape.kv_head_count;
    let_next_kernel_start();
    if (item.row_count > 0 || blockIdx.x == 0)
        wait_for_earlier_kernels();
    if (item.row_count == 0)
        return;

    fetch_stage<C, D>(params, item, kv_head, shared_address(shared), item.key_start);
    int warp_row = threadIdx.x / WARP * 16;
    int row = warp_row + threadIdx.x % WARP / 4;
    warp_attention<T, C, D> warp(params, item, kv_head, true, warp_row);
    warp.load_queries(params, item, kv_head, warp_row);
    int warp_key_end =
        warp_row < item.row_count ? params.last_visible(item, min(warp_row + 15, item.row_count - 1)) + 1 : 0;
    for (int key = item.key_start, side = 0; key < item.key_end; key += STAGE_KEYS, side ^= 1) {
        wait_for_copies<0>();
        __syncthreads();
        if (key + STAGE_KEYS < item.key_end)
            fetch_stage<C, D>(params, item, kv_head, shared_address(shared) + (side ^ 1) * STAGE_BYTES,
                              key + STAGE_KEYS);
        if (key < warp_key_end)
            warp.template attend<STAGE_TILES<D>>(shared_address(shared) + side * STAGE_BYTES, key);
    }
    wait_for_copies<0>();
    row_results<T, D / 8> results;
    results.aim(params, item, kv_head, row, warp.softmax);
    results.take(warp.sums);
    results.write(params.args.shape.head_size);
}

void launch_wide_attention(device *dev, const attention_params &params)
{
    with_head_types(params.args, [&](auto element, auto cached, auto size) {
        using T = decltype(element);
        using C = decltype(cached);
        constexpr int D = decltype(size)::value;
        size_t shared_bytes = 2 * STAGE_TILES<D> * cache_tile<C, D>::BYTES;
        launch(dev, wide_kernel<T, C, D>,
               {dim3(params.item_count * params.args.shape.kv_head_count), THREADS, shared_bytes}, params);
    });
}
