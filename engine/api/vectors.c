/* POST /v1/embeddings, /classify and /pooling: numbers for each of a list of inputs, or for a conversation.
 */
#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "engine/api/pooling.h"
#include "engine/api/routes.h"

enum {
    MAX_SCORED_LABELS = 16384
};

static json_t *number_list(api_call *call, const float *values, int count)
{
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        call_push(call, list, json_real(values[i]));
    return list;
}

static json_t *base64_floats(const float *values, size_t count)
{
    uint32_t *words = malloc(count * sizeof *words);
    if (!words)
        return NULL;
    memcpy(words, values, count * sizeof *words);
    for (size_t i = 0; i < count; i++)
        words[i] = htole32(words[i]);
    buffer text = {0};
    base64_encode(words, count * sizeof *words, &text);
    json_t *string = text.failed ? NULL : json_stringn_nocheck(text.data, text.length);
    buffer_free(&text);
    free(words);
    return string;
}

static json_t *encoded_values(const pooling *self, api_call *call, const stk_event *event)
{
    if (self->as_base64)
        return base64_floats(event->values, (size_t)event->value_rows * (size_t)event->value_width);
    if (!self->by_token)
        return number_list(call, event->values, event->value_width);
    json_t *rows = json_array();
    for (size_t row = 0; row < (size_t)event->value_rows; row++)
        call_push(call, rows,
                  number_list(call, event->values + row * (size_t)event->value_width, event->value_width));
    return rows;
}

static void read_encoding(pooling *self, api_call *call, stk_request *request)
{
    const json_t *format = json_member(call->body, "encoding_format");
    const json_t *type = json_member(call->body, "embed_dtype");
    const json_t *order = json_member(call->body, "endianness");
    self->as_base64 = value_is(format, "base64");
    if (format && !self->as_base64 && !value_is(format, "float"))
        call_refuse(call, "encoding_format", "encoding_format must be float or base64");
    if (type && !value_is(type, "float32"))
        call_refuse(call, "embed_dtype", "embed_dtype can only be float32");
    if (order && !value_is(order, "little") && !value_is(order, "native"))
        call_refuse(call, "endianness", "endianness can only be little");
    request->dimensions = field_integer(call, call->body, "dimensions", 1, 0);
}

static void submit_conversation(pooling *self, api_call *call, parameters *params)
{
    stk_request *request = &params->request;
    if (json_member(call->body, "input"))
        call_refuse(call, "input", "input and messages cannot both be given");
    parameters_read_conversation(params, call, call->body);
    if (!request->labels)
        request->no_generation_prompt = !field_flag(call, call->body, "add_generation_prompt", false);
    if (pooling_expect(self, call, 1, "messages"))
        call_submit(call, 0, request);
}

static void submit_inputs(pooling *self, api_call *call, parameters *params)
{
    if (json_member(call->body, "messages")) {
        submit_conversation(self, call, params);
        return;
    }
    field_require(call, call->body, "input");
    params->request.no_special_tokens = !field_flag(call, call->body, "add_special_tokens", true);
    const json_t *input = json_member(call->body, "input");
    bool is_list = json_is_array(input) && !json_is_number(json_array_get(input, 0));
    size_t count = is_list ? json_array_size(input) : 1;
    if (count * (size_t)params->request.label_count > MAX_SCORED_LABELS)
        call_refuse(call, "input", "inputs times labels may be up to %d; send fewer inputs at once",
                    MAX_SCORED_LABELS);
    if (!pooling_expect(self, call, count, "input"))
        return;
    for (size_t i = 0; i < count; i++)
        submit_prompt(call, (int)i, params->request, is_list ? json_array_get(input, i) : input, "input");
}

static json_t *embedding_item(pooling *self, api_call *call, int index, const stk_event *event)
{
    return json_pack("{si ss so}", "index", index, "object", "embedding", "embedding",
                     encoded_values(self, call, event));
}

void handle_embeddings(api_call *call)
{
    static const pooling_route route = {"embd-", embedding_item, NULL};
    parameters params = PARAMETERS_INIT;
    params.request.task = STK_TASK_EMBED;
    pooling *self = pooling_open(call, &route, &params.request);
    if (self) {
        read_encoding(self, call, &params.request);
        submit_inputs(self, call, &params);
    }
    parameters_free(&params);
}

static json_t *class_item(pooling *self, api_call *call, int index, const stk_event *event)
{
    int best = 0;
    for (int i = 1; i < event->value_width; i++)
        best = event->values[i] > event->values[best] ? i : best;
    bool is_first = !json_member(self->reply, "labels");
    for (int i = 0; is_first && event->labels && i < event->value_width; i++)
        push_to_field(call, self->reply, "labels", json_string(event->labels[i]));
    return json_pack("{si ss? so si}", "index", index, "label", event->labels ? event->labels[best] : NULL,
                     "probs", number_list(call, event->values, event->value_width), "num_classes",
                     event->value_width);
}

static void read_labels(api_call *call, stk_request *request, const char *labels[STK_MAX_CHOICES])
{
    const json_t *list = field_list(call, call->body, "labels");
    size_t count = json_array_size(list);
    request->instruction = field_word(call, call->body, "instruction");
    if (request->instruction && !list)
        call_refuse(call, "instruction", "instruction needs labels");
    if (list && (count == 0 || count > STK_MAX_CHOICES))
        call_refuse(call, "labels", "labels must hold from 2 to %d names, not %zu", STK_MAX_CHOICES, count);
    for (size_t i = 0; i < count && !call_failed(call); i++)
        labels[request->label_count++] = value_word(call, json_array_get(list, i), "labels");
    request->labels = list ? labels : NULL;
}

void handle_classify(api_call *call)
{
    static const pooling_route route = {"classify-", class_item, NULL};
    const char *labels[STK_MAX_CHOICES];
    parameters params = PARAMETERS_INIT;
    params.request.task = STK_TASK_CLASSIFY;
    pooling *self = pooling_open(call, &route, &params.request);
    if (self) {
        read_labels(call, &params.request, labels);
        submit_inputs(self, call, &params);
    }
    parameters_free(&params);
}

static json_t *pooled_item(pooling *self, api_call *call, int index, const stk_event *event)
{
    return json_pack("{si ss so}", "index", index, "object", "pooling", "data",
                     encoded_values(self, call, event));
}

/* A model has one pooler, so `task` only confirms what the client expects of it. */
static void check_task(pooling *self, api_call *call, const char *name)
{
    const char *wanted = field_word(call, call->body, "task");
    stk_error problem;
    stk_model_info *info = stk_model_describe(call->engine, name, &problem);
    if (!info) {
        call_fail_as_engine(call, problem.status, problem.message);
        return;
    }
    self->by_token = info->pooling && strcmp(info->pooling, "all") == 0;
    const char *task = strcmp(info->task, "embed") == 0 ? self->by_token ? "token_embed" : "embed"
                       : self->by_token                 ? "token_classify"
                                                        : "classify";
    if (wanted && strcmp(info->task, "generate") != 0 && strcmp(wanted, task) != 0)
        call_refuse(call, "task",
                    "task must be %s for this model, unless --pooler-config changes its pooling", task);
    stk_free(info);
}

void handle_pooling(api_call *call)
{
    static const pooling_route route = {"pool-", pooled_item, NULL};
    parameters params = PARAMETERS_INIT;
    params.request.task = STK_TASK_POOL;
    pooling *self = pooling_open(call, &route, &params.request);
    if (self) {
        read_encoding(self, call, &params.request);
        check_task(self, call, params.request.model);
        submit_inputs(self, call, &params);
    }
    parameters_free(&params);
}
