/* Attention over a latent cache, whose keys are also its values. A team of four warps takes 16 packed rows,
 * and each warp a quarter of the elements: they add up their shares of the scores through shared memory, all
 * do the softmax, and each sums its quarter of the values. A block has one team for a narrow item and three
 * for a wide one, which share two stages of keys. Bound by reading the cache. */
#include "kernels/cuda/softmax.cuh"
#include "kernels/cuda/splits.cuh"

constexpr int TEAM_WARPS = 4;
constexpr int TEAM = TEAM_WARPS * WARP;
constexpr int STAGE_TILES = 2;
constexpr int STAGE_KEYS = STAGE_TILES * KEY_TILE;
constexpr int ROW_BYTES = 2 * MAX_LATENT_HEAD_SIZE + 16; /* puts neighbouring rows in different banks */
constexpr int STAGE_BYTES = STAGE_KEYS * ROW_BYTES;
constexpr int SCORE_STEPS = MAX_LATENT_HEAD_SIZE / TEAM_WARPS / 16;
constexpr int VALUE_COLUMNS = MAX_LATENT_SIZE / TEAM_WARPS;

using score_shares = float4[TEAM_WARPS][2 * STAGE_TILES][WARP];

/* What lies past the last key, or past a key's end, is zeros. */
template <class T, int TEAMS>
static __device__ void fetch_stage(const attention_params &params, const attention_item &item, uint32_t stage,
                                   int first_key)
{
    int row = threadIdx.x % TEAM / 8;
#pragma unroll
    for (int tile = 0; tile < STAGE_TILES; tile++) {
        int key = first_key + tile * KEY_TILE + row;
        bool exists = key < item.key_end;
        const T *source = params.key_row<T>(exists ? params.block_of(item, key) : 0, 0, key);
#pragma unroll
        for (int run = 0; run < MAX_LATENT_HEAD_SIZE / 64; run += TEAMS) {
            int column = (run + threadIdx.x / TEAM) * 64 + threadIdx.x % 8 * 8;
            copy_async(stage + (tile * KEY_TILE + row) * ROW_BYTES + column * sizeof(T), source + column,
                       exists && column < params.args.shape.head_size);
        }
    }
    commit_copies();
}

template <class T>
struct latent_warp {
    running_softmax softmax;
    uint4 queries[SCORE_STEPS];
    float sums[VALUE_COLUMNS / 8][4] = {};

    static __device__ int quarter()
    {
        return threadIdx.x % TEAM / WARP;
    }

    __device__ void load_queries(const attention_params &params, const attention_item &item, int row)
    {
        const T *upper = params.query<T>(item, 0, min(row, item.row_count - 1));
        const T *lower = params.query<T>(item, 0, min(row + 8, item.row_count - 1));
        auto read = [&](const T *query, int column) {
            column += quarter() * SCORE_STEPS * 16 + threadIdx.x % 4 * 2;
            return column < params.args.shape.head_size
                       ? __ldcg(reinterpret_cast<const uint32_t *>(query + column))
                       : 0;
        };
#pragma unroll
        for (int i = 0; i < SCORE_STEPS; i++)
            queries[i] = {read(upper, i * 16), read(lower, i * 16), read(upper, i * 16 + 8),
                          read(lower, i * 16 + 8)};
    }

    __device__ void attend(uint32_t stage, int key, score_shares &shares)
    {
        int lane = threadIdx.x % WARP;
        float scores[2 * STAGE_TILES][4] = {};
        uint32_t keys_start =
            stage + (lane / 16 * 8 + lane % 8) * ROW_BYTES + quarter() * SCORE_STEPS * 32 + lane / 8 % 2 * 16;
#pragma unroll
        for (int i = 0; i < SCORE_STEPS * STAGE_TILES; i++) {
            int tile = i % STAGE_TILES;
            uint4 keys =
                load_matrices<false>(keys_start + tile * KEY_TILE * ROW_BYTES + i / STAGE_TILES * 32);
            mma<T>(scores[2 * tile], queries[i / STAGE_TILES], keys.x, keys.y);
            mma<T>(scores[2 * tile + 1], queries[i / STAGE_TILES], keys.z, keys.w);
        }
#pragma unroll
        for (int i = 0; i < 2 * STAGE_TILES; i++)
            shares[quarter()][i][lane] = {scores[i][0], scores[i][1], scores[i][2], scores[i][3]};
        __syncthreads();
#pragma unroll
        for (int i = 0; i < 2 * STAGE_TILES; i++) {
            float4 total =
                (shares[0][i][lane] + shares[1][i][lane]) + (shares[2][i][lane] + shares[3][i][lane]);
            memcpy(scores[i], &total, sizeof total);
        }
        float rescale[2];
        softmax.update(scores, key, rescale);
        rescale_rows(sums, rescale);
        uint32_t values_start =
            stage + lane % 16 * ROW_BYTES + quarter() * VALUE_COLUMNS * sizeof(T) + lane / 16 * 16;
#pragma unroll
        for (int tile = 0; tile < STAGE_TILES; tile++) {
            uint4 weights = weights_operand<T>(scores[2 * tile], scores[2 * tile + 1]);
#pragma unroll
            for (int i = 0; i < VALUE_COLUMNS / 16; i++) {
                uint4 values = load_matrices<true>(values_start + tile * KEY_TILE * ROW_BYTES + i * 32);
                mma<T>(sums[2 * i], weights, values.x, values.y);
                mma<T>(sums[2 * i + 1], weights, values.z, values.w);
            }
        }
    }

    __device__ void write(const attention_params &params, const attention_item &item, int first_row) const
    {
        const attention_shape &shape = params.args.shape;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int row = first_row + 8 * half;
            float normaliser = softmax.normaliser(half);
            if (row >= item.row_count)
                continue;
            T *output = params.output<T>(item, 0, row);
            float *partial = params.partials + ((item.first_partial + item.split_index) * NARROW_ROWS + row) *
                                                   partial_row_floats(shape);
            if (item.split_count > 1 && quarter() == 0 && threadIdx.x % 4 == 0)
                partial[shape.latent_size] =
                    normaliser == 0 ? -INFINITY : softmax.highest[half] - __log2f(normaliser);
#pragma unroll
            for (int i = 0; i < VALUE_COLUMNS / 8; i++) {
                int column = quarter() * VALUE_COLUMNS + i * 8 + threadIdx.x % 4 * 2;
                float2 pair = {sums[i][2 * half] * normaliser, sums[i][2 * half + 1] * normaliser};
                if (column < shape.latent_size && item.split_count > 1)
                    *reinterpret_cast<float2 *>(partial + column) = pair;
                else if (column < shape.latent_size)
                    *reinterpret_cast<uint32_t *>(output + column) = pack<T>(pair.x, pair.y);
            }
        }
    }
};

template <class T, int TEAMS>
static __global__ void __launch_bounds__(TEAMS *TEAM)
    latent_kernel(const __grid_constant__ attention_params params)
{
    static_assert(MAX_LATENT_HEAD_SIZE / 64 % TEAMS == 0);
    extern __shared__ __align__(128) char shared[];
    const attention_item item = params.items[blockIdx.x];
    let_next_kernel_start();
    if (item.row_count > 0 || blockIdx.x == 0)
        wait_for_earlier_kernels();
    if (item.row_count == 0)
        return;

    fetch_stage<T, TEAMS>(params, item, shared_address(shared), item.key_start);
    int row = threadIdx.x / TEAM * 16 + threadIdx.x % WARP / 4;
    latent_warp<T> warp = {running_softmax(params, item, 0, row, false)};
    warp.load_queries(params, item, row);
    score_shares &shares = reinterpret_cast<score_shares *>(shared + 2 * STAGE_BYTES)[threadIdx.x / TEAM];
    for (int key = item.key_start, side = 0; key < item.key_end; key += STAGE_KEYS, side ^= 1) {
        wait_for_copies<0>();
        __syncthreads();
        if (key + STAGE_KEYS < item.key_end)
            fetch_stage<T, TEAMS>(params, item, shared_address(shared) + (side ^ 1) * STAGE_BYTES,
                                  key + STAGE_KEYS);
        warp.attend(shared_address(shared) + side * STAGE_BYTES, key, shares);
    }
    wait_for_copies<0>();
    warp.write(params, item, row);
    if (TEAMS == 1 && item.split_count > 1)
        merge_splits<T, MAX_LATENT_SIZE, TEAM>(params, item, 0);
}

template <int TEAMS>
static void launch_items(device *dev, const attention_params &params)
{
    launch_shape shape = {dim3(params.item_count), TEAMS * TEAM,
                          2 * STAGE_BYTES + TEAMS * sizeof(score_shares)};
    with_element_type(params.args.qkv.type, [&](auto element) {
        launch(dev, latent_kernel<decltype(element), TEAMS>, shape, params);
    });
}

void launch_latent_attention(device *dev, const attention_args &args)
{
    attention_params params = describe_attention(dev, args);
    attention_params wide = params;
    if (switch_to_wide_items(dev, wide))
        launch_items<LATENT_WIDE_ROWS / 16>(dev, wide);
    if (has_narrow_items(dev, params))
        launch_items<1>(dev, params);
}
