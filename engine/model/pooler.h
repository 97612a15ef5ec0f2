/* A model's task, and what turns its hidden states into results if it does not generate. */
#ifndef STOKER_ENGINE_MODEL_POOLER_H
#define STOKER_ENGINE_MODEL_POOLER_H

#include "engine/model/model.h"
#include "engine/model/spec.h"
#include "engine/weights/head.h"

/* Starts as zeros, which is a model that generates. */
typedef struct {
    model_task task;
    pooling_kind kind;
    dense_chain chain;
    int32_t *tokens; /* if the chain is their rows of the output matrix; NO_INDEX without a tokenizer */
    int token_count;
    int computed_width; /* of a row as it leaves the device */

    /* On the host, a row is then cut to `width`, or becomes its second value less its first. */
    int width;
    bool subtracts;
    float offset; /* added to each value */
    pooled_activation activation;
    char **labels;
    int label_count;
    int max_length; /* that it was trained with, or 0 */
} pooler_spec;

/* `self` is to be freed even after a failure. */
bool pooler_describe(pooler_spec *self, const json_t *config, const model_spec *spec,
                     const model_options *options, stk_error *err);
/* Whether it knows which rows to read from a checkpoint. */
bool pooler_check_tokens(const pooler_spec *self, stk_error *err);
/* In place, from rows of computed_width to rows of width. */
void pooler_finish(const pooler_spec *self, float *rows, int row_count);
void pooler_free(pooler_spec *self);

/* The parts of pooler_describe: classifier.c, and modules.c for a folder from sentence-transformers. */
bool classifier_describe(pooler_spec *self, const json_t *config, const model_spec *spec, stored_head head,
                         const model_options *options, stk_error *err);
bool modules_describe(pooler_spec *self, const char *folder, stk_error *err);

#endif
