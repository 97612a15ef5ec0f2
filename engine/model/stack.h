/* The blocks that decoders, encoders and vision towers share, over one flat batch of rows. Nothing here
 * allocates or reads an input, so all of it can be recorded. */
#ifndef STOKER_ENGINE_MODEL_STACK_H
#define STOKER_ENGINE_MODEL_STACK_H

#include "engine/model/arena.h"
#include "engine/model/expert_table.h"
#include "engine/model/weights.h"

typedef struct {
    int site;
    int index; /* among the layers whose keys and values lie there */
} cache_place;

typedef struct {
    const backend *target;
    const model_spec *spec; /* with this rank's numbers of heads */
    const model_share *share;
    const stack_weights *weights;
    const expert_table *tuned;
    dtype activation_type;
    cache_place places[MAX_LAYERS];
} stack;

typedef struct {
    float *residual;
    float *block_result; /* where that is normed before it is added; or the experts' input */
    float *rope_tables[MAX_ROPES];
    activations expanded; /* queries, keys and values, or the MLP's inner rows */
    activations attended;
    float *shared_weights; /* of the shared expert, for each token */
    char *work;            /* a mixer's */
    void *scratch;
    float *pooled_inputs; /* this and the next: all replicas' rows, where they pool their experts */
    float *pooled_results;
} stack_space;

/* Where some of the layers attend in one pass. Of a recurrent group, a block is a state. */
typedef struct {
    attention_shape shape;
    attention_batch batch;
    const void *plan;
    char *cache;
    size_t layer_bytes; /* of a block */
    size_t block_stride_bytes;
    void *scratch;
} attention_site;

/* What cross attention reads: so many rows for each of the pass's sequences, which are all equally long. */
typedef struct {
    float *rows;
    attention_site site; /* whose batch is of these rows */
    char *work;          /* cross_work_bytes() */
} cross_source;

typedef struct {
    const stack *stack;
    stack_space space;
    int token_count;
    const int32_t *positions;      /* token_count of them for each axis */
    const float *temperatures;     /* for each token; or NULL */
    const int32_t *initial_states; /* this and the next as in delta_args; or NULL */
    const int32_t *saved_states;
    attention_site sites[MAX_CACHE_GROUPS];
    cross_source cross;
    uint32_t *expert_loads;
    int expert_stride;        /* from one sparse layer's loads to the next's */
    linear_adapters adapters; /* whose weights are the model's whole table */
    const int *adapter_ranks; /* by adapted_kind, if there are segments */
    /* If it has rows, only those of the residual stream are wanted, and they end in its output. */
    pool_args picked;
    float *wide_input; /* as attention_spec says */
    bool only_caches;  /* nothing is wanted of the pass but its keys and values */
    embed_args fed;    /* what the first of the spec's fed layers adds; without features, nothing */
    tap_spec taps;
    float *tapped; /* all of the first tap's rows, then the next's */
} stack_pass;

/* The shape of a layer's attention, with no window. */
attention_shape stack_attention_shape(const stack *self, int layer, int block_size, dtype cache_type);
/* One layer's keys and values in a block. */
size_t attention_block_bytes(const attention_shape *shape);
/* All but the step's memory. */
experts_args stack_experts(const stack *self, int layer, int row_count);
size_t stack_scratch_bytes(const stack *self, const projection *used, int row_count);
/* The scratch is at least `least_scratch_bytes`, for what comes before and after the layers. */
stack_space stack_lay_out(const stack *self, int token_count, size_t least_scratch_bytes, arena *memory);

/* Takes the residual stream through this rank's layers: alone, from the embedding to just before the final
 * norm. */
void stack_run(const stack_pass *self);
/* A block's first projection. */
linear_args stack_from_residual(const stack_pass *self, norm_weights norm, const projection *used,
                                activations output);
/* Through the norm, unless that is NORM_NONE. */
void stack_copy_residual(const stack_pass *self, norm_weights norm, float *output);
/* In place. Does nothing for NORM_NONE. */
void stack_norm(const stack_pass *self, norm_weights norm, float *rows, int row_count);

#endif
