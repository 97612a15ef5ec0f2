/* The engine's side of its KV connector. Each function does nothing if there is none. */
#ifndef STOKER_ENGINE_CORE_OFFLOADING_H
#define STOKER_ENGINE_CORE_OFFLOADING_H

#include "engine/core/runner.h"

/* Before the threads start, and after they have ended. */
bool offloading_open(stk_engine *engine, const stk_engine_options *options, stk_error *err);
void offloading_close(stk_engine *engine);

/* On the loader, once a model's weights have been read: works out the root of its blocks' names. `stamp` is
 * its folder's from before the read. */
void offloading_identify(const stk_engine *engine, served_model *served, digest stamp);
/* For a runner's new cache. */
void offloading_attach(runner *self);

/* The rest belongs to the step thread. After each turn: */
void offloading_advance(stk_engine *engine);
/* Before cache memory is unmapped. */
void offloading_wait(stk_engine *engine);
/* After a step has failed, and its sequences have been released. */
void offloading_discard(stk_engine *engine);
void offloading_forget(stk_engine *engine);

#endif
