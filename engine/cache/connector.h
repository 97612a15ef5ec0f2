/* A KV connector brings blocks into a cache from elsewhere: from where it has saved them, or from another
 * replica's cache.
 *
 * The step thread's. No call waits, except `advance` when told to. A connector's copies go into the device's
 * own queue, so they follow the steps launched before the call and precede those launched after it. */
#ifndef STOKER_ENGINE_CACHE_CONNECTOR_H
#define STOKER_ENGINE_CACHE_CONNECTOR_H

#include <stdint.h>

#include "base/digest.h"
#include "base/error.h"

typedef struct {
    digest name; /* stands for everything that decides the block's bytes, in any process */
    size_t bytes;
    /* By these, the prefix index of each of the model's replicas knows it. */
    int group;
    uint64_t key;
    const int32_t *tokens;
} named_block;

/* A block of the cache's own. */
typedef struct {
    int32_t number; /* in its group */
    void *address;  /* in device memory; NULL if ranks have it */
} block_place;

typedef enum {
    BLOCK_ABSENT,
    BLOCK_DISTANT, /* it has to be fetched; that ends, in bounded time, with one of the other two */
    BLOCK_READY,
} block_presence;

typedef enum {
    SAVE_QUEUED,
    SAVE_NEEDLESS, /* it has the block, which now counts as recently used */
    SAVE_REFUSED,  /* it has no room for now */
} save_outcome;

/* Asks for a turn of the step thread, since an answer may have changed. Any thread. */
typedef void connector_wake(void *context);

typedef struct kv_connector kv_connector;

struct kv_connector {
    block_presence (*find)(kv_connector *self, const named_block *block);
    /* Starts to bring a distant block near, unless that is under way. False if it can start no more now. */
    bool (*fetch)(kv_connector *self, const named_block *block);
    /* Of a ready block. */
    void (*load)(kv_connector *self, const named_block *block, block_place target);

    /* The rest are all NULL in a connector that keeps no blocks itself. */

    /* From device memory. Nothing of it leaves the process before the second `advance` after this, by when
     * the steps that wrote it have been collected, or before one that waits. */
    save_outcome (*save)(kv_connector *self, const named_block *block, const void *source);
    /* Called after each turn. With `waits`, it returns once the device has made every copy, and fails if the
     * device has. */
    bool (*advance)(kv_connector *self, bool waits, stk_error *err);
    /* A step has failed, so the saves that have not left the process may hold anything. */
    void (*discard)(kv_connector *self);
    /* Drops every block. */
    void (*forget)(kv_connector *self);
    /* After an `advance` that waits. Completes the saves. */
    void (*close)(kv_connector *self);
};

#endif
