/* A request's way from a replica that only prefills to one that decodes. The step thread's.
 *
 * Its first choice runs on the prefill replica, and pauses at the prompt's last block end. Its blocks are
 * pinned there, and the request joins a decode replica's queue, where they are restored as any prefix is.
 * A decode replica waits for nothing of a prefill replica but its steps in flight, so pins always end. */
#ifndef STOKER_ENGINE_CORE_HANDOVER_H
#define STOKER_ENGINE_CORE_HANDOVER_H

#include "engine/core/runner.h"

/* Where a new request starts, in an engine that has prefill replicas. */
runner *handover_route(runner *first, request *item);
/* For a prefill replica: sends on the requests whose prompts it has computed. False if there were none. */
bool handover_pass_on(runner *self);
/* For a decode replica, between a plan and its step. */
void handover_follow_plan(runner *self, const step_plan *plan);

/* The blocks stay cached. Those that are reused before they have travelled are computed by the decode
 * replica. Does nothing to a request that has no pin. */
void handover_unpin(request *item);
/* Unpins what a cache of this size lacks. */
void handover_vacate(runner *self, int size);

#endif
