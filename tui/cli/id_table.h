/* A mark for each of many names, kept in a temporary file so that memory does not grow with their number. */
#ifndef STOKER_TUI_CLI_ID_TABLE_H
#define STOKER_TUI_CLI_ID_TABLE_H

#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

typedef struct {
    FILE *file;
    uint64_t slot_count;
} id_table;

bool id_table_open(id_table *self, uint64_t most_names, stk_error *err);
/* Accepts a zeroed table. */
void id_table_close(id_table *self);
/* Gives a name a mark other than 0, and tells the one that it had, or 0. */
bool id_table_exchange(id_table *self, const char *name, size_t length, uint8_t mark, uint8_t *previous,
                       stk_error *err);

#endif
