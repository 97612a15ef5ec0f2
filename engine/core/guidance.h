/* Turns a request's format, tool choice and reasoning budget into its choices' constraints. For intake. */
#ifndef STOKER_ENGINE_CORE_GUIDANCE_H
#define STOKER_ENGINE_CORE_GUIDANCE_H

#include "engine/core/request.h"

bool guidance_prepare(request *self, const prompt *source, stk_error *err);

#endif
