/* Which tasks a model can do. Any thread. */
#ifndef STOKER_ENGINE_CORE_TASK_H
#define STOKER_ENGINE_CORE_TASK_H

#include "engine/core/served.h"

/* Refuses a task that the model cannot do, and fields that do not go with the task. */
bool task_check(const stk_request *params, const served_model *served, stk_error *err);

/* Whether the model's pooler does the request's task. */
static inline bool task_pools(const stk_request *params, const served_model *served)
{
    return served->info.task != MODEL_GENERATES && params->task != STK_TASK_TOKENIZE;
}

#endif
