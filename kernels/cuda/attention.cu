/* Plans a step's attention on the host, and launches the kernels that follow the plan. */
#include "kernels/cuda/attention.cuh"

#include "kernels/cuda/entries.cuh"

constexpr int MAX_HEAD_SIZE = 256;

/* A plan is the narrow items, the wide items, and each token's slot. */
struct plan_layout {
    int narrow_count;
    int wide_count;

    int item_count() const
    {
        return narrow_count + wide_count;
    }
};

static int group_size(const attention_shape *shape)
{
    return shape->head_count / shape->kv_head_count;
}

/* The narrow items that fill the card. Splitting adds at most so many. */
static int filling_items(const device *dev, const attention_shape *shape)
{
    return std::max(2 * dev->properties.multiProcessorCount / shape->kv_head_count, 1);
}

/* A split sequence has fewer than twice as many pieces as whole pieces fit in it. */
static size_t partial_count(const device *dev, const attention_shape *shape)
{
    return size_t{2} * filling_items(dev, shape) * shape->kv_head_count;
}

static size_t arrival_bytes(const device *dev, const attention_shape *shape)
{
    return round_up(partial_count(dev, shape) * sizeof(uint32_t), 256);
}

static plan_layout lay_out_plan(const device *dev, const attention_shape *shape, int token_count,
                                int sequence_count)
{
    return {sequence_count + filling_items(dev, shape),
            token_count * group_size(shape) / WIDE_ROWS + sequence_count};
}

bool cuda_check_attention(const attention_shape *shape, stk_error *err)
{
    if (shape->cache_type == DTYPE_F32)
        return FAIL(err, STK_UNSUPPORTED, "the GPU runs bfloat16 and float16; for float32 use --device cpu");
    int unit = static_cast<int>(16 / dtype_bytes(shape->cache_type));
    if (shape->head_size % unit != 0 || shape->head_size > MAX_HEAD_SIZE)
        return FAIL(err, STK_UNSUPPORTED,
                    "the GPU needs a head size that is a multiple of %d up to %d, not %d; use --device cpu",
                    unit, MAX_HEAD_SIZE, shape->head_size);
    if (shape->block_size < KEY_TILE || (shape->block_size & (shape->block_size - 1)) != 0)
        return FAIL(err, STK_UNSUPPORTED,
                    "the GPU needs a --block-size that is a power of two from %d up, not %d", KEY_TILE,
                    shape->block_size);
    return true;
}

size_t cuda_attention_scratch_bytes(const device *dev, const attention_shape *shape)
{
    return arrival_bytes(dev, shape) +
           partial_count(dev, shape) * NARROW_ROWS * partial_row_floats(*shape) * sizeof(float);
}

size_t cuda_attention_plan_bytes(const device *dev, const attention_shape *shape, int token_count,
                                 int sequence_count)
{
    return lay_out_plan(dev, shape, token_count, sequence_count).item_count() * sizeof(attention_item) +
           token_count * sizeof(int32_t);
}

/* Up to `most_rows` of a sequence from `first_row`, with all the keys that they see. */
static attention_item describe_rows(const attention_shape *shape, const attention_batch *batch, int sequence,
                                    int first_row, int most_rows)
{
    int group = group_size(shape);
    int token_count = batch->query_starts[sequence + 1] - batch->query_starts[sequence];
    attention_item item = {
        .row_count = std::min(token_count * group - first_row, most_rows),
        .first_row = first_row,
        .first_token = batch->query_starts[sequence],
        .first_position = batch->context_lengths[sequence] - token_count,
        .table_start = batch->table_starts[sequence],
        .split_count = 1,
    };
    if (shape->window)
        item.first_cached = item.key_start =
            std::max(item.first_position + first_row / group - shape->window + 1, 0) / KEY_TILE * KEY_TILE;
    int last_token = (first_row + item.row_count - 1) / group;
    item.key_end = 1 + (batch->last_visible && item.first_position >= 0
                            ? batch->last_visible[item.first_token + last_token]
                            : item.first_position + last_token);
    return item;
}

static int key_count(const attention_item &item)
{
    return item.key_end - item.key_start;
}

/* Cuts long items into even pieces, so that there are about enough to fill the card. Returns the new count.
 */
static int split_items(attention_item *items, int count, int filling)
{
    constexpr int UNIT = 4 * KEY_TILE;
    constexpr int64_t MIN_KEYS = 256; /* below this, merging costs more than splitting saves */
    int64_t total = 0;
    for (int i = 0; i < count; i++)
        total += key_count(items[i]);
    int longest = static_cast<int>(std::max(round_up(ceil_div(total, filling), UNIT), MIN_KEYS));
    int new_count = count;
    for (int i = 0, partials = 0; i < count; i++) {
        attention_item whole = items[i];
        if (key_count(whole) <= longest)
            continue;
        int length = round_up(ceil_div(key_count(whole), ceil_div(key_count(whole), longest)), UNIT);
        whole.split_count = ceil_div(key_count(whole), length);
        whole.first_partial = partials;
        partials += whole.split_count;
        for (int split = 0; split < whole.split_count; split++) {
            attention_item &piece = items[split == 0 ? i : new_count++];
            piece = whole;
            piece.split_index = split;
            piece.key_start = whole.key_start + split * length;
            piece.key_end = std::min(piece.key_start + length, whole.key_end);
        }
    }
    return new_count;
}

static void find_slots(const attention_shape *shape, const attention_batch *batch, int32_t *slots)
{
    int shift = __builtin_ctz(shape->block_size);
    for (int sequence = 0; sequence < batch->sequence_count; sequence++) {
        int end = batch->query_starts[sequence + 1];
        for (int token = batch->query_starts[sequence]; token < end; token++) {
            int position = batch->context_lengths[sequence] - (end - token);
            slots[token] =
                position < 0 ? NO_INDEX
                             : (batch->blocks[batch->table_starts[sequence] + (position >> shift)] << shift) +
                                   (position & (shape->block_size - 1));
        }
    }
}

/* Blocks start in order, so the longest go first and the card ends on short ones. Sequences go band by band,
 * so that the keys being read stay in the second-level cache. Every second band runs from short to long, so
 * that neighbouring items are always of about one length. */
static void order_items(attention_item *items, int count, int capacity)
{
    int last_band = count > 0 ? items[count - 1].band : 0;
    std::sort(items, items + count, [=](const attention_item &a, const attention_item &b) {
        if (a.band != b.band)
            return a.band < b.band;
        return (last_band - a.band) % 2 ? key_count(a) < key_count(b) : key_count(a) > key_count(b);
    });
    for (int i = count; i < capacity; i++)
        items[i].row_count = 0;
}

void cuda_attention_plan(const device *dev, const attention_shape *shape, const attention_batch *batch,
                         void *plan)
{
    plan_layout layout = lay_out_plan(dev, shape, batch->token_count, batch->sequence_count);
    attention_item *narrow = static_cast<attention_item *>(plan);
    attention_item *wide = narrow + layout.narrow_count;
    int narrow_count = 0;
    int wide_count = 0;
    size_t key_bytes = 2 * dtype_bytes(shape->cache_type) * shape->kv_head_count * shape->head_size;
    size_t band_room = dev->properties.l2CacheSize / 4;
    size_t band_bytes = 0;
    for (int sequence = 0, band = 0; sequence < batch->sequence_count; sequence++) {
        int rows = (batch->query_starts[sequence + 1] - batch->query_starts[sequence]) * group_size(shape);
        if (rows <= NARROW_ROWS && !dev->deterministic) {
            narrow[narrow_count++] = describe_rows(shape, batch, sequence, 0, NARROW_ROWS);
            continue;
        }
        for (int row = 0; row < rows; row += WIDE_ROWS) {
            attention_item &item = wide[wide_count++] = describe_rows(shape, batch, sequence, row, WIDE_ROWS);
            item.key_start -= dev->deterministic ? item.key_start % WIDE_ROWS : 0;
            item.band = band;
        }
        /* The keys of a single item are read only once. */
        band_bytes += rows > WIDE_ROWS ? key_bytes * batch->context_lengths[sequence] : 0;
        if (band_bytes >= band_room) {
            band++;
            band_bytes = 0;
        }
    }
    order_items(narrow, split_items(narrow, narrow_count, filling_items(dev, shape)), layout.narrow_count);
    order_items(wide, wide_count, layout.wide_count);
    find_slots(shape, batch, reinterpret_cast<int32_t *>(narrow + layout.item_count()));
}

void cuda_attention(device *dev, const attention_args *args)
{
    const attention_batch &batch = args->batch;
    plan_layout layout = lay_out_plan(dev, &args->shape, batch.token_count, batch.sequence_count);
    const attention_item *items = static_cast<const attention_item *>(args->plan);
    attention_params params = {
        .args = *args,
        .group = group_size(&args->shape),
        .block_shift = __builtin_ctz(args->shape.block_size),
        .items = items,
        .item_count = layout.narrow_count,
        .slots = reinterpret_cast<const int32_t *>(items + layout.item_count()),
        .arrivals = static_cast<uint32_t *>(args->scratch),
        .partials =
            reinterpret_cast<float *>(static_cast<char *>(args->scratch) + arrival_bytes(dev, &args->shape)),
    };
    bool decodes_are_narrow = params.group <= NARROW_ROWS && !dev->deterministic;
    bool one_kernel = batch.independent && decodes_are_narrow;
    if (!one_kernel)
        launch_attention_prepare(dev, params);
    if (decodes_are_narrow)
        launch_narrow_attention(dev, params, one_kernel);
    if (!decodes_are_narrow || batch.token_count > batch.sequence_count) {
        params.items += layout.narrow_count;
        params.item_count = layout.wide_count;
        if (!launch_hopper_attention(dev, params))
            launch_wide_attention(dev, params);
    }
}
