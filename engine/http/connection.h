/* A server's connections, which evhttp neither counts nor watches while a reply is being made. All of this
 * belongs to the server's thread. */
#ifndef STOKER_ENGINE_HTTP_CONNECTION_H
#define STOKER_ENGINE_HTTP_CONNECTION_H

#include <event2/bufferevent.h>

#include "engine/api/api.h"
#include "engine/http/guard.h"

typedef struct connection connection;

typedef struct {
    struct event_base *base;
    api_session *session;
    guard guard;
    int limit; /* a connection past it gets one reply, 429 */
    int count;
    int admitted_count;
    connection *first;
    connection *current; /* that libevent is reading or writing in this turn of its loop, or NULL */
    connection **by_socket;
    size_t socket_capacity;
    bool draining;
    void (*count_changed)(void *context);
    void *context;
} connection_set;

/* evhttp's callbacks for a new connection and for a request. Each takes the set. */
struct bufferevent *connections_accept(struct event_base *base, void *context);
void connections_serve(struct evhttp_request *request, void *context);
/* For allocator_watch: cuts off the current connection. */
void connections_starve(void *context);

/* Once a second: keeps quiet streams alive, and closes what has been idle for too long. */
void connections_tick(connection_set *self);
/* Whether any reply is still being made or sent. */
bool connections_are_busy(const connection_set *self);

#endif
