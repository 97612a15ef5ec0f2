/* Lets the program link without engine/api and engine/http. Theirs come first in the archive, and so win. */
#include "base/error.h"
#include "engine/api/api.h"
#include "engine/http/server.h"

#define REFUSAL "this build has no HTTP API"

int api_post(stk_engine *engine, const char *source, const char *path, const char *body, buffer *reply)
{
    (void)engine, (void)source, (void)path, (void)body;
    buffer_append_text(reply, "{\"error\": {\"message\": \"" REFUSAL "\"}}");
    return 501;
}

http_server *http_server_start(stk_engine *engine, const http_options *options, stk_error *err)
{
    (void)engine, (void)options;
    error_set(err, STK_UNSUPPORTED, REFUSAL);
    return NULL;
}

void http_server_stop(http_server *server, int drain_ms)
{
    (void)server, (void)drain_ms;
}
