/* How a model's cache is divided among its groups. */
#include "engine/cache/layout.h"

#include "base/array.h"

enum {
    MOST_BLOCKS = 1 << 22,
    LEAST_STATES = 4,
    STATES_PER_SEQUENCE = 4, /* its own, the one that it starts from, and snapshots */
    EDGE_BLOCKS = 2          /* a run of positions may begin and end inside a block */
};

int cache_layout_blocks(const cache_layout *self, int group, int size)
{
    bool holds_states = self->groups[group].recurrent && size > 0;
    return MIN(holds_states ? LEAST_STATES + size / self->size_per_state : size, self->most_blocks[group]);
}

size_t cache_layout_token_bytes(const cache_layout *self)
{
    size_t bytes = 0;
    for (int group = 0; group < self->group_count; group++)
        bytes += self->groups[group].recurrent ? 0 : self->groups[group].block_bytes;
    return bytes / (size_t)self->block_size;
}

size_t cache_layout_bytes(const cache_layout *self, int size)
{
    size_t bytes = 0;
    for (int group = 0; group < self->group_count; group++)
        bytes += (size_t)cache_layout_blocks(self, group, size) * self->groups[group].block_bytes;
    return bytes;
}

int cache_layout_size_within(const cache_layout *self, size_t bytes)
{
    int low = 0;
    int high = self->limit;
    while (low < high) {
        int middle = low + (high - low + 1) / 2;
        if (cache_layout_bytes(self, middle) <= bytes)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

int cache_layout_size_for(const cache_layout *self, int token_count)
{
    return MIN(CEIL_DIV(token_count, self->block_size), self->limit);
}

static void hold_windows(cache_layout *self, int sequence_count, int batch_tokens)
{
    for (int group = 0; group < self->group_count; group++) {
        int window = self->groups[group].window;
        int64_t blocks = (int64_t)sequence_count * (window / self->block_size + EDGE_BLOCKS) +
                         CEIL_DIV(batch_tokens, self->block_size) + 1;
        if (!self->groups[group].recurrent)
            self->most_blocks[group] = window > 0 && blocks < MOST_BLOCKS ? (int)blocks : MOST_BLOCKS;
    }
}

cache_layout cache_layout_choose(const model_info *info, const model_options *options, size_t bytes,
                                 int64_t token_cap)
{
    cache_layout layout = {
        .block_size = options->block_size, .group_count = info->group_count, .size_per_state = 1};
    layout.limit = token_cap > 0 ? (int)MIN(token_cap / options->block_size, MOST_BLOCKS) : MOST_BLOCKS;
    for (int group = 0; group < info->group_count; group++)
        layout.groups[group] = info->groups[group];
    size_t paged_bytes = MAX(cache_layout_token_bytes(&layout) * (size_t)layout.block_size, 1);
    for (int group = 0; group < info->group_count; group++) {
        if (!info->groups[group].recurrent)
            continue;
        layout.size_per_state = (int)CEIL_DIV(info->groups[group].block_bytes, paged_bytes);
        layout.most_blocks[group] = LEAST_STATES + STATES_PER_SEQUENCE * options->max_sequences;
    }
    /* Sliding groups hold a window for each sequence, or for fewer if the whole context then fits. */
    int context_size = cache_layout_size_for(&layout, info->max_length);
    int sequence_count = options->max_sequences;
    hold_windows(&layout, sequence_count, options->max_batch_tokens);
    while (sequence_count > 1 && cache_layout_bytes(&layout, context_size) > bytes) {
        sequence_count /= 2;
        hold_windows(&layout, sequence_count, options->max_batch_tokens);
    }
    layout.limit = cache_layout_size_within(&layout, bytes);
    return layout;
}
