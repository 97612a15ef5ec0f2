/* The table of routes. configs/openapi.json describes the same ones. */
#include "engine/api/routes.h"

#include <string.h>

#include "base/array.h"

typedef struct {
    const char *method;
    const char *path; /* ending in "/", it stands for every path below it */
    call_handler *handle;
} route;

static const route routes[] = {
    {"POST", "/v1/chat/completions", handle_chat},
    {"POST", "/v1/completions", handle_completion},
    {"POST", "/v1/responses", handle_response},
    {"POST", "/v1/messages", handle_message},
    {"POST", "/v1/messages/count_tokens", handle_count_tokens},
    {"POST", "/v1/embeddings", handle_embeddings},
    {"POST", "/classify", handle_classify},
    {"POST", "/pooling", handle_pooling},
    {"POST", "/score", handle_score},
    {"POST", "/v1/score", handle_score},
    {"POST", "/rerank", handle_rerank},
    {"POST", "/v1/rerank", handle_rerank},
    {"POST", "/v2/rerank", handle_rerank},
    {"POST", "/tokenize", handle_tokenize},
    {"POST", "/detokenize", handle_detokenize},
    {"GET", "/v1/models", handle_models},
    {"GET", "/v1/models/", handle_model},
    {"GET", "/health", handle_health},
    {"GET", "/version", handle_version},
    {"GET", "/openapi.json", handle_openapi},
    {"GET", "/metrics", handle_metrics},
    {"GET", "/stats", handle_stats},
    {"POST", "/v1/load_lora_adapter", handle_load_adapter},
    {"POST", "/v1/unload_lora_adapter", handle_unload_adapter},
    {"POST", "/sleep", handle_sleep},
    {"POST", "/wake_up", handle_wake},
    {"GET", "/is_sleeping", handle_is_sleeping},
    {"POST", "/reset_prefix_cache", handle_reset_prefix_cache},
};

static bool matches(const route *candidate, const char *path)
{
    size_t length = strlen(candidate->path);
    return strncmp(path, candidate->path, length) == 0 &&
           (path[length] == '\0' || candidate->path[length - 1] == '/');
}

void routes_dispatch(api_call *call, const char *method)
{
    for (const route *one = routes; one < routes + COUNT_OF(routes); one++) {
        if (!matches(one, call->path))
            continue;
        if (strcmp(method, one->method) == 0)
            one->handle(call);
        else
            call_fail(call, STATUS_WRONG_METHOD, NULL, "%s takes %s, not %s", one->path, one->method, method);
        return;
    }
    call_fail(call, STATUS_NOT_FOUND, NULL, "there is no route %.200s; /openapi.json lists the routes",
              call->path);
}
