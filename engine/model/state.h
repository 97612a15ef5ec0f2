/* The inside of a model, for the files of this folder. */
#ifndef STOKER_ENGINE_MODEL_STATE_H
#define STOKER_ENGINE_MODEL_STATE_H

#include "engine/model/expert_table.h"
#include "engine/model/model.h"
#include "engine/model/weights.h"

enum {
    MAX_GRAPH_SEQUENCES = 256
};

/* A block holds its tokens for every layer of the group, one layer after another. */
typedef struct {
    attention_shape shape;
    size_t layer_bytes;
    region blocks;
    void *attention_scratch;
} cache_group;

typedef struct {
    int group;
    int index; /* among the group's layers */
} cache_place;

/* Memory from host_allocate(). */
typedef struct {
    char *data;
    size_t capacity;
} host_buffer;

/* What a step in flight holds on the host. */
typedef struct {
    host_buffer inputs;
    host_buffer sampling;
    sample_result *results; /* inside `sampling` */
    uint32_t *expert_loads; /* from host_allocate() */
    bool copies_loads;
    fence *finished;
} step_slot;

struct model {
    backend target;
    model_options options;
    model_info info;
    model_spec spec;
    weights_plan plan;
    model_weights weights;
    dtype activation_type;
    dtype cache_type;
    cache_group groups[MAX_CACHE_GROUPS];
    cache_place cache_places[MAX_LAYERS];

    region weight_memory;
    region lasting_memory; /* last_tokens, expert_loads and the attention scratch */
    region input_memory;
    region workspace;
    int32_t *last_tokens;
    expert_table tuned;
    uint32_t *expert_loads;
    uint32_t *collected_loads;      /* on the host */
    int sparse_indices[MAX_LAYERS]; /* each layer's place among those with experts */

    step_slot slots[MAX_STEPS_IN_FLIGHT];
    uint64_t launched_count;
    uint64_t collected_count;
    float *logits;                          /* of the step between model_forward and model_sample */
    graph *graphs[MAX_GRAPH_SEQUENCES + 1]; /* by their number of sequences */
};

static inline size_t expert_load_bytes(const model *self)
{
    return sizeof(uint32_t) * self->info.sparse_layer_count * self->info.expert_count;
}

#endif
