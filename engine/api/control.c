/* The routes that tell of the server and its models, and those that change them. */
#include <event2/http.h>
#include <event2/keyvalq_struct.h>
#include <stdlib.h>
#include <string.h>

#include "base/embedded.h"
#include "engine/api/fields.h"
#include "engine/api/routes.h"

typedef stk_id engine_change(stk_engine *engine, stk_queue *queue, void *tag, stk_error *err);

stk_stats *take_stats(api_call *call)
{
    stk_error problem;
    stk_stats *stats = stk_stats_take(call->engine, &problem);
    if (!stats)
        call_fail_as_engine(call, problem.status, problem.message);
    return stats;
}

static const char *obstacle(const stk_stats *stats)
{
    if (stats->asleep)
        return "the engine is asleep";
    if (stats->stuck_seconds > 0)
        return "the engine is stuck: a step has taken longer than --step-timeout";
    if (stats->device_failed)
        return "the latest step failed on the device; see the log";
    for (int i = 0; i < stats->model_count; i++) {
        if (stats->models[i]->state == STK_MODEL_LOADING)
            return "a model is loading";
        if (stats->models[i]->unreadable)
            return "a model's weights could not be read again; see the log";
    }
    return stats->model_count == 0 ? "no model is loaded" : NULL;
}

void handle_health(api_call *call)
{
    stk_stats *stats = take_stats(call);
    const char *reason = stats ? obstacle(stats) : NULL;
    if (reason)
        call_fail(call, STATUS_UNAVAILABLE, NULL, "%s", reason);
    call_reply(call, json_pack("{ss}", "status", "ok"));
    stk_free(stats);
}

void handle_version(api_call *call)
{
    call_reply(call, json_pack("{ss}", "version", STK_VERSION));
}

void handle_openapi(api_call *call)
{
    buffer_append_text(&call->out, embedded_find("configs/openapi.json"));
    call->complete = call_check(call, !call->out.failed);
}

static json_t *model_card(const stk_model_stats *served)
{
    return json_pack("{ss ss sI ss so}", "id", served->name, "object", "model", "created",
                     (json_int_t)served->created_time, "owned_by", "stoker", "max_model_len",
                     served->max_model_len > 0 ? json_integer(served->max_model_len) : json_null());
}

static json_t *adapter_card(const stk_model_stats *served, const char *name)
{
    json_t *card = model_card(served);
    if (json_object_set_new(card, "id", json_string(name)) == 0 &&
        json_object_set_new(card, "parent", json_string(served->name)) == 0)
        return card;
    json_decref(card);
    return NULL;
}

/* Clients take the first, so that is the default model. `stoker serve` loads the rest from last to first. */
void handle_models(api_call *call)
{
    stk_stats *stats = take_stats(call);
    json_t *cards = json_array();
    stk_model_info *usual = stk_model_describe(call->engine, NULL, NULL);
    for (int i = stats ? stats->model_count - 1 : -1; i >= 0; i--) {
        bool is_usual = usual && strcmp(usual->name, stats->models[i]->name) == 0;
        size_t place = is_usual ? 0 : json_array_size(cards);
        call_check(call, json_array_insert_new(cards, place, model_card(stats->models[i])) == 0);
    }
    for (int i = 0; stats && i < stats->model_count; i++)
        for (int j = 0; j < stats->models[i]->adapter_count; j++)
            call_push(call, cards, adapter_card(stats->models[i], stats->models[i]->adapters[j]));
    stk_free(usual);
    call_reply(call, json_pack("{ss so}", "object", "list", "data", cards));
    stk_free(stats);
}

void handle_model(api_call *call)
{
    char *name = evhttp_uridecode(call->path + strlen("/v1/models/"), false, NULL);
    stk_stats *stats = take_stats(call);
    if (name && stats) {
        int index = 0;
        while (index < stats->model_count && strcmp(stats->models[index]->name, name) != 0)
            index++;
        if (index < stats->model_count)
            call_reply(call, model_card(stats->models[index]));
        else
            call_fail(call, STATUS_NOT_FOUND, "model", "model `%.200s` does not exist here", name);
    }
    call_check(call, name != NULL);
    stk_free(stats);
    free(name);
}

static void on_change(api_call *call, int work_index, const stk_event *event)
{
    (void)work_index;
    if (event->kind == STK_EVENT_END)
        call_reply(call, json_pack("{sb}", "success", true));
}

static void start_change(api_call *call, engine_change *change)
{
    stk_error problem;
    if (call_expect(call, 1, on_change))
        call_started(call, 0, change(call->engine, call->queue, call->works, &problem), &problem);
}

void handle_load_adapter(api_call *call)
{
    field_require(call, call->body, "lora_name");
    field_require(call, call->body, "lora_path");
    const char *base = field_word(call, call->body, "model");
    const char *name = field_word(call, call->body, "lora_name");
    const char *path = field_word(call, call->body, "lora_path");
    stk_error problem;
    if (call_expect(call, 1, on_change))
        call_started(call, 0,
                     stk_adapter_load(call->engine, base, name, path, call->queue, call->works, &problem),
                     &problem);
}

void handle_unload_adapter(api_call *call)
{
    field_require(call, call->body, "lora_name");
    const char *name = field_word(call, call->body, "lora_name");
    stk_error problem;
    if (call_expect(call, 1, on_change))
        call_started(call, 0, stk_adapter_unload(call->engine, name, call->queue, call->works, &problem),
                     &problem);
}

/* Both levels free the device. The weights stay in host memory, as the system's page cache, while it has
 * room.
 */
void handle_sleep(api_call *call)
{
    struct evkeyvalq query;
    bool parsed = evhttp_parse_query_str(call->query, &query) == 0;
    const char *level = evhttp_find_header(&query, "level");
    if (!parsed || (level && strcmp(level, "1") != 0 && strcmp(level, "2") != 0))
        call_refuse(call, "level", "level must be 1 or 2, as in /sleep?level=1");
    evhttp_clear_headers(&query);
    start_change(call, stk_sleep);
}

void handle_wake(api_call *call)
{
    start_change(call, stk_wake);
}

void handle_reset_prefix_cache(api_call *call)
{
    start_change(call, stk_reset_prefix_cache);
}

void handle_is_sleeping(api_call *call)
{
    stk_stats *stats = take_stats(call);
    if (stats)
        call_reply(call, json_pack("{sb}", "is_sleeping", stats->asleep));
    stk_free(stats);
}
