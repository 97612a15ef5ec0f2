/* A model has a runner for each replica of data parallelism, and so usually one. Each has its own requests,
 * scheduler and cache; their weights come and go together. The step thread's, but for the first. */
#ifndef STOKER_ENGINE_CORE_REPLICAS_H
#define STOKER_ENGINE_CORE_REPLICAS_H

#include "engine/core/runner.h"

/* Gives the first, from which `twin` leads to the others. */
runner *replicas_create(stk_engine *engine, served_model *served, stk_error *err);
void replicas_end_all(served_model *served, const stk_error *outcome);
/* Ends their requests, frees their weights, and takes them out of the engine. */
void replicas_remove(served_model *served, const stk_error *outcome);

/* Of those that only prefill, or of the others: the one where the request would cost least, by what is
 * cached there and what else runs there. */
runner *replicas_choose(runner *first, request *item, bool only_prefills);
/* After each runner has had its turn: sends the steps of those that step together. */
void replicas_start_rounds(stk_engine *engine);

/* NULL if all are idle. */
const request *replicas_oldest(const served_model *served);
stk_model_stats replicas_counters(const runner *first);

#endif
