/* A model's weights on the device, and the list of stored tensors that they are made from. */
#ifndef STOKER_ENGINE_MODEL_WEIGHTS_H
#define STOKER_ENGINE_MODEL_WEIGHTS_H

#include "engine/model/family.h"
#include "engine/model/pooler.h"
#include "engine/model/share.h"
#include "engine/weights/scheme.h"
#include "kernels/backend.h"

typedef struct {
    matrix weight;
    const float *bias; /* or NULL */
    adapted_kind adapted;
    int adapted_index; /* among the model's projections that an adapter may change */
} projection;

typedef struct {
    projection query_down;
    norm_weights query_down_norm;
    projection latents;
    norm_weights norm;
    matrix key_up;
    matrix value_up;
} latent_weights;

typedef struct {
    const float *convolution;
    const float *decay_logs;
    const float *step_biases;
    norm_weights norm;
} delta_weights;

typedef struct {
    projection query;
    projection keys_and_values;
    projection output;
    norm_weights norm;
} cross_weights;

typedef struct {
    norm_weights attention_norm;
    projection qkv; /* any mixer's input: for latent attention, only the queries */
    projection attention_gate;
    latent_weights latent;
    delta_weights delta;
    norm_weights query_norm;
    norm_weights key_norm;
    const float *sinks; /* or NULL */
    projection attention_output;
    norm_weights attention_output_norm;
    cross_weights cross;
    norm_weights mlp_norm;
    projection up; /* after the gate, if there is one */
    projection down;
    projection router;
    const float *choice_bias; /* or NULL */
    projection expert_up;
    projection expert_down;
    projection shared_weight;
    norm_weights mlp_output_norm;
} layer_weights;

typedef enum {
    PART_MATRIX,
    PART_NORM_WEIGHT,
    PART_BIAS,
    PART_VECTOR,
    PART_PADDING, /* which no checkpoint has: zeros, and in a vector the offset */
} part_kind;

/* One stored tensor, or one expert's share of it, and where it goes. */
typedef struct {
    part_kind kind;
    const model_family *family; /* whose name it goes by */
    weight_role role;
    const char *folder; /* within the model's, if it is stored in one of its own; or NULL */
    int layer;          /* or NO_INDEX */
    int expert;         /* or NO_INDEX */
    int row_count;
    int column_count; /* as stored; the target may have more, which are zeros */
    int stored_rows;  /* of a tensor from which it picks some; otherwise 0 */
    int first_stored_row;
    int stored_columns; /* of a tensor from which it takes a run; otherwise 0 */
    int first_stored_column;
    bool absent;     /* it is another rank's, so it is checked and not read */
    bool skips_rows; /* it takes every other one */
    bool turned;     /* its columns are the stored rows that it picks, and its rows the stored columns */
    const projection *owner; /* whose matrix it fills, if an adapter may change that; or NULL */
    const matrix *target;    /* a matrix fills rows of this, from first_row */
    int first_row;
    float *vector; /* the other kinds fill this */
    float offset;  /* added to its stored values */
} weight_part;

static inline int part_row_step(const weight_part *part)
{
    return part->skips_rows ? 2 : 1;
}

static inline int part_stored_columns(const weight_part *part)
{
    return part->stored_columns ? part->stored_columns : part->column_count;
}

typedef struct {
    matrix embedding;
    matrix positions;
    matrix segments;
    norm_weights embedding_norm;
    layer_weights layers[MAX_LAYERS];
    norm_weights final_norm;
    rope_spec *ropes; /* a copy of the spec's */
} stack_weights;

typedef struct {
    stack_weights text;
    projection head;
    projection pooler[MAX_DENSE_LAYERS];
    projection patches;
    stack_weights tower;
    norm_weights second_norm;
    stack_weights resampler;
    norm_weights token_norm; /* a draft head's */
    norm_weights
        connector_norm; /* this and the next take a tower's rows in, or those of a draft head's base */
    projection connector[MAX_DENSE_LAYERS];
    norm_weights tap_norms[MAX_TAPS];
    projection tap_connectors[MAX_TAPS][MAX_DENSE_LAYERS];
    matrix no_tokens; /* a table without rows, through which only images' tokens find one */

    const projection *adaptable[MAX_LAYERS * ADAPTED_KINDS];
    int adaptable_count;
    weight_part *parts;
    size_t part_count;
    size_t part_capacity;
    uint64_t parameter_count;
    size_t bytes;
    size_t step_read_bytes;
    stk_error cut_group; /* names a weight whose share ends within a group, and so cannot be loaded */
} model_weights;

typedef struct {
    quantization quantized;
    bool reordered; /* it has a column_order */
} matrix_format;

typedef struct {
    const backend *target;
    const architecture *design;
    const pooler_spec *pooler;
    const model_weights *base; /* a draft head's, or NULL */
    const model_share *share;
    dtype type;
    weight_scheme scheme;
    /* For each part, what a checkpoint calls for in place of the scheme's format; or NULL. The parts are the
     * same whatever the formats. */
    const matrix_format *formats;
} weights_plan;

enum {
    PART_NAME_BYTES = 256
};

/* The module's name that one of its family's patterns gives a part. */
void part_name(char name[PART_NAME_BYTES], const char *prefix, const char *pattern, const weight_part *part);
/* Places every weight in the memory at `base`. With a NULL base it only sizes and checks them. */
bool weights_lay_out(model_weights *self, const weights_plan *plan, char *base, stk_error *err);
void weights_free(model_weights *self);

#endif
