/* Arrays, fixed and growing, and the small arithmetic that goes with sizes. */
#ifndef STOKER_BASE_ARRAY_H
#define STOKER_BASE_ARRAY_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/param.h> /* MIN and MAX */

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CEIL_DIV(value, unit) (((value) + (unit)-1) / (unit))
#define ROUND_UP(value, unit) (CEIL_DIV(value, unit) * (unit))

/* Grows the heap array `items`, whose `capacity` is a size_t, to hold `needed` items. When memory runs
 * out it gives false and leaves the array as it was. */
#define ARRAY_RESERVE(items, capacity, needed) array_reserve(&(items), &(capacity), needed, sizeof *(items))

bool array_reserve(void *items_address, size_t *capacity, size_t needed, size_t item_bytes);

#endif
