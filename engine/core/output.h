/* What a request's samples become: finished choices, and events. For the thread that has the request. */
#ifndef STOKER_ENGINE_CORE_OUTPUT_H
#define STOKER_ENGINE_CORE_OUTPUT_H

#include "engine/core/request.h"

/* Fails if the device could choose no token. */
bool output_check_result(const sample_result *result, stk_error *err);
/* Takes the device's result for a position of the prompt. */
bool output_take_score(request *self, const sample_result *result, stk_error *err);
/* Takes a choice's next token, and sets its `finish` if that was the last. */
bool output_take_token(choice *self, const sample_result *result, stk_error *err);
void output_abort(choice *self);

/* These three give NULL when memory runs out. */
event_node *output_accepted_event(const request *self, const prompt *source);
/* All that the choice has made since its last event. */
event_node *output_event(choice *self, double now);
event_node *output_values_event(const request *self, double now);
/* A success if `outcome` is NULL. */
event_node *output_end_event(request *self, const stk_error *outcome, double now);

#endif
