/* The HTTP port: a server on a thread of its own, over an engine that outlives it. */
#ifndef STOKER_ENGINE_HTTP_SERVER_H
#define STOKER_ENGINE_HTTP_SERVER_H

#include "engine/api/api.h"

typedef struct http_server http_server;

typedef struct {
    const char *host;            /* NULL is 127.0.0.1 */
    int port;                    /* 0 picks a free one */
    const char *api_key;         /* or NULL */
    bool allow_unauthenticated;  /* --allow-unauthenticated: an address beyond loopback needs this or a key */
    const char *allowed_origins; /* --allowed-origins: web pages that may call, comma-separated, or "*" */
    int max_connections;         /* --max-connections; 0 is 4,096 */
    api_media media;             /* its texts outlive the server */
} http_options;

/* Listens before it returns, and logs "listening on URL". Models may still be loading. */
http_server *http_server_start(stk_engine *engine, const http_options *options, stk_error *err);
int http_server_port(const http_server *server);
/* Such as "http://127.0.0.1:8000". */
const char *http_server_url(const http_server *server);
/* Stops listening, gives the replies under way up to `drain_ms` to finish, aborts the rest and frees the
 * server. Accepts NULL. */
void http_server_stop(http_server *server, int drain_ms);

#endif
