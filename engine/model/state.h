/* The inside of a model, for the files of this folder. */
#ifndef STOKER_ENGINE_MODEL_STATE_H
#define STOKER_ENGINE_MODEL_STATE_H

#include "engine/model/delegate.h"
#include "engine/model/draft_vocabulary.h"
#include "engine/model/graphs.h"
#include "engine/model/whole_attention.h"

/* A block holds its tokens for every layer of the group, one layer after another. */
typedef struct {
    attention_shape shape; /* zeros in a recurrent group */
    size_t layer_bytes;    /* of a block */
    region blocks;
    void *attention_scratch;
} cache_group;

/* Memory from host_allocate(). */
typedef struct {
    char *data;
    size_t capacity;
} host_buffer;

/* What a step in flight holds on the host. */
typedef struct {
    host_buffer patches;
    host_buffer inputs;
    host_buffer pooled;
    int pooled_count;
    host_buffer sampling;
    sample_result *results; /* inside `sampling` */
    uint32_t *expert_loads; /* from host_allocate() */
    int result_count;
    bool copies_loads;
    fence *finished;
} step_slot;

struct model {
    const model_delegate *delegate; /* with one, it has nothing else but `spread`, its info and its design */
    replica *spread;
    backend target;
    model_options options;
    model_info info;
    architecture design;
    const model_share *share;
    model_spec own_spec; /* the text's, with this rank's numbers of heads */
    pooler_spec pooler;
    weights_plan plan;
    model_weights weights;
    dtype cache_type;
    stack text;
    stack tower;
    stack resampler;
    cache_group groups[MAX_CACHE_GROUPS];
    int paged_group_count; /* those with block tables, which come before a recurrent one */
    whole_attention encoder_attention;
    whole_attention tower_attention;
    whole_attention resampler_attention;

    region weight_memory;
    region lasting_memory; /* last_tokens, expert_loads, adapter_table and the attention scratch */
    region input_memory;
    region workspace; /* the tower's, and then the same step's forward pass's */
    region features;
    int32_t *last_tokens;
    expert_table tuned;
    uint32_t *expert_loads;
    uint32_t *collected_loads;         /* on the host */
    adapter_weights *adapter_table;    /* [adaptable projection][adapter's place] */
    bool adapter_places[MAX_ADAPTERS]; /* those taken; the loading thread's */

    model *base; /* a draft head's, or NULL */
    draft_vocabulary vocabulary;
    tap_spec taps;
    region tap_memory;
    int tapped_count; /* of the rows that each tap has from the latest step */

    step_slot slots[MAX_STEPS_IN_FLIGHT];
    uint64_t launched_count;
    uint64_t collected_count;
    float *logits; /* of the step between model_forward and model_sample */
    graph_table graphs;
};

static inline size_t expert_load_bytes(const model *self)
{
    return sizeof(uint32_t) * self->info.sparse_layer_count * self->info.expert_count;
}

/* An image's token has its embedding in the store, and then a row for each layer that it feeds. */
static inline int feature_row_count(const model *self)
{
    return 1 + self->design.text.fed_layer_count;
}

static inline bool model_pools_experts(const model *self)
{
    return share_pools_experts(self->share) && self->info.sparse_layer_count > 0;
}

/* The slot of the step that is being launched. */
static inline step_slot *launching_slot(model *self)
{
    return &self->slots[self->launched_count % MAX_STEPS_IN_FLIGHT];
}

/* Checks and sizes all that the config, the options and the folder say, and takes no memory. */
bool model_size(model *self, const json_t *config, stk_error *err);
/* Sizes the weights and the workspace again, after their formats have changed. */
bool model_measure(model *self, stk_error *err);
step_shape model_largest_step(const model *self);
/* Places what keeps its contents from step to step. With a NULL base it only finds the size. */
size_t model_lay_out_lasting(model *self, char *base);

bool model_grow_region(model *self, region *memory, size_t bytes, stk_error *err);
/* The contents are lost. */
bool model_grow_host_buffer(model *self, host_buffer *memory, size_t bytes, stk_error *err);

#endif
