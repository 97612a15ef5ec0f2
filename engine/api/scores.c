/* POST /score and /rerank: one number for each pair of texts. */
#include <stdlib.h>

#include "base/array.h"
#include "engine/api/pooling.h"
#include "engine/api/routes.h"

/* One half of the pairs: a text, or a list of them. */
typedef struct {
    const char *name;
    json_t *value;
    size_t count;
} side;

/* `names` are the field's spellings, ended by NULL. */
static side read_side(api_call *call, const char *const *names)
{
    const char *const *name = names;
    while (*name && !json_member(call->body, *name))
        name++;
    side found = {.name = *name ? *name : names[0]};
    field_require(call, call->body, found.name);
    found.value = json_member(call->body, found.name);
    found.count = json_is_array(found.value) ? json_array_size(found.value) : 1;
    return found;
}

/* Jina's and Cohere's clients may wrap a text in an object. */
static json_t *text_at(api_call *call, side texts, size_t index)
{
    json_t *item = json_is_array(texts.value) ? json_array_get(texts.value, index) : texts.value;
    json_t *text = json_is_object(item) ? json_member(item, "text") : item;
    if (!json_is_string(text))
        call_refuse(call, texts.name, "%s must be a string or an object with `text`, or a list of those",
                    texts.name);
    return text;
}

static void submit_pairs(pooling *self, api_call *call, stk_request *request, side first, side second)
{
    if (first.count != 1 && first.count != second.count)
        call_refuse(call, first.name, "%s must hold one text, or as many as %s: %zu, not %zu", first.name,
                    second.name, second.count, first.count);
    if (!pooling_expect(self, call, second.count, second.name))
        return;
    request->task = STK_TASK_SCORE;
    for (size_t i = 0; i < second.count; i++) {
        const json_t *query = text_at(call, first, first.count == 1 ? 0 : i);
        const json_t *document = text_at(call, second, i);
        request->text = json_string_value(query);
        request->text_length = json_string_length(query);
        request->second_text = json_string_value(document);
        request->second_text_length = json_string_length(document);
        call_submit(call, (int)i, request);
    }
}

static json_t *score_item(pooling *self, api_call *call, int index, const stk_event *event)
{
    (void)self;
    (void)call;
    return json_pack("{si ss sf}", "index", index, "object", "score", "score", (double)event->values[0]);
}

void handle_score(api_call *call)
{
    static const pooling_route route = {"score-", score_item, NULL};
    stk_request request = STK_REQUEST_INIT;
    pooling *self = pooling_open(call, &route, &request);
    side first = read_side(call, (const char *const[]){"text_1", "queries", "data_1", NULL});
    side second = read_side(call, (const char *const[]){"text_2", "documents", "items", "data_2", NULL});
    if (self)
        submit_pairs(self, call, &request, first, second);
}

static side read_documents(api_call *call)
{
    return read_side(call, (const char *const[]){"documents", NULL});
}

static json_t *ranked_item(pooling *self, api_call *call, int index, const stk_event *event)
{
    (void)self;
    json_t *item = json_pack("{si sf}", "index", index, "relevance_score", (double)event->values[0]);
    if (field_flag(call, call->body, "return_documents", true))
        call_put(call, item, "document",
                 json_pack("{sO}", "text", text_at(call, read_documents(call), (size_t)index)));
    return item;
}

static double number_in(const void *item, const char *key)
{
    return json_number_value(json_object_get(*(json_t *const *)item, key));
}

static int best_first(const void *first, const void *second)
{
    double lead = number_in(second, "relevance_score") - number_in(first, "relevance_score");
    if (lead == 0)
        lead = number_in(first, "index") - number_in(second, "index");
    return (lead > 0) - (lead < 0);
}

static void add_ranking(pooling *self, api_call *call)
{
    size_t count = json_array_size(self->items);
    size_t top_count = (size_t)field_integer(call, call->body, "top_n", 0, 0);
    json_t **items = calloc(count, sizeof *items);
    if (!items) {
        call_check(call, false);
        return;
    }
    for (size_t i = 0; i < count; i++)
        items[i] = json_array_get(self->items, i);
    qsort(items, count, sizeof *items, best_first);
    for (size_t i = 0; i < (top_count > 0 ? MIN(top_count, count) : count); i++)
        push_to_field(call, self->reply, "results", json_incref(items[i]));
    free(items);
}

void handle_rerank(api_call *call)
{
    static const pooling_route route = {"rerank-", ranked_item, add_ranking};
    const json_t *body = call->body;
    stk_request request = STK_REQUEST_INIT;
    pooling *self = pooling_open(call, &route, &request);
    side query = read_side(call, (const char *const[]){"query", NULL});
    if (json_is_array(query.value))
        call_refuse(call, "query", "query must be one text; /score takes lists of pairs");
    /* The reply reads these two again. */
    field_integer(call, body, "top_n", 0, 0);
    field_flag(call, body, "return_documents", true);
    field_forbid(call, body, "max_tokens_per_doc", "use truncate_prompt_tokens");
    field_forbid(call, body, "rank_fields", "put what is to be ranked in each document's text");
    if (self)
        submit_pairs(self, call, &request, query, read_documents(call));
}
