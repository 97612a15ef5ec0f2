/* One call, as a route's handler sees it.
 *
 * Failure is sticky: the first one is kept and becomes the reply, and the functions here then do no harm. So
 * a handler reads all its fields and asks once. They also take a NULL JSON value as memory having run out. */
#ifndef STOKER_ENGINE_API_CALL_H
#define STOKER_ENGINE_API_CALL_H

#include "base/json.h"
#include "engine/api/api.h"

enum {
    STATUS_OK = 200,
    STATUS_BAD_REQUEST = 400,
    STATUS_UNAUTHORIZED = 401,
    STATUS_FORBIDDEN = 403,
    STATUS_NOT_FOUND = 404,
    STATUS_WRONG_METHOD = 405,
    STATUS_TOO_MANY = 429,
    STATUS_INTERNAL = 500,
    STATUS_UNAVAILABLE = 503
};

enum {
    PARAM_BYTES = 64
};

/* One piece of work in the engine. It is the tag of its events. */
typedef struct {
    api_call *call;
    stk_id id; /* 0 unless it has started and not ended */
} call_work;

typedef void call_handler(api_call *call);
/* Not called once the call has failed or been abandoned, nor for an END that is a failure. */
typedef void call_listener(api_call *call, int work_index, const stk_event *event);

struct api_call {
    api_session *session;
    stk_engine *engine;
    stk_queue *queue;
    const char *source;
    api_media media;
    char *path;
    const char *query; /* after the "?", or empty */
    json_t *body;      /* an object; empty if there was none */
    bool may_stream;

    call_listener *listener;
    void *state; /* the handler's own */
    void (*free_state)(void *state);
    /* Ends a stream that has failed. NULL does it as OpenAI's chat completions do. */
    call_handler *write_stream_error;
    call_work *works;
    int work_count;
    const char *works_name; /* the list that they come from, so that a refusal can name its item; or NULL */
    int unended_count;
    api_usage usage;

    int status;
    stk_error problem;
    char param[PARAM_BYTES]; /* the field at fault, or empty */
    buffer out;
    const char *content_type;
    bool streams;  /* `out` is events, to be sent as they come */
    bool complete; /* all of the reply has been written */

    /* The session's. */
    api_responder responder;
    bool stream_begun;
    bool detached;
    bool listed;
    api_call *next_listed;
    api_call *previous;
    api_call *next;
};

static inline bool call_failed(const api_call *call)
{
    return call->status != STATUS_OK;
}

void call_fail(api_call *call, int status, const char *param, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
#define call_refuse(call, param, ...) call_fail(call, STATUS_BAD_REQUEST, param, __VA_ARGS__)
void call_fail_as_engine(api_call *call, stk_status status, const char *message);
/* The same for one piece of work. */
void call_fail_work(api_call *call, int work_index, stk_status status, const char *message);
/* Fails the call unless `allocated`, which it returns. */
bool call_check(api_call *call, bool allocated);

/* Makes room for `count` pieces of work, whose events go to `listener`. */
bool call_expect(api_call *call, int count, call_listener *listener);
/* Records what starting one of them gave. */
void call_started(api_call *call, int work_index, stk_id id, const stk_error *problem);
void call_submit(api_call *call, int work_index, stk_request *request);

/* These take over the value that they are given. */
void call_put(api_call *call, json_t *object, const char *key, json_t *value);
void call_push(api_call *call, json_t *array, json_t *value);
/* Adds to a list in an object, which is made if need be. */
void push_to_field(api_call *call, json_t *object, const char *key, json_t *value);
void call_reply(api_call *call, json_t *body);
/* One server-sent event; `name` may be NULL. */
void call_send(api_call *call, const char *name, json_t *data);

/* The error object, in Anthropic's shape for their routes and otherwise in OpenAI's. */
json_t *error_object(const char *path, int status, const char *message, const char *param);

#endif
