/* The OpenAI, Anthropic and vLLM wire formats over an engine, free of any transport. A session and its calls
 * belong to one thread. */
#ifndef STOKER_ENGINE_API_API_H
#define STOKER_ENGINE_API_API_H

#include "base/buffer.h"
#include "engine/stoker.h"

typedef struct api_session api_session;
typedef struct api_call api_call;

typedef struct {
    const char *method; /* "GET" or "POST" */
    const char *path;   /* such as "/v1/chat/completions", with any query */
    const char *body;
    size_t body_length;
    bool whole_reply; /* "stream" in the body is refused */
} api_request;

typedef struct {
    int64_t prompt_tokens;
    int64_t cached_tokens;
    int64_t output_tokens;
    int64_t reasoning_tokens;
} api_usage;

/* Where a call's reply goes. A whole reply is one `end`. A streamed one is `begin_stream`, which implies
 * status 200 and server-sent events, then `write` many times, then `end` with no body. These run only
 * inside api_session_pump. The call is gone once `end` has run. */
typedef struct {
    void (*begin_stream)(void *context);
    void (*write)(void *context, const char *bytes, size_t length);
    void (*end)(void *context, int status, const char *content_type, const char *body, size_t length);
    void *context;
} api_responder;

/* Where images may come from, beside data URLs. Either may be NULL. */
typedef struct {
    const char *local_path; /* --allowed-local-media-path */
    const char *domains;    /* --allowed-media-domains */
} api_media;

/* `source` labels the session's requests in the engine's table. The texts of `media` must outlive it. */
api_session *api_session_open(stk_engine *engine, const char *source, api_media media, stk_error *err);
/* Abandons the calls that are left. Accepts NULL. */
void api_session_close(api_session *session);
/* For poll(): readable when the engine has sent something. A call may also be answerable as soon as it has
 * been started, so pump then too. */
int api_session_descriptor(const api_session *session);
/* Hands on all that has come. If nothing has, first waits up to `timeout_ms` (-1 is no limit). */
void api_session_pump(api_session *session, int timeout_ms);

/* The engine's requests that its calls are waiting for. */
int api_session_work_count(const api_session *session);

/* Copies what it needs. A bad request is answered like any other; NULL means out of memory. */
api_call *api_call_start(api_session *session, const api_request *request, const api_responder *responder);
/* Cancels the call's work. Its responder is not used again. Not from inside that responder. */
void api_call_abandon(api_call *call);
/* What the call has used so far. It may be asked up to and during `end`. */
api_usage api_call_usage(const api_call *call);

/* Appends the body of an error reply, in the shape that clients of `path` expect. */
void api_write_error(const char *path, int status, const char *message, buffer *out);

/* One POST from start to end, for a command. Appends the reply's JSON and returns its HTTP status. */
int api_post(stk_engine *engine, const char *source, const char *path, const char *body, buffer *reply);

#endif
