/* The draft model or the draft head of a model that is being read. */
#ifndef STOKER_ENGINE_CORE_SERVED_DRAFT_H
#define STOKER_ENGINE_CORE_SERVED_DRAFT_H

#include "engine/core/served.h"

/* Once the model has been sized. Sets `draft`, if its speculation calls for one. */
bool served_read_draft(served_model *self, const backend *target, const hub_options *hub, stk_error *err);
/* Once the tokenizer has been read. */
bool served_check_draft_vocabulary(const served_model *self, stk_error *err);

#endif
