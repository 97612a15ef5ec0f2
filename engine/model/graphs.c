/* A small table, searched whole. What it evicts was last used many steps ago, so it is not in flight. */
#include "engine/model/graphs.h"

#include <string.h>

static bool same_shape(const step_shape *left, const step_shape *right)
{
    return left->token_count == right->token_count && left->sequence_count == right->sequence_count &&
           left->output_count == right->output_count && left->independent == right->independent &&
           left->shares_prefixes == right->shares_prefixes && left->looks_ahead == right->looks_ahead &&
           left->follows_itself == right->follows_itself &&
           memcmp(&left->adapters, &right->adapters, sizeof left->adapters) == 0;
}

static graph_entry *find_entry(graph_table *self, const backend *target, const step_shape *shape)
{
    graph_entry *oldest = self->entries;
    for (graph_entry *entry = self->entries; entry < self->entries + MAX_GRAPHS; entry++) {
        if (same_shape(&entry->shape, shape))
            return entry;
        if (entry->last_use < oldest->last_use)
            oldest = entry;
    }
    if (oldest->recorded)
        target->ops->graph_free(target->dev, oldest->recorded);
    *oldest = (graph_entry){.shape = *shape};
    return oldest;
}

graph_entry *graph_table_use(graph_table *self, const backend *target, const step_shape *shape)
{
    graph_entry *entry = find_entry(self, target, shape);
    entry->use_count++;
    entry->last_use = ++self->use_count;
    return entry;
}

void graph_table_free(graph_table *self, const backend *target)
{
    for (graph_entry *entry = self->entries; entry < self->entries + MAX_GRAPHS; entry++)
        if (entry->recorded)
            target->ops->graph_free(target->dev, entry->recorded);
}
