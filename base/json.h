/* JSON through jansson. The caller owns each returned reference. */
#ifndef STOKER_BASE_JSON_H
#define STOKER_BASE_JSON_H

#include <jansson.h>

#include "base/error.h"

/* Standard JSON of any type; strings may hold \u0000. */
json_t *json_parse(const char *text, size_t length, stk_error *err);
/* A file that holds one object, as Python writes it. Integers past 64 bits become reals, Infinity becomes
 * 1e308 and NaN becomes null. A missing file is STK_NOT_FOUND. */
json_t *json_read_object(const char *path, stk_error *err);
/* The member `key`, or NULL if it is absent or null, or if `object` is not an object. Borrowed. */
json_t *json_member(const json_t *object, const char *key);
/* json_dumps, but NULL if memory ran out at any point. The caller frees it. */
char *json_text(const json_t *value, size_t flags);
/* Whether jansson has found no memory on this thread since the last call. It does not always say: it may
 * leave out an optional member, or blame its input. */
bool json_was_starved(void);

#endif
