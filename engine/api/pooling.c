/* What the routes that give numbers and no text have in common. */
#include "engine/api/pooling.h"

#include <limits.h>
#include <stdlib.h>
#include <time.h>

#include "engine/api/envelope.h"

enum {
    MAX_INPUTS = 4096,
    MAX_VALUES = 1 << 24, /* in a reply */
};

static void free_pooling(void *state)
{
    pooling *self = state;
    json_decref(self->reply);
    json_decref(self->items);
    free(self);
}

pooling *pooling_open(api_call *call, const pooling_route *route, stk_request *request)
{
    const json_t *body = call->body;
    pooling *self = calloc(1, sizeof *self);
    if (!self) {
        call_check(call, false);
        return NULL;
    }
    call->state = self;
    call->free_state = free_pooling;
    char id[REPLY_ID_BYTES];
    make_reply_id(id, route->id_prefix);
    *self = (pooling){
        .route = route,
        .reply = json_pack("{ss ss sI}", "id", id, "object", "list", "created", (json_int_t)time(NULL)),
        .items = json_array(),
    };
    call_check(call, self->reply && self->items);
    request->model = field_word(call, body, "model");
    request->priority = field_integer(call, body, "priority", INT_MIN, 0);
    request->cache_salt = field_word(call, body, "cache_salt");
    request->truncate_prompt_tokens = field_integer(call, body, "truncate_prompt_tokens", -1, 0);
    /* vLLM has had all of these names for it. */
    request->raw_values =
        !field_flag(call, body, "use_activation", true) || !field_flag(call, body, "activation", true) ||
        !field_flag(call, body, "normalize", true) || !field_flag(call, body, "softmax", true);
    if (json_member(body, "truncation_side") && !value_is(json_member(body, "truncation_side"), "right"))
        call_refuse(call, "truncation_side", "truncation_side can only be right: the first tokens are kept");
    return call_failed(call) ? NULL : self;
}

static void take_output(pooling *self, api_call *call, int index, const stk_event *event)
{
    int64_t count = (int64_t)event->value_rows * event->value_width;
    self->value_count += count;
    if (self->value_count > MAX_VALUES)
        call_refuse(call, NULL, "the reply would hold over %d numbers; send fewer inputs at once",
                    MAX_VALUES);
    for (int64_t i = 0; i < count && !call_failed(call); i++)
        if (!isfinite(event->values[i]))
            call_fail(call, STATUS_INTERNAL, NULL,
                      "the model gave input %d a number that is not finite; try --dtype float32", index);
    if (!call_failed(call))
        call_check(call, json_array_set_new(self->items, (size_t)index,
                                            self->route->make_item(self, call, index, event)) == 0);
}

static void finish(pooling *self, api_call *call)
{
    if (self->route->add_items)
        self->route->add_items(self, call);
    else
        call_put(call, self->reply, "data", json_incref(self->items));
    json_int_t tokens = call->usage.prompt_tokens;
    call_put(
        call, self->reply, "usage",
        json_pack("{sI sI si}", "prompt_tokens", tokens, "total_tokens", tokens, "completion_tokens", 0));
    call_reply(call, json_incref(self->reply));
}

static void on_event(api_call *call, int work_index, const stk_event *event)
{
    pooling *self = call->state;
    if (event->kind == STK_EVENT_ACCEPTED && !json_member(self->reply, "model"))
        call_put(call, self->reply, "model", json_string(event->model));
    else if (event->kind == STK_EVENT_OUTPUT && event->values)
        take_output(self, call, work_index, event);
    else if (event->kind == STK_EVENT_END && call->unended_count == 0)
        finish(self, call);
}

bool pooling_expect(pooling *self, api_call *call, size_t count, const char *name)
{
    if (count == 0 || count > MAX_INPUTS)
        call_refuse(call, name, "%s must hold from 1 to %d items, not %zu", name, MAX_INPUTS, count);
    for (size_t i = 0; i < count && !call_failed(call); i++)
        call_push(call, self->items, json_null());
    call->works_name = name;
    return call_expect(call, (int)count, on_event);
}
