/* A session: starts calls, passes the engine's events to them, and hands their replies to the responders. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "engine/api/routes.h"

enum {
    MAX_JSON_DEPTH = 128,
    /* One pump stops after so many, so that a flood of tokens cannot keep its thread from other work. */
    MAX_EVENTS_PER_PUMP = 8192
};

static const char json_type_name[] = "application/json";

struct api_session {
    stk_engine *engine;
    stk_queue *queue;
    char source[STK_SOURCE_BYTES];
    api_media media;
    api_call *calls;
    api_call *first_listed; /* the calls that may have something for their responders */
    api_call *last_listed;
};

api_session *api_session_open(stk_engine *engine, const char *source, api_media media, stk_error *err)
{
    if (media.local_path && !path_is_folder(media.local_path)) {
        error_set(err, STK_INVALID, "--allowed-local-media-path: %s is not a folder", media.local_path);
        return NULL;
    }
    api_session *session = calloc(1, sizeof *session);
    if (!session) {
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    session->engine = engine;
    session->media = media;
    memcpy(session->source, source, strnlen(source, sizeof session->source - 1));
    session->queue = stk_queue_open(err);
    if (session->queue)
        return session;
    free(session);
    return NULL;
}

static void free_call(api_call *call)
{
    if (call->state)
        call->free_state(call->state);
    json_decref(call->body);
    buffer_free(&call->out);
    free(call->works);
    free(call->path);
    free(call);
}

void api_session_close(api_session *session)
{
    if (!session)
        return;
    stk_queue_close(session->queue);
    for (api_call *call = session->calls, *next; call; call = next) {
        next = call->next;
        free_call(call);
    }
    free(session);
}

int api_session_descriptor(const api_session *session)
{
    return stk_queue_descriptor(session->queue);
}

int api_session_work_count(const api_session *session)
{
    int count = 0;
    for (const api_call *call = session->calls; call; call = call->next)
        count += call->unended_count;
    return count;
}

static void list_call(api_call *call)
{
    api_session *session = call->session;
    if (call->listed)
        return;
    call->listed = true;
    call->next_listed = NULL;
    *(session->first_listed ? &session->last_listed->next_listed : &session->first_listed) = call;
    session->last_listed = call;
}

static bool is_too_deep(const char *text, size_t length)
{
    int depth = 0;
    bool in_string = false;
    for (size_t at = 0; at < length && depth <= MAX_JSON_DEPTH; at++) {
        if (text[at] == '"')
            in_string = !in_string;
        else if (in_string)
            at += text[at] == '\\';
        else
            depth += (text[at] == '[' || text[at] == '{') - (text[at] == ']' || text[at] == '}');
    }
    return depth > MAX_JSON_DEPTH;
}

static void read_body(api_call *call, const api_request *request)
{
    stk_error problem;
    if (request->body_length == 0)
        call_check(call, (call->body = json_object()) != NULL);
    else if (is_too_deep(request->body, request->body_length))
        call_refuse(call, NULL, "the body's JSON is nested more than %d deep", MAX_JSON_DEPTH);
    else if (!(call->body = json_parse(request->body, request->body_length, &problem)))
        call_fail_as_engine(call, problem.status, problem.message);
    else if (!json_is_object(call->body))
        call_refuse(call, NULL, "the body must be a JSON object");
}

api_call *api_call_start(api_session *session, const api_request *request, const api_responder *responder)
{
    api_call *call = malloc(sizeof *call);
    char *path = strdup(request->path);
    if (!call || !path) {
        free(call);
        free(path);
        return NULL;
    }
    char *query = strchr(path, '?');
    if (query)
        *query++ = '\0';
    *call = (api_call){.session = session,
                       .engine = session->engine,
                       .queue = session->queue,
                       .source = session->source,
                       .media = session->media,
                       .path = path,
                       .query = query ? query : "",
                       .may_stream = !request->whole_reply,
                       .status = STATUS_OK,
                       .content_type = json_type_name,
                       .responder = *responder,
                       .next = session->calls};
    if (call->next)
        call->next->previous = call;
    session->calls = call;
    read_body(call, request);
    if (!call_failed(call))
        routes_dispatch(call, request->method);
    list_call(call);
    return call;
}

static void detach(api_call *call)
{
    call->detached = true;
    for (int i = 0; i < call->work_count; i++) {
        if (call->works[i].id != 0)
            stk_cancel(call->engine, call->works[i].id);
    }
}

void api_call_abandon(api_call *call)
{
    detach(call);
    list_call(call);
}

api_usage api_call_usage(const api_call *call)
{
    return call->usage;
}

static void take_event(const stk_event *event)
{
    call_work *work = event->tag;
    api_call *call = work->call;
    if (event->kind == STK_EVENT_END) {
        work->id = 0;
        call->unended_count--;
        call->usage.prompt_tokens += event->prompt_token_count;
        call->usage.cached_tokens += event->cached_token_count;
        call->usage.output_tokens += event->output_token_count;
        call->usage.reasoning_tokens += event->reasoning_token_count;
        if (event->status != STK_OK)
            call_fail_work(call, (int)(work - call->works), event->status, event->message);
    }
    if (!call->detached && !call_failed(call))
        call->listener(call, (int)(work - call->works), event);
    list_call(call);
}

#define STARVED_ERROR                                                                                        \
    "{\"type\":\"error\",\"error\":{\"message\":\"out of host memory\",\"type\":\"server_error\"}}"

/* False if there was no memory even for the error. */
static bool end_stream_with_error(api_call *call)
{
    size_t length = call->out.length;
    call->out.failed = false; /* it holds whole events, and the error may yet fit */
    if (call->write_stream_error) {
        call->write_stream_error(call);
        return call->out.length > length;
    }
    call_send(call, NULL, error_object(call->path, call->status, call->problem.message, call->param));
    if (call->out.length == length)
        return false;
    buffer_append_text(&call->out, "data: [DONE]\n\n");
    return true;
}

static void respond_in_stream(api_call *call)
{
    const api_responder *responder = &call->responder;
    if (!call->stream_begun)
        responder->begin_stream(responder->context);
    call->stream_begun = true;
    bool lacks_error = call_failed(call) && !end_stream_with_error(call);
    if (call->out.length > 0)
        responder->write(responder->context, call->out.data, call->out.length);
    buffer_truncate(&call->out, 0);
    static const char starved[] = "event: error\ndata: " STARVED_ERROR "\n\n";
    if (lacks_error)
        responder->write(responder->context, starved, sizeof starved - 1);
    if (!call->complete && !call_failed(call))
        return;
    detach(call);
    responder->end(responder->context, STATUS_OK, NULL, NULL, 0);
}

static void respond(api_call *call)
{
    if (call_failed(call))
        json_was_starved(); /* that may be why, and is no fault of the error's own text */
    if (call->streams) {
        respond_in_stream(call);
        return;
    }
    if (call_failed(call)) {
        buffer_free(&call->out);
        call->content_type = json_type_name;
        call_reply(call, error_object(call->path, call->status, call->problem.message, call->param));
    }
    if (!call->complete)
        return;
    detach(call);
    static const char starved[] = STARVED_ERROR;
    bool is_written = !call_failed(call) || (call->out.length > 0 && !call->out.failed);
    call->responder.end(call->responder.context, call->status, call->content_type,
                        is_written ? buffer_text(&call->out) : starved,
                        is_written ? call->out.length : sizeof starved - 1);
}

void api_session_pump(api_session *session, int timeout_ms)
{
    for (int count = 0; count < MAX_EVENTS_PER_PUMP; count++) {
        const stk_event *event = stk_queue_next(session->queue, session->first_listed ? 0 : timeout_ms);
        if (!event)
            break;
        take_event(event);
    }
    while (session->first_listed) {
        api_call *call = session->first_listed;
        session->first_listed = call->next_listed;
        call->listed = false;
        if (!call->detached)
            respond(call);
        if (!call->detached || call->unended_count > 0)
            continue;
        *(call->previous ? &call->previous->next : &session->calls) = call->next;
        if (call->next)
            call->next->previous = call->previous;
        free_call(call);
    }
}

typedef struct {
    buffer *reply;
    int status; /* 0 until it has come */
} awaited;

static void keep_reply(void *context, int status, const char *content_type, const char *body, size_t length)
{
    (void)content_type;
    awaited *result = context;
    buffer_append(result->reply, body, length);
    result->status = status;
}

int api_post(stk_engine *engine, const char *source, const char *path, const char *body, buffer *reply)
{
    stk_error problem = {STK_NO_MEMORY, "out of host memory"};
    api_session *session = api_session_open(engine, source, (api_media){0}, &problem);
    awaited result = {.reply = reply};
    api_request request = {
        .method = "POST", .path = path, .body = body, .body_length = strlen(body), .whole_reply = true};
    if (!session ||
        !api_call_start(session, &request, &(api_responder){.end = keep_reply, .context = &result})) {
        api_write_error(path, STATUS_INTERNAL, problem.message, reply);
        result.status = STATUS_INTERNAL;
    }
    while (result.status == 0)
        api_session_pump(session, -1);
    api_session_close(session);
    return result.status;
}
