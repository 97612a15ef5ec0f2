/* The device's one budget, which all models' weights and caches share. The step thread's.
 *
 * Whoever needs more than is free takes it from others, in this order: idle models' caches, what busy models'
 * caches hold beyond their share, idle models' weights, and last the caches and weights of models whose
 * requests all came later. So the oldest request can always run. Each replica has such a budget. */
#ifndef STOKER_ENGINE_CORE_MEMORY_H
#define STOKER_ENGINE_CORE_MEMORY_H

#include "engine/core/runner.h"

/* A cache_grow for a runner. It takes only what is free. */
void memory_grow_cache(void *context, int size);
/* For a runner whose last plan lacked blocks. `stalled` is whether it could plan nothing. True if it should
 * plan again at once. */
bool memory_balance(runner *self, bool stalled);
/* Makes `bytes` free for a model that has no weights yet, or changes nothing. `ticket` is an id that dates
 * the need. */
bool memory_claim(stk_engine *engine, size_t bytes, stk_id ticket);
/* The same for an adapter of a model that has its weights, whose own cache gives way first. That may shrink
 * even if this fails. */
bool memory_claim_beside(runner *self, size_t bytes, stk_id ticket);
/* Frees the weights and the cache, of all the model's replicas. Their requests go back to waiting. */
void memory_evict(runner *self);
/* The size that the cache could grow to now, with the other models' weights where they are. */
int memory_cache_limit(const runner *self);

#endif
