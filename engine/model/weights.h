/* A model's weights on the device, and the list of stored tensors that they are made from. */
#ifndef STOKER_ENGINE_MODEL_WEIGHTS_H
#define STOKER_ENGINE_MODEL_WEIGHTS_H

#include "engine/model/family.h"
#include "engine/weights/scheme.h"
#include "kernels/backend.h"

typedef struct {
    matrix weight;
    const float *bias; /* or NULL */
} projection;

typedef struct {
    norm_weights attention_norm;
    projection qkv;
    norm_weights query_norm;
    norm_weights key_norm;
    const float *sinks; /* or NULL */
    projection attention_output;
    norm_weights attention_output_norm;
    norm_weights mlp_norm;
    projection up; /* after the gate, if there is one */
    projection down;
    projection router;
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
} part_kind;

/* One stored tensor, or one expert's share of it, and where it goes. */
typedef struct {
    part_kind kind;
    weight_role role;
    int layer;  /* or NO_INDEX */
    int expert; /* or NO_INDEX */
    int row_count;
    const matrix *target; /* a matrix fills rows of this, from first_row */
    int first_row;
    float *vector; /* the other kinds fill this */
} weight_part;

typedef struct {
    matrix embedding;
    matrix positions;
    layer_weights layers[MAX_LAYERS];
    norm_weights final_norm;
    projection head;
    float *rope_frequencies[MAX_ROPES];

    weight_part *parts;
    size_t part_count;
    size_t part_capacity;
    uint64_t parameter_count;
    size_t bytes;
    size_t step_read_bytes;
} model_weights;

typedef struct {
    quantization quantized;
    bool reordered; /* it has a column_order */
} matrix_format;

typedef struct {
    const backend *target;
    const model_family *family;
    const model_spec *spec;
    dtype type;
    weight_scheme scheme;
    /* For each part, what a checkpoint calls for in place of the scheme's format; or NULL. The parts are the
     * same whatever the formats. */
    const matrix_format *formats;
} weights_plan;

/* Places every weight in the memory at `base`. With a NULL base it only sizes and checks them. */
bool weights_lay_out(model_weights *self, const weights_plan *plan, char *base, stk_error *err);
void weights_free(model_weights *self);

#endif
