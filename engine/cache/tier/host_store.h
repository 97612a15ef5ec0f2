/* Blocks of any sizes in one stretch of host memory. A hand goes round it as on a clock, and replaces the
 * blocks that have not been used since it last passed. One thread. */
#ifndef STOKER_ENGINE_CACHE_TIER_HOST_STORE_H
#define STOKER_ENGINE_CACHE_TIER_HOST_STORE_H

#include <stdint.h>
#include <sys/queue.h>

#include "engine/cache/connector.h"

typedef enum {
    HOST_BLOCK_AT_REST,
    HOST_BLOCK_UNSETTLED, /* saved by a batch that has not been settled */
    HOST_BLOCK_READING,   /* from the disk */
    HOST_BLOCK_WRITING,
} host_block_state;

typedef struct host_block {
    named_block named; /* first, as the key of the index */
    char *data;
    struct host_block *higher; /* the next in memory */
    bool listed;
    bool used;
    uint64_t batch; /* the latest that used it */
    host_block_state state;
    STAILQ_ENTRY(host_block) link; /* the owner's, while it is unsettled */
} host_block;

typedef struct {
    char *end;
    host_block start; /* of no size, before all the others */
    host_block *hand; /* the next block goes after this one */
    void *index;
    /* A block stays where it is while it has a later batch than this, or is not at rest. */
    uint64_t settled_batch;
} host_store;

/* The memory is the caller's. */
void host_store_init(host_store *self, char *memory, size_t bytes);
void host_store_free(host_store *self);
bool host_store_could_hold(const host_store *self, size_t bytes);
host_block *host_store_find(const host_store *self, const digest *name);
/* Makes room for a block that it does not have. NULL if too many have to stay. */
host_block *host_store_add(host_store *self, const named_block *named);
/* The block is no longer found, and its room is reused once it need not stay. */
void host_store_drop(host_store *self, host_block *block);
void host_store_drop_all(host_store *self);

#endif
