/* Launches the attention kernels that follow a plan. */
#include "kernels/cuda/attention_plan.cuh"
#include "kernels/cuda/entries.cuh"

constexpr int MAX_HEAD_SIZE = 256;

/* A split item has fewer than twice as many pieces as whole pieces fit in it. */
static size_t partial_count(const device *dev, const attention_shape *shape)
{
    return size_t{2} * filling_items(dev, shape) * shape->kv_head_count;
}

static size_t arrival_bytes(const device *dev, const attention_shape *shape)
{
    return round_up(partial_count(dev, shape) * sizeof(uint32_t), 256);
}

static size_t prefix_weight_bytes(const attention_shape *shape)
{
    return sizeof(float) * MAX_CASCADED_TOKENS * shape->head_count;
}

bool cuda_check_attention(const attention_shape *shape, stk_error *err)
{
    if (shape->cache_type == DTYPE_F32)
        return FAIL(err, STK_UNSUPPORTED, "the GPU runs bfloat16 and float16; for float32 use --device cpu");
    int unit = static_cast<int>(16 / dtype_bytes(shape->cache_type));
    int most = shape->latent_size ? MAX_LATENT_HEAD_SIZE : MAX_HEAD_SIZE;
    if (shape->latent_size > MAX_LATENT_SIZE)
        return FAIL(err, STK_UNSUPPORTED, "the GPU needs a latent size of up to %d, not %d; use --device cpu",
                    MAX_LATENT_SIZE, shape->latent_size);
    if (shape->head_size % unit != 0 || shape->head_size > most)
        return FAIL(err, STK_UNSUPPORTED,
                    "the GPU needs a head size that is a multiple of %d up to %d, not %d; use --device cpu",
                    unit, most, shape->head_size);
    if (shape->block_size < KEY_TILE || (shape->block_size & (shape->block_size - 1)) != 0)
        return FAIL(err, STK_UNSUPPORTED,
                    "the GPU needs a --block-size that is a power of two from %d up, not %d", KEY_TILE,
                    shape->block_size);
    return true;
}

size_t cuda_attention_scratch_bytes(const device *dev, const attention_shape *shape)
{
    return arrival_bytes(dev, shape) + prefix_weight_bytes(shape) +
           partial_count(dev, shape) * NARROW_ROWS * partial_row_floats(*shape) * sizeof(float);
}

attention_params describe_attention(const device *dev, const attention_args &args)
{
    plan_layout layout = lay_out_plan(dev, &args.shape, args.batch.token_count, args.batch.sequence_count);
    const attention_item *items = static_cast<const attention_item *>(args.plan);
    char *past_arrivals = static_cast<char *>(args.scratch) + arrival_bytes(dev, &args.shape);
    const int32_t *slots = reinterpret_cast<const int32_t *>(items + layout.item_count());
    return {
        .args = args,
        .group = group_size(&args.shape),
        .group_reciprocal = ceil_div(1u << 31, group_size(&args.shape)),
        .block_shift = __builtin_ctz(args.shape.block_size),
        .items = items,
        .item_count = layout.narrow_count,
        .slots = slots,
        .wide_turns_queries = !layout.all_narrow && hopper_turns_queries(dev, args),
        .narrow_tokens = slots + args.batch.token_count,
        .arrivals = static_cast<uint32_t *>(args.scratch),
        .partials = reinterpret_cast<float *>(past_arrivals + prefix_weight_bytes(&args.shape)),
        .prefix_weights = reinterpret_cast<float *>(past_arrivals),
    };
}

bool switch_to_wide_items(const device *dev, attention_params &params)
{
    const attention_batch &batch = params.args.batch;
    plan_layout layout = lay_out_plan(dev, &params.args.shape, batch.token_count, batch.sequence_count);
    params.items += layout.narrow_count;
    params.item_count = layout.wide_count;
    return !has_narrow_items(dev, params) || may_have_wide_items(layout, batch);
}

void cuda_attention(device *dev, const attention_args *args)
{
    attention_params params = describe_attention(dev, *args);
    attention_params wide = params;
    bool has_wide_items = switch_to_wide_items(dev, wide);
    bool one_kernel = args->batch.independent && !has_wide_items;
    if (!one_kernel)
        launch_attention_prepare(dev, params);
    if (has_wide_items && !launch_hopper_attention(dev, wide))
        launch_wide_attention(dev, wide);
    if (has_narrow_items(dev, params))
        launch_narrow_attention(dev, params, one_kernel);
}
