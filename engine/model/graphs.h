/* The graphs that a model has recorded, by the shapes of their steps. */
#ifndef STOKER_ENGINE_MODEL_GRAPHS_H
#define STOKER_ENGINE_MODEL_GRAPHS_H

#include "engine/model/role.h"
#include "kernels/backend.h"

enum {
    MAX_GRAPHS = 192
};

/* What a step's adapters call for; zeros without any. */
typedef struct {
    int lora_count;           /* different ones, rounded up */
    int ranks[ADAPTED_KINDS]; /* the largest, as they are stacked and padded */
    int virtual_count;        /* of prompt tuning's tokens */
} adapter_shape;

enum {
    MAX_INDEPENDENT_SEQUENCES = 64 /* past this, knowing saves less than finding out costs */
};

/* All that the forward pass's launches depend on. The counts include padding. */
typedef struct {
    int token_count;
    int sequence_count;
    int output_count;
    bool independent;     /* as in attention_batch */
    bool shares_prefixes; /* the same */
    bool looks_ahead;     /* some of its tokens see later ones, as those of an image may */
    bool follows_itself;  /* as in step_sequence */
    adapter_shape adapters;
    int round_token_count; /* of all replicas, where they pool their experts; such a step is not recorded */
} step_shape;

typedef struct {
    step_shape shape;
    graph *recorded; /* or NULL */
    uint64_t use_count;
    uint64_t last_use;
} graph_entry;

/* Starts as zeros. */
typedef struct {
    graph_entry entries[MAX_GRAPHS];
    uint64_t use_count;
} graph_table;

/* Counts a use of the shape. A new one takes the place of the one that was used longest ago. */
graph_entry *graph_table_use(graph_table *self, const backend *target, const step_shape *shape);
void graph_table_free(graph_table *self, const backend *target);

#endif
