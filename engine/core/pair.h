/* The prompt for two texts that are to be scored. Any thread. */
#ifndef STOKER_ENGINE_CORE_PAIR_H
#define STOKER_ENGINE_CORE_PAIR_H

#include "engine/core/prompt.h"

bool pair_build(prompt *self, const served_model *served, const stk_request *params, stk_error *err);

#endif
