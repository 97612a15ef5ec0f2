/* Moves a sequence's blocks between the paged cache and its connector. What is restored enters the prefix
 * index, where the sequence then finds it like any other hit. The step thread's. */
#ifndef STOKER_ENGINE_CACHE_OFFLOAD_H
#define STOKER_ENGINE_CACHE_OFFLOAD_H

#include "engine/cache/kv_cache.h"

typedef enum {
    RESTORE_DONE,     /* or there was nothing to restore */
    RESTORE_FETCHING, /* call it again */
    RESTORE_LACKS_ROOM,
} restore_outcome;

/* For empty tables. Restores the longest prefix of the first `usable_count` tokens that is to be had, if the
 * cache has room for all `token_count`. */
restore_outcome offload_restore(kv_cache *cache, cache_tables *tables, const int32_t *tokens,
                                int usable_count, int token_count);
/* Saves the published blocks of tables that are about to be released. Their steps have been queued. */
void offload_save(kv_cache *cache, cache_tables *tables, const int32_t *tokens, int prompt_count);

#endif
