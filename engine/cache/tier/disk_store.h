/* Blocks in a folder, up to a number of bytes; the least recently used go first. It keeps the accounts, and
 * leaves the files to its worker. One thread. */
#ifndef STOKER_ENGINE_CACHE_TIER_DISK_STORE_H
#define STOKER_ENGINE_CACHE_TIER_DISK_STORE_H

#include "engine/cache/tier/host_store.h"

typedef struct disk_store disk_store;

/* Takes in what earlier runs left in its own folder under `path`. */
disk_store *disk_store_open(const char *path, uint64_t limit_bytes, connector_wake *wake, void *context,
                            stk_error *err);
/* Completes the writes. Accepts NULL. */
void disk_store_close(disk_store *self);

/* Whether a read is worth waiting for. */
bool disk_store_offers(const disk_store *self, const digest *name);
/* Notes that a batch has used the block. False if it has no such block. */
bool disk_store_use(disk_store *self, const digest *name, uint64_t batch);
/* These two take a block at rest, which is so again after disk_store_poll has seen the end. A write never
 * replaces what the block's own batch or a later one has used, and may do nothing. */
bool disk_store_read(disk_store *self, host_block *block);
void disk_store_write(disk_store *self, host_block *block);
/* Takes in the reads and writes that have ended, and drops from `memory` what could not be read. */
void disk_store_poll(disk_store *self, host_store *memory);
void disk_store_remove_all(disk_store *self);

#endif
