/* A decode replica's KV connector, which takes blocks from the caches of its model's prefill replicas.
 *
 * Ranks copy blocks in order with their steps. Were the sender still computing, the receiver would stand
 * still behind that prompt. So a block is distant until its replica is at rest, and fetching it only keeps
 * that replica from starting another step. The step thread's, but for the first two. */
#ifndef STOKER_ENGINE_CORE_REPLICA_CONNECTOR_H
#define STOKER_ENGINE_CORE_REPLICA_CONNECTOR_H

#include "engine/core/runner.h"

typedef struct replica_connector replica_connector;

/* False if memory runs out. */
bool replica_connector_attach(runner *owner);
/* Accepts NULL. */
void replica_connector_free(replica_connector *self);

/* Has the replica come to rest, and stay so until the owner has planned a step. */
void replica_connector_await(replica_connector *self, int index);
/* Whether that is asked of a replica, for any model. */
bool replica_connector_awaits(const stk_engine *engine, int index);
/* After each plan, and before its step: orders the copies of what was loaded. */
void replica_connector_flush(replica_connector *self);

#endif
