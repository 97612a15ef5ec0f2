/* What the routes that give numbers and no text have in common. Each input is a request of its own, and the
 * reply goes out when the last has ended. */
#ifndef STOKER_ENGINE_API_POOLING_H
#define STOKER_ENGINE_API_POOLING_H

#include "engine/api/parameters.h"

typedef struct pooling pooling;

typedef struct {
    const char *id_prefix;
    /* One input's entry in the reply. */
    json_t *(*make_item)(pooling *self, api_call *call, int index, const stk_event *event);
    /* Adds the items to the reply. NULL lists them as `data`. */
    void (*add_items)(pooling *self, api_call *call);
} pooling_route;

struct pooling {
    const pooling_route *route;
    json_t *reply;
    json_t *items; /* in the order of the inputs */
    int64_t value_count;
    bool as_base64;
    bool by_token; /* an item has a row for each token */
};

/* Reads the fields that all of these routes take. The call owns the result, which is NULL if it has failed.
 */
pooling *pooling_open(api_call *call, const pooling_route *route, stk_request *request);
/* Makes room for `count` inputs, from the field `name`. */
bool pooling_expect(pooling *self, api_call *call, size_t count, const char *name);

#endif
