/* Tuned tilings of the experts op by batch size, in files laid out and named as vLLM's are. Any thread. */
#ifndef STOKER_ENGINE_MODEL_EXPERT_TABLE_H
#define STOKER_ENGINE_MODEL_EXPERT_TABLE_H

#include <limits.h>

#include "base/error.h"
#include "kernels/args.h"

enum {
    MAX_TABLE_ENTRIES = 64
};

typedef struct {
    int count;
    int batch_sizes[MAX_TABLE_ENTRIES];
    expert_tiling tilings[MAX_TABLE_ENTRIES];
} expert_table;

void expert_table_name(char name[NAME_MAX], const matrix *up, const char *device_name);
/* Reads the user's file of that name, or else the compiled-in one. With neither, the table is empty. */
bool expert_table_read(expert_table *self, const char *name, stk_error *err);
/* Replaces the user's file, and gives its path. */
bool expert_table_write(const expert_table *self, const char *name, char path[PATH_MAX], stk_error *err);
/* The tiling of the nearest batch size; all zeros from an empty table. */
expert_tiling expert_table_find(const expert_table *self, int row_count);

#endif
