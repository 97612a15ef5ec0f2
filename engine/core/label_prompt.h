/* What a chat model is asked when it classifies among labels, and the answers that are scored. Any thread. */
#ifndef STOKER_ENGINE_CORE_LABEL_PROMPT_H
#define STOKER_ENGINE_CORE_LABEL_PROMPT_H

#include "engine/core/prompt.h"

/* Start from {0}, and free it even after a failure. */
typedef struct {
    prompt blank;                        /* the same question, about nothing */
    token_list answers[STK_MAX_CHOICES]; /* each follows either prompt */
} label_question;

/* Builds the request's own prompt into `source`, fitted so that the longest answer has room. */
bool label_question_build(label_question *self, prompt *source, const served_model *served,
                          const stk_request *params, stk_error *err);
void label_question_free(label_question *self);

#endif
