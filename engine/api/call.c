/* What handlers do with a call: fail it, start work for it, and write its reply. */
#include "engine/api/call.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_write.h"

void call_fail(api_call *call, int status, const char *param, const char *format, ...)
{
    if (call_failed(call))
        return;
    va_list arguments;
    va_start(arguments, format);
    error_set_from_list(&call->problem, STK_INVALID, format, arguments);
    va_end(arguments);
    call->status = status;
    snprintf(call->param, sizeof call->param, "%s", param ? param : "");
}

static int status_of(stk_status status)
{
    switch (status) {
    case STK_INVALID:
    case STK_UNSUPPORTED:
        return STATUS_BAD_REQUEST;
    case STK_NOT_FOUND:
        return STATUS_NOT_FOUND;
    case STK_BUSY:
        return STATUS_TOO_MANY;
    case STK_UNAVAILABLE:
    case STK_CANCELLED:
        return STATUS_UNAVAILABLE;
    default:
        return STATUS_INTERNAL;
    }
}

void call_fail_as_engine(api_call *call, stk_status status, const char *message)
{
    /* The engine's complaint about a parameter begins with its name. */
    char word[PARAM_BYTES];
    snprintf(word, sizeof word, "%.*s", (int)strspn(message, "abcdefghijklmnopqrstuvwxyz_"), message);
    call_fail(call, status_of(status), json_object_get(call->body, word) ? word : NULL, "%s", message);
}

void call_fail_work(api_call *call, int work_index, stk_status status, const char *message)
{
    if (call_failed(call))
        return;
    call_fail_as_engine(call, status, message);
    if (call->works_name && call->work_count > 1 && call->status == STATUS_BAD_REQUEST && !call->param[0])
        snprintf(call->param, sizeof call->param, "%s[%d]", call->works_name, work_index);
}

bool call_check(api_call *call, bool allocated)
{
    if (!allocated)
        call_fail(call, STATUS_INTERNAL, NULL, "out of host memory");
    return allocated;
}

bool call_expect(api_call *call, int count, call_listener *listener)
{
    if (call_failed(call))
        return false;
    call->works = calloc((size_t)count, sizeof *call->works);
    if (!call->works)
        return call_check(call, false);
    for (int i = 0; i < count; i++)
        call->works[i].call = call;
    call->work_count = count;
    call->listener = listener;
    return true;
}

void call_started(api_call *call, int work_index, stk_id id, const stk_error *problem)
{
    call->works[work_index].id = id;
    if (id != 0)
        call->unended_count++;
    else
        call_fail_work(call, work_index, problem->status, problem->message);
}

void call_submit(api_call *call, int work_index, stk_request *request)
{
    if (call_failed(call))
        return;
    stk_error problem;
    request->source = call->source;
    request->allowed_local_media_path = call->media.local_path;
    request->allowed_media_domains = call->media.domains;
    stk_id id = stk_submit(call->engine, request, call->queue, &call->works[work_index], &problem);
    call_started(call, work_index, id, &problem);
}

void call_put(api_call *call, json_t *object, const char *key, json_t *value)
{
    call_check(call, json_object_set_new(object, key, value) == 0);
}

void call_push(api_call *call, json_t *array, json_t *value)
{
    call_check(call, json_array_append_new(array, value) == 0);
}

void push_to_field(api_call *call, json_t *object, const char *key, json_t *value)
{
    if (!json_is_array(json_object_get(object, key)))
        call_put(call, object, key, json_array());
    call_push(call, json_object_get(object, key), value);
}

static bool write_json(buffer *out, json_t *value)
{
    bool is_whole = !json_was_starved();
    if (!value)
        return false;
    json_write(value, out);
    json_decref(value);
    return !out->failed && is_whole;
}

void call_reply(api_call *call, json_t *body)
{
    call_check(call, write_json(&call->out, body));
    call->complete = true;
}

void call_send(api_call *call, const char *name, json_t *data)
{
    size_t start = call->out.length;
    if (name)
        buffer_printf(&call->out, "event: %s\n", name);
    buffer_append_text(&call->out, "data: ");
    bool ok = write_json(&call->out, data);
    buffer_append_text(&call->out, "\n\n");
    if (!call_check(call, ok && !call->out.failed))
        buffer_truncate(&call->out, start);
}

static const char *error_type(int status, bool for_anthropic)
{
    switch (status) {
    case STATUS_UNAUTHORIZED:
        return "authentication_error";
    case STATUS_FORBIDDEN:
        return "permission_error";
    case STATUS_NOT_FOUND:
        return "not_found_error";
    case STATUS_TOO_MANY:
        return "rate_limit_error";
    case STATUS_UNAVAILABLE:
        return for_anthropic ? "overloaded_error" : "service_unavailable_error";
    case STATUS_INTERNAL:
        return for_anthropic ? "api_error" : "server_error";
    default:
        return "invalid_request_error";
    }
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

json_t *error_object(const char *path, int status, const char *message, const char *param)
{
    if (starts_with(path, "/v1/messages"))
        return json_pack("{ss s{ss ss}}", "type", "error", "error", "type", error_type(status, true),
                         "message", message);
    const char *code = NULL;
    if (starts_with(message, "This model's maximum context length"))
        code = "context_length_exceeded";
    else if (status == STATUS_NOT_FOUND && starts_with(message, "model "))
        code = "model_not_found";
    else if (status == STATUS_UNAUTHORIZED)
        code = "invalid_api_key";
    return json_pack("{s{ss ss ss? ss?}}", "error", "message", message, "type", error_type(status, false),
                     "param", param && param[0] ? param : NULL, "code", code);
}

void api_write_error(const char *path, int status, const char *message, buffer *out)
{
    out->failed |= !write_json(out, error_object(path, status, message, NULL));
}
