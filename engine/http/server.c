/* The HTTP port: the listening socket, the server's thread, and stopping. */
#include "engine/http/server.h"

#include <errno.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <netdb.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "engine/http/allocator.h"
#include "engine/http/connection.h"

enum {
    DEFAULT_CONNECTIONS = 4096,
    SURPLUS_CONNECTIONS = 64, /* accepted past the limit, to be told so; more wait in the system's queue */
    OTHER_DESCRIPTORS = 128,
    LISTEN_BACKLOG = 4096,
    MAX_BODY_BYTES = 32 << 20,
    MAX_HEADER_BYTES = 64 << 10,
    MAX_PORT = 65535,
    DRAIN_CHECK_MICROSECONDS = 10000,
    LOOPBACK_NETWORK = 127
};

struct http_server {
    connection_set connections;
    struct evhttp *http;
    struct evhttp_bound_socket *bound; /* NULL once it has stopped listening */
    struct event *engine_event;
    struct event *tick_event;
    struct event *stop_event;
    struct event *drain_event;
    int stop_descriptor;
    atomic_int drain_ms;
    double drain_deadline;
    pthread_t thread;
    int port;
    char url[NI_MAXHOST + sizeof "http://[]:65535"];
};

static void log_library_line(int severity, const char *message)
{
    if (severity >= EVENT_LOG_WARN)
        log_line(LOG_LEVEL_WARNING, "libevent: %s", message);
}

static void regulate_listener(void *context)
{
    http_server *server = context;
    if (!server->bound)
        return;
    struct evconnlistener *listener = evhttp_bound_socket_get_listener(server->bound);
    if (server->connections.count < server->connections.limit + SURPLUS_CONNECTIONS)
        evconnlistener_enable(listener);
    else
        evconnlistener_disable(listener);
}

/* Trying again at once would spin; the next tick does. */
static void on_accept_error(struct evconnlistener *listener, void *context)
{
    (void)context;
    log_line(LOG_LEVEL_WARNING, "cannot accept a connection: %s", strerror(errno));
    evconnlistener_disable(listener);
}

static void on_engine(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor;
    (void)what;
    http_server *server = context;
    api_session_pump(server->connections.session, 0);
}

static void on_tick(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor;
    (void)what;
    http_server *server = context;
    connections_tick(&server->connections);
    regulate_listener(server);
}

static void on_drain(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor;
    (void)what;
    http_server *server = context;
    if (!connections_are_busy(&server->connections) || clock_seconds() >= server->drain_deadline)
        event_base_loopbreak(server->connections.base);
}

static void on_stop(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor;
    (void)what;
    http_server *server = context;
    evhttp_del_accept_socket(server->http, server->bound);
    server->bound = NULL;
    server->connections.draining = true;
    server->drain_deadline = clock_seconds() + server->drain_ms * 1e-3;
    if (event_add(server->drain_event, &(struct timeval){.tv_usec = DRAIN_CHECK_MICROSECONDS}) != 0)
        event_base_loopbreak(server->connections.base);
}

static void *run(void *context)
{
    http_server *server = context;
    connection_set *set = &server->connections;
    allocator_watch(connections_starve, set);
    while (event_base_loop(set->base, EVLOOP_ONCE) == 0 && !event_base_got_break(set->base))
        set->current = NULL;
    allocator_unwatch();
    return NULL;
}

/* Raises the process's limit on open files as far as the connections need, if it may. */
static int affordable_connections(int wanted)
{
    const rlim_t spare = SURPLUS_CONNECTIONS + OTHER_DESCRIPTORS;
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur >= (rlim_t)wanted + spare)
        return wanted;
    struct rlimit raised = {MIN(files.rlim_max, (rlim_t)wanted + spare), files.rlim_max};
    rlim_t allowed = setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : files.rlim_cur;
    int affordable = allowed > spare ? (int)(allowed - spare) : 1;
    if (affordable < wanted)
        log_line(LOG_LEVEL_WARNING, "the limit on open files allows %d connections; raise it with ulimit -n",
                 affordable);
    return affordable;
}

static bool is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == LOOPBACK_NETWORK;
}

static bool note_address(http_server *server, int socket, stk_error *err)
{
    struct sockaddr_storage address = {0};
    socklen_t length = sizeof address;
    char host[NI_MAXHOST];
    char port[NI_MAXSERV];
    if (getsockname(socket, (struct sockaddr *)&address, &length) != 0 ||
        getnameinfo((struct sockaddr *)&address, length, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return FAIL(err, STK_IO, "cannot read the listening address: %s", strerror(errno));
    server->port = (int)strtol(port, NULL, 10);
    snprintf(server->url, sizeof server->url,
             address.ss_family == AF_INET6 ? "http://[%s]:%d" : "http://%s:%d", host, server->port);
    return true;
}

static bool listen_at(http_server *server, const struct addrinfo *place, const char *host,
                      const http_options *options, stk_error *err)
{
    if (!is_loopback(place->ai_addr) && !options->api_key && !options->allow_unauthenticated)
        return FAIL(
            err, STK_INVALID,
            "%s can be reached from other machines; give --api-key, or --allow-unauthenticated to let "
            "anyone call",
            host);
    unsigned flags = LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE;
    struct evconnlistener *listener = evconnlistener_new_bind(
        server->connections.base, NULL, NULL, flags, LISTEN_BACKLOG, place->ai_addr, (int)place->ai_addrlen);
    if (!listener)
        return FAIL(err, STK_IO, "cannot listen on %s port %d: %s%s", host, options->port, strerror(errno),
                    errno == EADDRINUSE ? "; choose another with --port" : "");
    evconnlistener_set_error_cb(listener, on_accept_error);
    server->bound = evhttp_bind_listener(server->http, listener);
    if (server->bound)
        return note_address(server, evconnlistener_get_fd(listener), err);
    evconnlistener_free(listener);
    return FAIL_NO_MEMORY(err);
}

static bool start_listening(http_server *server, const http_options *options, stk_error *err)
{
    const char *host = options->host ? options->host : "127.0.0.1";
    char port[NI_MAXSERV];
    snprintf(port, sizeof port, "%d", options->port);
    struct addrinfo *places = NULL;
    int problem = getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &places);
    if (problem != 0)
        return FAIL(err, STK_INVALID, "--host %s: %s", host, gai_strerror(problem));
    /* Of a name's addresses, the IPv4 one is what most clients try. */
    const struct addrinfo *place = places;
    while (place->ai_family != AF_INET && place->ai_next)
        place = place->ai_next;
    bool ok = listen_at(server, place, host, options, err);
    freeaddrinfo(places);
    return ok;
}

static bool make_events(http_server *server, stk_error *err)
{
    connection_set *set = &server->connections;
    server->stop_descriptor = eventfd(0, EFD_CLOEXEC);
    set->base = event_base_new();
    if (server->stop_descriptor < 0 || !set->base)
        return FAIL(err, STK_IO, "cannot start the server's event loop: %s", strerror(errno));
    server->http = evhttp_new(set->base);
    server->engine_event =
        event_new(set->base, api_session_descriptor(set->session), EV_READ | EV_PERSIST, on_engine, server);
    server->tick_event = event_new(set->base, -1, EV_PERSIST, on_tick, server);
    server->drain_event = event_new(set->base, -1, EV_PERSIST, on_drain, server);
    server->stop_event = event_new(set->base, server->stop_descriptor, EV_READ, on_stop, server);
    if (!server->http || !server->engine_event || !server->tick_event || !server->drain_event ||
        !server->stop_event || event_add(server->engine_event, NULL) != 0 ||
        event_add(server->stop_event, NULL) != 0 ||
        event_add(server->tick_event, &(struct timeval){.tv_sec = 1}) != 0)
        return FAIL_NO_MEMORY(err);
    evhttp_set_bevcb(server->http, connections_accept, set);
    evhttp_set_gencb(server->http, connections_serve, set);
    evhttp_set_max_body_size(server->http, MAX_BODY_BYTES);
    evhttp_set_max_headers_size(server->http, MAX_HEADER_BYTES);
    evhttp_set_default_content_type(server->http, NULL);
    evhttp_set_allowed_methods(server->http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD | EVHTTP_REQ_POST |
                                                 EVHTTP_REQ_PUT | EVHTTP_REQ_DELETE | EVHTTP_REQ_OPTIONS);
    /* Reads and drops a body that is too large, so that its client gets the 413 and not a reset. */
    evhttp_set_flags(server->http, EVHTTP_SERVER_LINGERING_CLOSE);
    return true;
}

static void free_server(http_server *server)
{
    connection_set *set = &server->connections;
    struct event *events[] = {server->engine_event, server->tick_event, server->stop_event,
                              server->drain_event};
    server->bound = NULL;
    if (server->http)
        evhttp_free(server->http);
    for (size_t i = 0; i < COUNT_OF(events); i++) {
        if (events[i])
            event_free(events[i]);
    }
    if (set->base)
        event_base_free(set->base);
    if (server->stop_descriptor >= 0)
        close(server->stop_descriptor);
    api_session_close(set->session);
    guard_free(&set->guard);
    free(set->by_socket);
    free(server);
}

http_server *http_server_start(stk_engine *engine, const http_options *options, stk_error *err)
{
    if (options->port < 0 || options->port > MAX_PORT || options->max_connections < 0) {
        error_set(err, STK_INVALID, "--port must be from 0 to %d, and --max-connections positive", MAX_PORT);
        return NULL;
    }
    http_server *server = calloc(1, sizeof *server);
    if (!server) {
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    event_set_log_callback(log_library_line);
    connection_set *set = &server->connections;
    server->stop_descriptor = -1;
    set->limit =
        affordable_connections(options->max_connections ? options->max_connections : DEFAULT_CONNECTIONS);
    set->count_changed = regulate_listener;
    set->context = server;
    set->session = api_session_open(engine, "http", options->media, err);
    if (!set->session || !guard_init(&set->guard, options, err) || !make_events(server, err) ||
        !start_listening(server, options, err) ||
        !thread_start(&server->thread, "stoker-http", run, server, err)) {
        free_server(server);
        return NULL;
    }
    log_line(LOG_LEVEL_INFO, "listening on %s", server->url);
    return server;
}

int http_server_port(const http_server *server)
{
    return server->port;
}

const char *http_server_url(const http_server *server)
{
    return server->url;
}

void http_server_stop(http_server *server, int drain_ms)
{
    if (!server)
        return;
    server->drain_ms = drain_ms;
    eventfd_write(server->stop_descriptor, 1);
    pthread_join(server->thread, NULL);
    free_server(server);
}
