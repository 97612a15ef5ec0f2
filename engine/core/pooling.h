/* The tasks that a model's pooler does: their sequences, and the values that their rows become. */
#ifndef STOKER_ENGINE_CORE_POOLING_H
#define STOKER_ENGINE_CORE_POOLING_H

#include "engine/core/request.h"

/* At intake. An embedder's pair makes two choices, and anything else one. */
bool pooling_prepare(request *self, const prompt *source, stk_error *err);
void pooling_take_rows(choice *self, const step_sequence *chunk, const float *rows);
/* Once every choice has all its rows, makes the request's values of them. */
bool pooling_finish(request *self, stk_error *err);

void pooling_softmax(float *row, int width);

#endif
