/* Finding a model's folder: on disk, in a cache, or by downloading it from the hub or from a bucket.
 * Any thread. */
#ifndef STOKER_ENGINE_WEIGHTS_HUB_H
#define STOKER_ENGINE_WEIGHTS_HUB_H

#include <limits.h>
#include <stdint.h>

#include "base/error.h"

/* Called on the resolving thread, several times a second, while it waits for the network. The counts cover
 * all the files that were missing; both are 0 until they are known. Returning false cancels, and what has
 * arrived is kept for the next attempt. */
typedef bool hub_progress(void *context, const char *file, uint64_t done_bytes, uint64_t total_bytes);

typedef struct {
    bool without_weights;   /* the config, the tokenizer and the template are enough */
    bool local_only;        /* never use the network; what is missing is STK_NOT_FOUND */
    bool refresh;           /* ask the hub for the revision's newest commit even if the cache has one */
    hub_progress *progress; /* or NULL */
    void *context;
} hub_options;

enum {
    HUB_ID_BYTES = 256
};

typedef struct {
    char folder[PATH_MAX];
    char id[HUB_ID_BYTES]; /* "org/name", "s3://...", or empty for a folder that was named by its path */
} hub_location;

/* `name` is a folder, an alias from configs/aliases.json, org/name[@revision] or s3://bucket/prefix, tried
 * in that order. A hub's model that is complete in the cache is found without the network. Cancelling is
 * STK_CANCELLED. */
bool hub_resolve(const char *name, const hub_options *options, hub_location *location, stk_error *err);

#endif
