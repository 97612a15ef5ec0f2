/* Lays a struct and all that it points to in one malloc() block. Run the same code twice: first on {0}, where
 * it only measures and gets NULL pointers, then after pack_allocate. */
#ifndef STOKER_BASE_PACK_H
#define STOKER_BASE_PACK_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    char *block;
    size_t used;
} pack;

/* Makes a block of the size measured. The first thing taken is at its start, and frees it. */
bool pack_allocate(pack *self);
/* Room that is aligned for any of the project's types, and not cleared. */
void *pack_take(pack *self, size_t bytes);
void *pack_copy(pack *self, const void *source, size_t bytes);
/* Adds a NUL. */
const char *pack_text(pack *self, const char *text, size_t length);
/* NULL stays NULL. */
const char *pack_string(pack *self, const char *text);
/* An array of pointers, then the strings. */
const char *const *pack_strings(pack *self, const char *const *texts, int count);

#endif
