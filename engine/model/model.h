/* A model on a device: what the engine's core needs in order to load one and to run steps on it. */
#ifndef STOKER_ENGINE_MODEL_MODEL_H
#define STOKER_ENGINE_MODEL_MODEL_H

#include "base/json.h"
#include "kernels/backend.h"
#include "mm/tile.h"

enum {
    MAX_CACHE_GROUPS = 4,
    MAX_STEPS_IN_FLIGHT = 2
};

typedef struct model model;

/* The id of a token of the vocabulary, or -1. */
typedef int32_t token_lookup(const void *context, const char *token);

typedef enum {
    DRAFT_HEAD_NONE,
    DRAFT_HEAD_EAGLE,
    DRAFT_HEAD_EAGLE3,
    DRAFT_HEAD_MTP, /* the base's own checkpoint has it, and the config is the base's */
} draft_head_kind;

typedef struct {
    const char *dtype;        /* "auto" or NULL, "bfloat16", "float16", "half", "float32", "float" */
    const char *quantization; /* NULL, or "fp8", "int8" or "int4" to quantise plain weights as they load */
    const char *cache_dtype;  /* "auto" or NULL, "fp8" */
    int max_length;           /* 0 is the model's own; more than that is refused */
    int max_sequences;        /* in a step; also the number of slots */
    int max_batch_tokens;     /* in a step */
    int block_size;
    bool eager; /* no graphs */
    /* For a draft head, which takes its base's type. It loads after the base and before the base's first
     * step, and runs no step once the base is freed. PENDING_TOKEN names the base's slots. */
    draft_head_kind head;
    model *base;
    struct ranks *ranks;             /* or NULL; read by spread_create alone */
    const struct model_share *share; /* this rank's, which outlasts the model; or NULL for all of it */
    /* The rest decide the task, and are read only during model_create. Each may be NULL. */
    const char *folder;        /* for sentence-transformers' modules, and its weights' formats */
    const char *runner;        /* "auto", "generate" or "pooling" */
    const char *convert;       /* "auto", "none", "embed" or "classify" */
    const char *pooler_config; /* a JSON object with vLLM's keys */
    token_lookup *find_token;  /* for classifier_from_token */
    const void *find_context;
} model_options;

/* Layers that keep the same positions, and so share a block table. */
typedef struct {
    int window;         /* a query sees this many positions, its own included; 0 is all */
    size_t block_bytes; /* for all of the group's layers */
    /* At most one group. A block is then one sequence's whole state at one position, and sequences name
     * states in place of a table. The window is 0. */
    bool recurrent;
} cache_group_info;

typedef enum {
    MODEL_GENERATES,
    MODEL_EMBEDS,
    MODEL_CLASSIFIES,
    MODEL_REWARDS, /* a classifier of each token */
} model_task;

typedef enum {
    POOLING_LAST,
    POOLING_FIRST,
    POOLING_MEAN,
    POOLING_ALL, /* a row for each token */
} pooling_kind;

/* What the caller does to a pooled row, unless the request asks for it raw. */
typedef enum {
    POOLED_AS_IS,
    POOLED_NORMALIZE,
    POOLED_SOFTMAX,
    POOLED_SIGMOID,
} pooled_activation;

/* Of a model that does not generate. */
typedef struct {
    pooling_kind kind;
    pooled_activation activation;
    int width;
    const char *const *labels; /* a classifier's, `width` of them; they last as long as the model */
    /* An encoder. It has no cache groups, and each sequence is a whole prompt, so max_batch_tokens is raised
     * to hold max_length. */
    bool whole_prompts;
} pooling_info;

/* Of a model that takes images; otherwise zeros. */
typedef struct {
    size_t feature_row_bytes; /* what the encoder leaves for one token */
    int max_encoded_tokens;   /* in one model_encode; a single tile may have more */
    bool attends_both_ways;   /* among a tile's tokens, so that no step may end within them */
} vision_info;

typedef struct {
    const char *family; /* the config's model_type */
    dtype type;
    const char *quantization; /* "fp8", "int8", "int4" or "fp4", or NULL */
    int layer_count;
    int sparse_layer_count; /* those with experts */
    int expert_count;       /* in each of them */
    int vocabulary_size;    /* rows of the output matrix */
    int max_length;
    int max_output_rows; /* in a step; at least max_sequences */
    uint64_t parameter_count;
    size_t weight_bytes;
    size_t step_read_bytes; /* the weight bytes that a step of one token reads */
    size_t workspace_bytes; /* the most that the largest step needs; taken only as steps grow; adapters add to
                               it */
    int group_count;
    cache_group_info groups[MAX_CACHE_GROUPS];
    model_task task;
    pooling_info pooling;
    vision_info vision;
} model_info;

/* Understands the config and sizes everything. Quick, and takes no device memory. Any thread. */
model *model_create(const backend *target, const json_t *config, const model_options *options,
                    stk_error *err);
/* Corrects the sizes for the modules that a quantised checkpoint stores otherwise than its config suggests.
 * If `folder` has no sound weights, the sizes stay as they are and a load will say why. */
void model_survey(model *self, const char *folder);
const model_info *model_describe(const model *self);
/* Any thread, once no step is in flight. Accepts NULL. */
void model_free(model *self);

/* Called on the thread that called model_load. Returning false cancels the load. */
typedef bool model_progress(void *context, size_t done_bytes, size_t total_bytes);

/* Reads the safetensors in `folder` onto the device, or makes random weights if it is NULL. Any thread.
 * `progress` may be NULL. After a failure the model can only be freed. */
bool model_load(model *self, const char *folder, model_progress *progress, void *context, stk_error *err);

enum {
    MAX_ADAPTERS = 64 /* on one model at a time */
};

typedef struct model_adapter model_adapter;

typedef struct {
    size_t bytes; /* on the device */
    int rank;     /* the largest; 0 for prompt tuning */
    /* Of prompt tuning. A sequence that takes the adapter starts with so many more tokens, whose ids are not
     * read. */
    int virtual_token_count;
} adapter_info;

/* Reads a PEFT folder onto the device for a model that has been loaded, beside its steps. One thread at a
 * time. An adapter for another base, or of a kind that there is none of here, is refused with the reason. */
model_adapter *model_adapter_load(model *self, const char *folder, stk_error *err);
const adapter_info *model_adapter_describe(const model_adapter *adapter);
/* On the terms of the load, once no step in flight takes it, and before its model is freed. Accepts NULL. */
void model_adapter_free(model_adapter *adapter);

/* The rest belongs to the step thread. */

/* Gives a cache group blocks 0 to block_count - 1. Blocks that remain keep their contents. Fails with
 * STK_NO_MEMORY and no change if the device is full. No step in flight may use a block that goes. */
bool model_resize_cache(model *self, int group, int block_count, stk_error *err);
/* Where a block's block_bytes lie on the device, for the op table's copies. */
void *model_cache_block(const model *self, int group, int32_t block);
/* The workspace taken so far. */
size_t model_workspace_bytes(const model *self);
/* How many rows have chosen each expert, as [sparse layer][expert], as of a few collected steps ago. The rows
 * that pad a recorded step count too. NULL for a dense model. */
const uint32_t *model_expert_loads(const model *self);

/* Gives the store of encoded images rows 0 to row_count - 1, on the terms of model_resize_cache. */
bool model_resize_features(model *self, int row_count, stk_error *err);

typedef struct {
    const image_tile *tile;
    int first_row; /* of the store, from which it takes tile->token_count rows */
} encoder_item;

/* Queues the vision tower, whose results the next model_forward and all later ones can read. It copies the
 * pixels before it returns. At most once a step, just before that step's model_forward. */
bool model_encode(model *self, const encoder_item *items, int item_count, stk_error *err);

/* A run of a prompt's tokens that stands for one tile. */
typedef struct {
    int start;
    int token_count;
    int width; /* the tile's, in pixels */
    int height;
    int first_row; /* of the store; read only if the step has some of these tokens */
} image_span;

/* Where the recurrent state goes once `count` of the sequence's tokens in the step have passed. */
typedef struct {
    int count;
    int32_t state;
} state_save;

typedef struct {
    const int32_t *tokens; /* ids, or PENDING_TOKEN(slot) for what an earlier step sampled */
    int token_count;
    int computed_count; /* positions already in the cache, or put there by earlier steps in flight */
    /* Logits are wanted for this many of the last tokens. A model that pools gives that many rows instead:
     * with POOLING_ALL one for each of them, and otherwise it is 0 or 1, for the first, the last or the mean
     * of the step's tokens. What follows a mean is linear unless whole_prompts is set, so the caller may
     * weigh the chunks' rows together. */
    int output_count;
    /* Indexed by position / block_size. Entries wholly before the first token's window are not read. */
    const int32_t *blocks[MAX_CACHE_GROUPS];
    const image_span *images; /* all of the prompt's, in order, since they can shift later positions */
    int image_count;
    int second_segment;           /* the position at which a pair's second segment starts, or 0 */
    const model_adapter *adapter; /* or NULL */
    /* With a recurrent group. A sequence may save over the state that it starts from, and none may save to
     * one that another starts from in the same step. */
    int32_t initial_state;   /* read only if computed_count is not 0 */
    const state_save *saves; /* at most one for each count */
    int save_count;
    /* For a draft head. Each token comes with a row of the base's latest step, from this one on; or if the
     * step's sequences follow themselves, of the head's own latest step with outputs. */
    int hidden_row;
    bool follows_itself;
} step_sequence;

typedef struct {
    const sample_row *rows; /* one for each output of the step, in order */
    int row_count;
    const logit_edit *edits;
    size_t edit_count;
    const uint32_t *masks;
    int mask_count;
    int vocabulary_size; /* the tokenizer's, at most the model's */
} step_sampling;

/* A step is model_forward, then model_sample (even with no rows), and later model_collect. The first two
 * copy what they are given and return once the work is queued. Steps are collected oldest first.
 * A call that fails abandons its step, which is then not collected. A step has no sequences only where a rank
 * lends its experts to other replicas. */
bool model_forward(model *self, const step_sequence *sequences, int sequence_count, stk_error *err);
bool model_sample(model *self, const step_sampling *sampling, stk_error *err);
/* Whether model_collect would return without waiting. Always true on the CPU. */
bool model_step_finished(model *self);
/* `results` has one entry for each row, and lasts until the next model_forward. */
bool model_collect(model *self, const sample_result **results, stk_error *err);
/* For a model that pools, whose steps sample no rows: those of the step just collected, each pooling.width
 * wide. They last until the next model_forward. */
const float *model_pooled_rows(const model *self);

#endif
