/* A model on a device: what the engine's core needs in order to load one and to run steps on it. */
#ifndef STOKER_ENGINE_MODEL_MODEL_H
#define STOKER_ENGINE_MODEL_MODEL_H

#include "base/json.h"
#include "kernels/backend.h"

enum {
    MAX_CACHE_GROUPS = 4,
    MAX_STEPS_IN_FLIGHT = 2
};

typedef struct model model;

typedef struct {
    const char *dtype;        /* "auto" or NULL, "bfloat16", "float16", "half", "float32", "float" */
    const char *quantization; /* NULL, or "fp8", "int8" or "int4" to quantise plain weights as they load */
    const char *cache_dtype;  /* "auto" or NULL, "fp8" */
    int max_length;           /* 0 is the model's own; more than that is refused */
    int max_sequences;        /* in a step; also the number of slots */
    int max_batch_tokens;     /* in a step */
    int block_size;
    bool eager; /* no graphs */
} model_options;

/* Layers that keep the same positions, and so share a block table. */
typedef struct {
    int window;         /* a query sees this many positions, its own included; 0 is all */
    size_t block_bytes; /* for all of the group's layers */
} cache_group_info;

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
    size_t workspace_bytes; /* the most that the largest step needs; taken only as steps grow */
    int group_count;
    cache_group_info groups[MAX_CACHE_GROUPS];
} model_info;

/* Understands the config and sizes everything. Quick, and takes no device memory. Any thread. */
model *model_create(const backend *target, const json_t *config, const model_options *options,
                    stk_error *err);
/* Corrects the sizes for the modules that a quantised checkpoint stores otherwise than its config suggests.
 * If `folder` has no sound weights, the sizes stay as they are and a load will say why. */
void model_survey(model *self, const char *folder);
const model_info *model_describe(const model *self);
/* For trials of single ops: the first layer's attention, and the first experts, of which only the matrices'
 * shapes and the plain values count. False for a dense model. */
attention_shape model_attention_shape(const model *self);
bool model_experts_shape(const model *self, experts_args *shape);
/* Any thread, once no step is in flight. Accepts NULL. */
void model_free(model *self);

/* Called on the thread that called model_load. Returning false cancels the load. */
typedef bool model_progress(void *context, size_t done_bytes, size_t total_bytes);

/* Reads the safetensors in `folder` onto the device, or makes random weights if it is NULL. Any thread.
 * `progress` may be NULL. After a failure the model can only be freed. */
bool model_load(model *self, const char *folder, model_progress *progress, void *context, stk_error *err);

/* The rest belongs to the step thread. */

/* Gives a cache group blocks 0 to block_count - 1. Blocks that remain keep their contents. Fails with
 * STK_NO_MEMORY and no change if the device is full. No step in flight may use a block that goes. */
bool model_resize_cache(model *self, int group, int block_count, stk_error *err);
/* The workspace taken so far. */
size_t model_workspace_bytes(const model *self);
/* How many rows have chosen each expert, as [sparse layer][expert], as of a few collected steps ago. The rows
 * that pad a recorded step count too. NULL for a dense model. */
const uint32_t *model_expert_loads(const model *self);

typedef struct {
    const int32_t *tokens; /* ids, or PENDING_TOKEN(slot) for what an earlier step sampled */
    int token_count;
    int computed_count; /* positions already in the cache, or put there by earlier steps in flight */
    int output_count;   /* logits are wanted for this many of the last tokens */
    /* Indexed by position / block_size. Entries wholly before the first token's window are not read. */
    const int32_t *blocks[MAX_CACHE_GROUPS];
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
 * A call that fails abandons its step, which is then not collected. */
bool model_forward(model *self, const step_sequence *sequences, int sequence_count, stk_error *err);
bool model_sample(model *self, const step_sampling *sampling, stk_error *err);
/* Whether model_collect would return without waiting. Always true on the CPU. */
bool model_step_finished(model *self);
/* `results` has one entry for each row, and lasts until the next model_forward. */
bool model_collect(model *self, const sample_result **results, stk_error *err);

#endif
