/* What a step derives from its tokens and positions. One block for each token; bound by launch latency. */
#include "kernels/cuda/entries.cuh"

struct embed_params {
    embed_args args;
    const void *table;
    const void *position_table;
    int table_rows;
    int width;
};

template <class T>
static __global__ void embed_kernel(embed_params params)
{
    const embed_args &args = params.args;
    let_next_kernel_start();
    wait_for_earlier_kernels();
    int token = args.tokens[blockIdx.x];
    if (token < 0)
        token = __ldcg(args.last_tokens + PENDING_TOKEN(token));
    size_t width = params.width;
    for (int i = threadIdx.x * 4; i < params.width; i += blockDim.x * 4) {
        float4 value =
            token < params.table_rows
                ? load4(static_cast<const T *>(params.table) + token * width + i) * splat(args.scale)
                : load4(args.features + (token - params.table_rows) * width + i);
        if (args.accumulate)
            value = value + load4(args.output + blockIdx.x * width + i);
        if (params.position_table)
            value = value + load4(static_cast<const T *>(params.position_table) +
                                  args.positions[blockIdx.x] * width + i);
        store4(args.output + blockIdx.x * width + i, value);
    }
}

void cuda_embed(device *dev, const embed_args *args)
{
    embed_params params = {*args, args->table->data,
                           args->position_table ? args->position_table->data : nullptr, args->table->rows,
                           args->table->columns};
    int threads = std::min(round_up(params.width / 4, WARP), 1024);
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
