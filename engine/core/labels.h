/* A chat model as a classifier. Each label is a choice that scores its answer behind the shared prompt. */
#ifndef STOKER_ENGINE_CORE_LABELS_H
#define STOKER_ENGINE_CORE_LABELS_H

#include "engine/core/request.h"

/* At intake. Builds the prompt too. */
bool labels_prepare(request *self, prompt *source, stk_error *err);
/* Takes the scores of some of a choice's tokens. */
bool labels_take_scores(choice *self, const sample_result *results, int count, stk_error *err);
/* Once every choice has all its scores, makes the request's values of them. */
void labels_finish(request *self);

#endif
