/* A server's connections, and the one request that each may have under way. */
#include "engine/http/connection.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/log.h"
#include "engine/api/call.h"
#include "engine/http/allocator.h"

enum {
    MAX_BACKLOG_BYTES = 4 << 20,   /* of a stream that its client has not read */
    MAX_UPLOADING_BYTES = 1 << 30, /* of all the requests that are still arriving */
    WRITE_TIMEOUT_SECONDS = 60,
    IDLE_SECONDS = 120, /* to send a whole request */
    SURPLUS_IDLE_SECONDS = 2,
    KEEP_ALIVE_SECONDS = 5,
    LABEL_BYTES = 96,
    STATUS_NO_CONTENT = 204,
    STATUS_CLIENT_LEFT = 499 /* only for the log */
};

struct connection {
    connection_set *set;
    connection *previous;
    connection *next;
    struct bufferevent *channel;
    struct evhttp_connection *link; /* NULL until it has been adopted */
    struct event *watch;
    int socket;
    bool surplus;
    double active_time; /* of its last write, or of its opening */

    struct evhttp_request *request; /* under way, or NULL */
    api_call *call;
    bool streaming;
    bool is_cut_off;
    double start_time;
    char label[LABEL_BYTES];
};

static void log_request(const connection *self, int status)
{
    api_usage usage = self->call ? api_call_usage(self->call) : (api_usage){0};
    double seconds = clock_seconds() - self->start_time;
    if (usage.prompt_tokens == 0)
        log_line(LOG_LEVEL_INFO, "%s %d in %.3f s", self->label, status, seconds);
    else
        log_line(LOG_LEVEL_INFO, "%s %d in %.3f s: %lld tokens in (%lld cached), %lld out", self->label,
                 status, seconds, (long long)usage.prompt_tokens, (long long)usage.cached_tokens,
                 (long long)usage.output_tokens);
}

/* evhttp goes on to parse what has arrived, and what is left when a reply has been sent. */
static void expect_parsing(connection *self)
{
    if (!self->request && evbuffer_get_length(bufferevent_get_input(self->channel)) > 0)
        self->set->current = self;
}

static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *context)
{
    (void)input;
    (void)change;
    expect_parsing(context);
}

static void on_sent(struct evhttp_request *request, void *context)
{
    (void)request;
    expect_parsing(context);
}

static void forget(connection *self)
{
    connection_set *set = self->set;
    *(self->previous ? &self->previous->next : &set->first) = self->next;
    if (self->next)
        self->next->previous = self->previous;
    if (self->link) {
        set->by_socket[self->socket] = NULL;
        evbuffer_remove_cb(bufferevent_get_input(self->channel), on_input, self);
    }
    if (set->current == self)
        set->current = NULL;
    set->count--;
    set->admitted_count -= !self->surplus;
    event_free(self->watch);
    free(self);
    set->count_changed(set->context);
}

static void on_close(struct evhttp_connection *link, void *context)
{
    (void)link;
    connection *self = context;
    if (self->request) {
        log_request(self, STATUS_CLIENT_LEFT);
        api_call_abandon(self->call);
        /* When evhttp finds the socket broken, it leaves an unanswered request to us. */
        if (!evhttp_request_get_connection(self->request))
            evhttp_request_free(self->request);
    }
    forget(self);
}

/* While a reply is being made, a socket that becomes readable has been closed, or has the next request. */
static void on_readable(evutil_socket_t socket, short what, void *context)
{
    (void)what;
    connection *self = context;
    char byte;
    ssize_t count = recv(socket, &byte, 1, MSG_PEEK | MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
        evhttp_connection_free(self->link);
    else if (count > 0)
        event_del(self->watch);
}

/* Nothing more reaches the client, so a reply with a gap cannot look whole. The connection is freed when its
 * socket is next found closed. */
static void cut_off(connection *self)
{
    self->is_cut_off = true;
    shutdown(self->socket, SHUT_RDWR);
}

static void starve(connection *self)
{
    if (!self->is_cut_off)
        log_line(LOG_LEVEL_WARNING, "closing a connection: out of host memory");
    cut_off(self);
}

void connections_starve(void *context)
{
    connection_set *set = context;
    if (set->current)
        starve(set->current);
}

static bool note_socket(connection *self)
{
    connection_set *set = self->set;
    size_t known = set->socket_capacity;
    if (!ARRAY_RESERVE(set->by_socket, set->socket_capacity, (size_t)self->socket + 1))
        return false;
    memset(set->by_socket + known, 0, (set->socket_capacity - known) * sizeof *set->by_socket);
    set->by_socket[self->socket] = self;
    return true;
}

/* evhttp hands over no connection until a request has come, but by now its callbacks' argument is that. */
static void adopt(evutil_socket_t unused, short what, void *context)
{
    (void)unused;
    (void)what;
    connection *self = context;
    void *link = NULL;
    bufferevent_getcb(self->channel, NULL, NULL, NULL, &link);
    self->socket = bufferevent_getfd(self->channel);
    if (self->socket < 0)
        bufferevent_free(self->channel); /* evhttp had no memory to take it */
    bufferevent_decref(self->channel);
    if (!link || !evbuffer_add_cb(bufferevent_get_input(self->channel), on_input, self) ||
        !note_socket(self)) {
        if (link) {
            starve(self);
            evhttp_connection_free(link);
        }
        forget(self);
        return;
    }
    self->link = link;
    evhttp_connection_set_closecb(self->link, on_close, self);
    bufferevent_set_timeouts(self->channel, NULL, &(struct timeval){.tv_sec = WRITE_TIMEOUT_SECONDS});
    setsockopt(self->socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    event_assign(self->watch, self->set->base, self->socket, EV_READ | EV_PERSIST, on_readable, self);
}

struct bufferevent *connections_accept(struct event_base *base, void *context)
{
    connection_set *set = context;
    set->current = NULL;
    connection *self = calloc(1, sizeof *self);
    struct event *watch = self ? event_new(base, -1, 0, adopt, self) : NULL;
    struct bufferevent *channel = watch ? bufferevent_socket_new(base, -1, 0) : NULL;
    if (!channel) {
        if (watch)
            event_free(watch);
        free(self);
        allocator_refuse_next(); /* or evhttp would try a channel of its own, and crash if it got none */
        return NULL;
    }
    *self = (connection){.set = set,
                         .next = set->first,
                         .channel = channel,
                         .watch = watch,
                         .surplus = set->admitted_count >= set->limit,
                         .active_time = clock_seconds()};
    if (self->next)
        self->next->previous = self;
    set->first = self;
    set->count++;
    set->admitted_count += !self->surplus;
    bufferevent_incref(channel);
    event_active(watch, EV_TIMEOUT, 0);
    set->count_changed(set->context);
    return channel;
}

/* ---- Replies ---- */

static void add_header(connection *self, const char *name, const char *value)
{
    evhttp_add_header(evhttp_request_get_output_headers(self->request), name, value);
}

static size_t backlog(const connection *self)
{
    return evbuffer_get_length(bufferevent_get_output(self->channel));
}

static void begin_stream(void *context)
{
    connection *self = context;
    self->streaming = true;
    self->active_time = clock_seconds();
    self->set->current = self;
    add_header(self, "Content-Type", "text/event-stream; charset=utf-8");
    add_header(self, "Cache-Control", "no-cache");
    add_header(self, "X-Accel-Buffering", "no");
    evhttp_send_reply_start(self->request, STATUS_OK, NULL);
    self->set->current = NULL;
}

static void write_stream(void *context, const char *bytes, size_t length)
{
    connection *self = context;
    struct evbuffer *chunk = evhttp_request_get_output_buffer(self->request);
    if (backlog(self) > MAX_BACKLOG_BYTES)
        cut_off(self);
    if (self->is_cut_off)
        return;
    self->active_time = clock_seconds();
    self->set->current = self;
    evbuffer_add(chunk, bytes, length);
    evhttp_send_reply_chunk(self->request, chunk);
    self->set->current = NULL;
}

static void end_reply(void *context, int status, const char *content_type, const char *body, size_t length)
{
    connection *self = context;
    connection_set *set = self->set;
    struct evhttp_request *request = self->request;
    set->current = self;
    log_request(self, self->is_cut_off ? STATUS_CLIENT_LEFT : status);
    if (!self->streaming && length > 0) {
        add_header(self, "Content-Type", content_type);
        if (status == STATUS_TOO_MANY || status == STATUS_UNAVAILABLE)
            add_header(self, "Retry-After", "1");
        if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
            evbuffer_add(evhttp_request_get_output_buffer(request), body, length);
    }
    if (self->surplus || set->draining)
        add_header(self, "Connection", "close");
    self->request = NULL;
    self->call = NULL;
    self->active_time = clock_seconds();
    event_del(self->watch);
    if (self->is_cut_off)
        evhttp_connection_free(self->link);
    else if (self->streaming)
        evhttp_send_reply_end(request);
    else
        evhttp_send_reply(request, status, NULL, NULL);
    set->current = NULL;
}

static void refuse(connection *self, int status, const char *reason)
{
    buffer body = {0};
    api_write_error(evhttp_request_get_uri(self->request), status, reason, &body);
    if (body.failed)
        starve(self);
    end_reply(self, status, "application/json", buffer_text(&body), body.length);
    buffer_free(&body);
}

/* ---- Requests ---- */

static const char *method_name(enum evhttp_cmd_type method)
{
    switch (method) {
    case EVHTTP_REQ_GET:
    case EVHTTP_REQ_HEAD:
        return "GET";
    case EVHTTP_REQ_POST:
        return "POST";
    case EVHTTP_REQ_PUT:
        return "PUT";
    case EVHTTP_REQ_DELETE:
        return "DELETE";
    default:
        return "OPTIONS";
    }
}

/* The log gets neither the query, which may hold a secret, nor bytes that a terminal would obey. */
static void make_label(connection *self, const char *method, const char *uri)
{
    snprintf(self->label, sizeof self->label, "%s %.*s", method, (int)strcspn(uri, "?"), uri);
    for (char *at = self->label; *at; at++) {
        if (*at < ' ' || *at > '~')
            *at = '?';
    }
}

static void start_call(connection *self, const char *method)
{
    struct evbuffer *body = evhttp_request_get_input_buffer(self->request);
    size_t length = evbuffer_get_length(body);
    self->set->current = NULL; /* a body that cannot be joined gets a reply */
    api_request wanted = {.method = method,
                          .path = evhttp_request_get_uri(self->request),
                          .body = (const char *)evbuffer_pullup(body, -1),
                          .body_length = length};
    api_responder responder = {begin_stream, write_stream, end_reply, self};
    api_session *session = self->set->session;
    self->set->current = self;
    self->call = wanted.body || length == 0 ? api_call_start(session, &wanted, &responder) : NULL;
    evbuffer_drain(body, length);
    if (!self->call) {
        refuse(self, STATUS_INTERNAL, "out of host memory");
        return;
    }
    bufferevent_disable(self->channel, EV_READ);
    event_add(self->watch, NULL);
    self->set->current = NULL;
    api_session_pump(session, 0);
}

void connections_serve(struct evhttp_request *request, void *context)
{
    connection_set *set = context;
    int socket = bufferevent_getfd(evhttp_connection_get_bufferevent(evhttp_request_get_connection(request)));
    connection *self = (size_t)socket < set->socket_capacity ? set->by_socket[socket] : NULL;
    if (!self) {
        evhttp_send_error(request, STATUS_INTERNAL, "Out of memory");
        return;
    }
    enum evhttp_cmd_type command = evhttp_request_get_command(request);
    set->current = self;
    evhttp_request_set_on_complete_cb(request, on_sent, self);
    self->request = request;
    self->streaming = false;
    self->start_time = clock_seconds();
    make_label(self, method_name(command), evhttp_request_get_uri(request));
    const char *reason = NULL;
    int status = guard_check(&set->guard, request, &reason);
    if (status != 0)
        refuse(self, status, reason);
    else if (self->is_cut_off)
        refuse(self, STATUS_INTERNAL, "out of host memory"); /* its body may have a gap */
    else if (self->surplus)
        refuse(self, STATUS_TOO_MANY, "the server has as many connections as --max-connections allows");
    else if (set->draining)
        refuse(self, STATUS_UNAVAILABLE, "the server is stopping");
    else if (command == EVHTTP_REQ_OPTIONS)
        end_reply(self, STATUS_NO_CONTENT, NULL, NULL, 0);
    else
        start_call(self, method_name(command));
}

/* For a socket that is not being watched, because its next request is waiting in it. */
static bool has_hung_up(const connection *self)
{
    struct pollfd state = {.fd = self->socket, .events = POLLRDHUP};
    return !event_pending(self->watch, EV_READ, NULL) && poll(&state, 1, 0) > 0;
}

void connections_tick(connection_set *self)
{
    static const char comment[] = ": keep-alive\n\n";
    double now = clock_seconds();
    size_t uploading_bytes = 0;
    for (connection *one = self->first, *next; one; one = next) {
        next = one->next;
        if (!one->link)
            continue;
        if (backlog(one) > 0)
            one->active_time = now; /* the write timeout looks after it */
        double quiet_seconds = now - one->active_time;
        size_t arrived_bytes = evbuffer_get_length(bufferevent_get_input(one->channel));
        bool expired = quiet_seconds > (one->surplus ? SURPLUS_IDLE_SECONDS : IDLE_SECONDS) ||
                       uploading_bytes + arrived_bytes > MAX_UPLOADING_BYTES;
        if (one->request ? has_hung_up(one) : expired) {
            evhttp_connection_free(one->link);
            continue;
        }
        uploading_bytes += arrived_bytes;
        if (one->request && one->streaming && quiet_seconds >= KEEP_ALIVE_SECONDS)
            write_stream(one, comment, strlen(comment));
    }
}

bool connections_are_busy(const connection_set *self)
{
    for (const connection *one = self->first; one; one = one->next) {
        if (!one->link || one->request || backlog(one) > 0)
            return true;
    }
    return false;
}
