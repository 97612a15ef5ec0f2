/* Growing arrays. */
#include "base/array.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    FIRST_CAPACITY = 16
};

bool array_reserve(void *items_address, size_t *capacity, size_t needed, size_t item_bytes)
{
    if (needed <= *capacity)
        return true;
    if (needed > SIZE_MAX / 2 / item_bytes)
        return false;
    size_t grown = MAX(needed, MAX(*capacity * 2, FIRST_CAPACITY));
    void *items;
    memcpy(&items, items_address, sizeof items);
    items = realloc(items, grown * item_bytes);
    if (!items)
        return false;
    memcpy(items_address, &items, sizeof items);
    *capacity = grown;
    return true;
}
