/* Finding each of a model's weights in a checkpoint. */
#ifndef STOKER_ENGINE_MODEL_BINDING_H
#define STOKER_ENGINE_MODEL_BINDING_H

#include "engine/model/weights.h"
#include "engine/weights/stored_matrix.h"

/* Row i of a part is row first_row + i * row_step of a stored matrix. */
typedef struct {
    stored_matrix stored;
    int first_row;
    int row_step;
    int first_column; /* unless the stored matrix could be narrowed to the part's columns */
} part_source;

/* Starts as zeros. Each array has one entry for each part. */
typedef struct {
    checkpoint *stored;
    checkpoint *modules[MAX_DENSE_LAYERS]; /* of the pooler's layers that have their own */
    size_t part_count;
    part_source *sources;
    matrix_format *formats; /* as a weights_plan takes them; NULL unless the checkpoint is quantised */
    size_t expanded_count;  /* quantised parts that cannot stay so */
    const char *expanded_example;
} binding;

/* A weight that is missing or misshapen is an error, and so is a tensor that nothing uses. */
bool binding_open(binding *self, const model_weights *weights, const weights_plan *plan, const char *folder,
                  stk_error *err);
/* Logs what a user should know before a load. */
void binding_report(const binding *self);
void binding_close(binding *self);

#endif
