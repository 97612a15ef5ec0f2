/* What a step derives from its tokens and positions. One block for each token; bound by launch latency. */
#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/tiles.cuh"

struct embed_table {
    tile_layout layout;
    bool tiled;
    int rows;
    int width;

    embed_table(const device *dev, const matrix *table)
        : layout(*table), tiled(is_tiled(dev, table)), rows(table->rows), width(table->columns)
    {
    }

    template <class T>
    __device__ float4 load(int row, int column) const
    {
        if (!tiled)
            return load4(reinterpret_cast<const T *>(layout.data) + static_cast<size_t>(row) * width +
                         column);
        float2 low = unpack<T>(*layout.pair(row, column));
        float2 high = unpack<T>(*layout.pair(row, column + 2));
        return {low.x, low.y, high.x, high.y};
    }
};

struct embed_params {
    embed_args args;
    embed_table tokens;
    embed_table positions; /* read only if the arguments have it */
};

template <class T>
static __global__ void embed_kernel(embed_params params)
{
    const embed_args &args = params.args;
    const embed_table &table = params.tokens;
    let_next_kernel_start();
    wait_for_earlier_kernels();
    int token = args.tokens[blockIdx.x];
    if (token < 0)
        token = __ldcg(args.last_tokens + PENDING_TOKEN(token));
    size_t width = table.width;
    int row = token - args.ids_before;
    int feature = row - table.rows - args.ids_after;
    float scale = args.row_scales ? args.scale * args.row_scales[blockIdx.x] : args.scale;
    for (int i = threadIdx.x * 4; i < table.width; i += blockDim.x * 4) {
        float4 value = splat(0);
        if (row >= 0 && row < table.rows)
            value = table.load<T>(row, i) * splat(scale);
        else if (feature >= 0 && args.features)
            value = load4(args.features + feature * width + i);
        if (args.accumulate)
            value = value + load4(args.output + blockIdx.x * width + i);
        if (args.position_table)
            value = value + params.positions.load<T>(args.positions[blockIdx.x], i);
        store4(args.output + blockIdx.x * width + i, value);
    }
}

void cuda_embed(device *dev, const embed_args *args)
{
    embed_params params = {
        *args, {dev, args->table}, {dev, args->position_table ? args->position_table : args->table}};
    int threads = std::min(round_up(args->table->columns / 4, WARP), 1024);
    with_element_type(args->table->type, [&](auto element) {
        launch(dev, embed_kernel<decltype(element)>, {dim3(args->token_count), threads}, params);
    });
}

static __global__ void rope_table_kernel(rope_table_args args)
{
    let_next_kernel_start();
    wait_for_earlier_kernels();
    float *row = args.output + static_cast<size_t>(blockIdx.x) * 2 * args.pair_count;
    for (int pair = threadIdx.x; pair < args.pair_count; pair += blockDim.x) {
        float sine;
        float cosine;
        int axis = args.pair_axes ? args.pair_axes[pair] : 0;
        sincosf(static_cast<float>(args.positions[axis * args.token_count + blockIdx.x]) *
                    args.frequencies[pair],
                &sine, &cosine);
        row[pair] = args.scale * cosine;
        row[args.pair_count + pair] = args.scale * sine;
    }
}

void cuda_rope_table(device *dev, const rope_table_args *args)
{
    launch(dev, rope_table_kernel, {dim3(args->token_count), 2 * WARP}, *args);
}
