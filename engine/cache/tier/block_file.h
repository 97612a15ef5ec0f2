/* One block as a file, named by the block's name in hexadecimal. docs/offloading.md gives the format. The
 * folder is an open descriptor. Any thread. */
#ifndef STOKER_ENGINE_CACHE_TIER_BLOCK_FILE_H
#define STOKER_ENGINE_CACHE_TIER_BLOCK_FILE_H

#include "engine/cache/connector.h"

enum {
    BLOCK_FILE_HEADER_BYTES = 32
};

/* False if a file of this name is not a block's. */
bool block_file_parse_name(const char *file_name, digest *name);
/* Leaves no file if it fails. A full disk is STK_NO_MEMORY. */
bool block_file_write(int folder, const named_block *block, const char *data, stk_error *err);
/* A missing file is STK_NOT_FOUND. */
bool block_file_read(int folder, const named_block *block, char *data, stk_error *err);
/* Dates the file to now. */
void block_file_touch(int folder, const digest *name);
void block_file_remove(int folder, const digest *name);

#endif
