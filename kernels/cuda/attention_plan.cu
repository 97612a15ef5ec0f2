/* Divides a step's attention into items, on the host. */
#include "kernels/cuda/attention_plan.cuh"

#include "kernels/cuda/entries.cuh"

size_t cuda_attention_plan_bytes(const device *dev, const attention_shape *shape, int token_count,
                                 int sequence_count)
{
    return lay_out_plan(dev, shape, token_count, sequence_count).item_count() * sizeof(attention_item) +
           2 * token_count * sizeof(int32_t);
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
    item.first_cached = item.key_start =
        first_visible(*shape, item.first_position + first_row / group) / KEY_TILE * KEY_TILE;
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

static int64_t total_keys(const attention_item *items, int count)
{
    int64_t total = 0;
    for (int i = 0; i < count; i++)
        total += key_count(items[i]);
    return total;
}

/* Cuts long items into even pieces, so that there are about enough to fill the card. Returns the new count.
 */
static int split_items(attention_item *items, int count, int filling, int64_t fewest_keys, int most_splits)
{
    constexpr int UNIT = 4 * KEY_TILE;
    int64_t total = total_keys(items, count);
    int longest = static_cast<int>(std::max(round_up(ceil_div(total, filling), UNIT), fewest_keys));
    int new_count = count;
    for (int i = 0, partials = 0; i < count; i++) {
        attention_item whole = items[i];
        if (key_count(whole) <= longest)
            continue;
        int length = round_up(
            ceil_div(key_count(whole), std::min(ceil_div(key_count(whole), longest), most_splits)), UNIT);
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

/* How many keys two narrow items of one token each have in the same blocks, short of either's own. */
static int shared_keys(const attention_shape *shape, const attention_batch *batch,
                       const attention_item &first, const attention_item &other, int most)
{
    most = std::min({most, first.first_position, other.first_position});
    const int32_t *blocks = batch->blocks + first.table_start;
    const int32_t *end = blocks + std::max(most, 0) / shape->block_size;
    return static_cast<int>(std::mismatch(blocks, end, batch->blocks + other.table_start).first - blocks) *
           shape->block_size;
}

/* Moves the prefixes that runs of narrow items share into new wide items. Returns how many those are. */
static int cascade(const attention_shape *shape, const attention_batch *batch, attention_item *narrow,
                   int narrow_count, attention_item *wide)
{
    constexpr int MIN_KEYS = 256;
    /* A wide item takes as long as the card needs to read its keys about so many times from its cache, and
     * its launch as long as reading so many keys of one head. */
    constexpr int WIDE_READS = 260;
    constexpr int LAUNCH_KEYS = 280000;
    int group = group_size(shape);
    int wide_count = 0;
    for (int first = 0, end = 0; first < narrow_count; first = std::max(end, first + 1)) {
        int keys = INT32_MAX;
        for (end = first; end < narrow_count; end++) {
            const attention_item &next = narrow[end];
            bool follows =
                next.row_count == group && next.first_token == narrow[first].first_token + end - first;
            int kept = follows && next.first_token < MAX_CASCADED_TOKENS
                           ? shared_keys(shape, batch, narrow[first], next, keys)
                           : 0;
            if (kept < MIN_KEYS || (end > first + 1 && kept < keys / 2))
                break;
            keys = kept;
        }
        int64_t saved_reads = (end - first) * shape->kv_head_count - WIDE_READS;
        if (end - first < 2 || saved_reads * keys < LAUNCH_KEYS)
            continue;
        for (int row = 0; row < (end - first) * group; row += WIDE_ROWS) {
            attention_item &prefix = wide[wide_count++] = narrow[first];
            prefix.row_count = std::min((end - first) * group - row, WIDE_ROWS);
            prefix.first_row = row;
            prefix.key_end = keys;
            prefix.cascades = true;
        }
        for (attention_item *rest = narrow + first; rest < narrow + end; rest++) {
            rest->first_cached = rest->key_start = keys;
            rest->cascades = true;
        }
    }
    return wide_count;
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

static void list_tokens(const attention_item *items, int count, int group, int32_t *tokens, int capacity)
{
    std::fill_n(tokens, capacity, NO_INDEX);
    for (const attention_item *item = items; item < items + count; item++)
        for (int i = 0; i < item->row_count / group; i++)
            *tokens++ = item->first_token + i;
}

/* Blocks start in order, so the longest go first and the card ends on short ones. Sequences go band by band,
 * so that the keys being read stay in the second-level cache. Every second band runs from short to long, so
 * that neighbouring items are always of about one length. */
static void order_items(attention_item *items, int count, int capacity)
{
    int last_band = 0;
    for (int i = 0; i < count; i++)
        last_band = std::max(last_band, items[i].band);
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
        if (layout.all_narrow || (rows <= NARROW_ROWS && !dev->deterministic)) {
            for (int row = 0; row < rows; row += NARROW_ROWS)
                narrow[narrow_count++] = describe_rows(shape, batch, sequence, row, NARROW_ROWS);
            continue;
        }
        for (int row = 0; row < rows; row += wide_rows(shape)) {
            attention_item &item = wide[wide_count++] =
                describe_rows(shape, batch, sequence, row, wide_rows(shape));
            item.key_start -= dev->deterministic ? item.key_start % WIDE_ROWS : 0;
            item.band = band;
        }
        /* The keys of a single item are read only once. */
        band_bytes += rows > wide_rows(shape) ? key_bytes * batch->context_lengths[sequence] : 0;
        if (band_bytes >= band_room) {
            band++;
            band_bytes = 0;
        }
    }
    int32_t *slots = reinterpret_cast<int32_t *>(narrow + layout.item_count());
    find_slots(shape, batch, slots);
    list_tokens(narrow, narrow_count, group_size(shape), slots + batch->token_count, batch->token_count);
    if (may_have_wide_items(layout, *batch) && shape->window == 0 && !shape->latent_size)
        wide_count += cascade(shape, batch, narrow, narrow_count, wide + wide_count);
    bool passes_through = !layout.all_narrow && !batch->shares_prefixes &&
                          total_keys(narrow, narrow_count) * key_bytes > 2 * band_room;
    for (int i = 0; i < narrow_count; i++)
        narrow[i].passes_through = passes_through;
    /* A latent result is large, and the splits' are merged one after another. */
    int most_splits = shape->latent_size ? 64 : INT32_MAX;
    /* With fewer, merging costs more than splitting saves. The widest heads' rings hold a single tile. */
    int fewest_keys = shape->head_size > 128 && !shape->latent_size ? 64 : 256;
    order_items(narrow,
                split_items(narrow, narrow_count, filling_items(dev, shape), fewest_keys, most_splits),
                layout.narrow_count);
    order_items(wide, wide_count, layout.wide_count);
}
