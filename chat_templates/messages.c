/* Normalising messages for a template. */
#include "chat_templates/messages.h"

#include <string.h>

#include "base/hash.h"
#include "chat_templates/jinja/jinja.h"

enum {
    SHORT_ID_LENGTH = 9
};

static const char *const message_role_names[ROLE_COUNT] = {"system", "user", "assistant", "tool"};

static const char *text_member(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static bool member_is(const json_t *object, const char *key, const char *text)
{
    return text_member(object, key) && strcmp(text_member(object, key), text) == 0;
}

/* Both take over `member`, which is NULL if it could not be made. */
static bool put(json_t *object, const char *key, json_t *member, stk_error *err)
{
    return json_object_set_new(object, key, member) == 0 || FAIL_NO_MEMORY(err);
}

static bool push(json_t *array, json_t *member, stk_error *err)
{
    return json_array_append_new(array, member) == 0 || FAIL_NO_MEMORY(err);
}

static json_t *take_string(buffer *text)
{
    json_t *string = text->failed ? NULL : json_stringn(buffer_text(text), text->length);
    buffer_free(text);
    return string;
}

static json_t *text_part(json_t *text)
{
    return json_pack("{s:s, s:O}", "type", "text", "text", text);
}

bool message_part_is_image(const json_t *part)
{
    return member_is(part, "type", "image_url") || member_is(part, "type", "image") ||
           member_is(part, "type", "input_image");
}

static bool add_part(json_t *parts, json_t *part, stk_error *err)
{
    if (json_is_string(part))
        return push(parts, text_part(part), err);
    const char *type = text_member(part, "type");
    if (!type)
        return FAIL(err, STK_INVALID, "a part must be an object with a \"type\"");
    if (message_part_is_image(part))
        return push(parts, json_pack("{s:s}", "type", "image"), err);
    bool is_refusal = strcmp(type, "refusal") == 0;
    if (!is_refusal && strcmp(type, "text") != 0 && strcmp(type, "input_text") != 0 &&
        strcmp(type, "output_text") != 0)
        return FAIL(err, STK_INVALID, "a part of type \"%s\" is not supported; use text or image_url", type);
    json_t *text = json_object_get(part, is_refusal ? type : "text");
    if (!json_is_string(text))
        return FAIL(err, STK_INVALID, "a part of type \"%s\" needs its text as a string", type);
    return push(parts, text_part(text), err);
}

static bool flatten_parts(json_t *message, const json_t *parts, stk_error *err)
{
    buffer text = {0};
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *piece = json_object_get(json_array_get(parts, i), "text");
        if (!piece) {
            buffer_free(&text);
            return FAIL(err, STK_INVALID, "this model's chat template takes no images in a %s message",
                        text_member(message, "role"));
        }
        buffer_append_text(&text, i > 0 ? "\n" : "");
        buffer_append(&text, json_string_value(piece), json_string_length(piece));
    }
    return put(message, "content", take_string(&text), err);
}

static bool normalize_content(json_t *message, content_shape shape, stk_error *err)
{
    json_t *content = json_member(message, "content");
    if (!content || json_is_string(content)) {
        if (shape == CONTENT_PARTS)
            return put(message, "content", content ? json_pack("[o]", text_part(content)) : json_array(),
                       err);
        return content || put(message, "content", json_string(""), err);
    }
    if (!json_is_array(content))
        return FAIL(err, STK_INVALID, "content must be a string, a list of parts or null");
    json_t *parts = json_array();
    bool ok = parts || FAIL_NO_MEMORY(err);
    for (size_t i = 0; ok && i < json_array_size(content); i++)
        ok = add_part(parts, json_array_get(content, i), err) || FAIL_WITHIN(err, "content[%zu]", i);
    if (ok && (shape == CONTENT_TEXT || (shape == CONTENT_EITHER && json_array_size(parts) == 0)))
        ok = flatten_parts(message, parts, err);
    else if (ok)
        ok = put(message, "content", json_incref(parts), err);
    json_decref(parts);
    return ok;
}

/* The same id always gives the same short one, so calls and results still match. */
static bool shorten_id(json_t *owner, const char *key, stk_error *err)
{
    static const char alphabet[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    const char *id = text_member(owner, key);
    if (id && strlen(id) == SHORT_ID_LENGTH)
        return true;
    uint64_t hash = 0;
    for (; id && *id; id++)
        hash = hash_mix(hash, (uint8_t)*id);
    char shortened[SHORT_ID_LENGTH];
    for (size_t i = 0; i < SHORT_ID_LENGTH; i++)
        shortened[i] = alphabet[hash_mix(hash, i) % strlen(alphabet)];
    return put(owner, key, json_stringn(shortened, sizeof shortened), err);
}

static bool normalize_arguments(json_t *function, bool as_text, stk_error *err)
{
    json_t *given = json_member(function, "arguments");
    const char *text = json_string_value(given);
    bool is_empty = !given || (text && text[strspn(text, " \t\r\n")] == '\0');
    json_t *arguments = is_empty ? json_object()
                        : text   ? json_parse(text, json_string_length(given), err)
                                 : json_incref(given);
    if (!arguments)
        return is_empty ? FAIL_NO_MEMORY(err) : FAIL_WITHIN(err, "arguments");
    buffer written = {0};
    bool ok = json_is_object(arguments) || FAIL(err, STK_INVALID, "arguments must be a JSON object");
    if (ok && !as_text)
        ok = put(function, "arguments", json_incref(arguments), err);
    else if (ok && (is_empty || !text))
        ok = jinja_write_json(arguments, &written, err) &&
             put(function, "arguments", take_string(&written), err);
    buffer_free(&written);
    json_decref(arguments);
    return ok;
}

static bool add_call(json_t *calls, json_t *given, const message_shape *shape, stk_error *err)
{
    json_t *function = json_object_get(given, "function");
    if (!text_member(function, "name"))
        return FAIL(err, STK_INVALID, "a tool call needs function.name");
    json_t *call = json_copy(given);
    return push(calls, call, err) && put(call, "function", json_copy(function), err) &&
           (json_member(call, "type") || put(call, "type", json_string("function"), err)) &&
           normalize_arguments(json_object_get(call, "function"), shape->needs_text_arguments, err) &&
           (!shape->needs_short_ids || shorten_id(call, "id", err));
}

static bool normalize_calls(json_t *message, const json_t *given, const message_shape *shape, stk_error *err)
{
    if (given && !json_is_array(given))
        return FAIL(err, STK_INVALID, "tool_calls must be a list");
    if (json_array_size(given) == 0) {
        json_object_del(message, "tool_calls");
        return true;
    }
    json_t *calls = json_array();
    if (!put(message, "tool_calls", calls, err))
        return false;
    for (size_t i = 0; i < json_array_size(given); i++)
        if (!add_call(calls, json_array_get(given, i), shape, err))
            return FAIL_WITHIN(err, "tool_calls[%zu]", i);
    return !shape->needs_null_content || !member_is(message, "content", "") ||
           put(message, "content", json_null(), err);
}

static bool normalize_reasoning(json_t *message, const message_shape *shape, stk_error *err)
{
    json_t *reasoning = json_member(message, "reasoning_content");
    reasoning = reasoning ? reasoning : json_member(message, "reasoning");
    if (!reasoning)
        return true;
    if (!json_is_string(reasoning))
        return FAIL(err, STK_INVALID, "reasoning must be a string");
    /* Such templates have one place for what precedes a call, and refuse two texts for it. */
    bool has_preamble =
        json_member(message, "tool_calls") && json_string_length(json_member(message, "content"));
    return put(message, "reasoning_content", json_incref(reasoning), err) &&
           put(message, "reasoning", json_incref(reasoning), err) &&
           (!shape->reads_thinking || has_preamble || put(message, "thinking", json_incref(reasoning), err));
}

/* Gives a tool's result the name of the call that it answers, if it has none. */
static bool name_result(json_t *message, const json_t *calls, stk_error *err)
{
    const char *id = text_member(message, "tool_call_id");
    for (size_t i = 0; id && !json_member(message, "name") && i < json_array_size(calls); i++) {
        const json_t *call = json_array_get(calls, i);
        if (member_is(call, "id", id))
            return put(message, "name",
                       json_incref(json_object_get(json_object_get(call, "function"), "name")), err);
    }
    return true;
}

/* `last_calls` are those of the latest message that made any. */
static bool add_message(json_t *messages, json_t *given, const message_shape *shape, const json_t *last_calls,
                        stk_error *err)
{
    if (!text_member(given, "role"))
        return FAIL(err, STK_INVALID, "a message must be an object with a \"role\"");
    json_t *message = json_object();
    if (!push(messages, message, err))
        return false;
    const char *key;
    json_t *member;
    json_object_foreach (given, key,
                         member) /* templates ask whether a key is there, not whether it is null */
        if (!json_is_null(member) && !put(message, key, json_incref(member), err))
            return false;
    bool is_developer = member_is(message, "role", "developer");
    if (is_developer && !shape->knows_developer && !put(message, "role", json_string("system"), err))
        return false;
    message_role role = is_developer ? ROLE_SYSTEM : ROLE_USER;
    for (size_t i = 0; i < ROLE_COUNT; i++)
        role = member_is(message, "role", message_role_names[i]) ? (message_role)i : role;
    if (role == ROLE_TOOL && !(name_result(message, last_calls, err) &&
                               (!shape->needs_short_ids || shorten_id(message, "tool_call_id", err))))
        return false;
    return normalize_content(message, shape->content[role], err) &&
           normalize_calls(message, json_member(given, "tool_calls"), shape, err) &&
           normalize_reasoning(message, shape, err);
}

json_t *messages_normalize(const json_t *messages, const message_shape *shape, stk_error *err)
{
    if (json_array_size(messages) == 0) {
        error_set(err, STK_INVALID, "messages must be a list with at least one message");
        return NULL;
    }
    json_t *normalized = json_array();
    const json_t *last_calls = NULL;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (!add_message(normalized, message, shape, last_calls, err)) {
            error_prefix(err, "messages[%zu]", i);
            json_decref(normalized);
            return NULL;
        }
        last_calls = json_member(message, "tool_calls") ? json_member(message, "tool_calls") : last_calls;
    }
    return normalized;
}

bool tools_check(const json_t *tools, stk_error *err)
{
    if (tools && !json_is_null(tools) && !json_is_array(tools))
        return FAIL(err, STK_INVALID, "tools must be a list");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *function = json_object_get(json_array_get(tools, i), "function");
        if (!text_member(function, "name"))
            return FAIL(err, STK_INVALID, "tools[%zu]: a tool needs function.name", i);
        if (json_member(function, "parameters") && !json_is_object(json_member(function, "parameters")))
            return FAIL(err, STK_INVALID, "tools[%zu]: function.parameters must be a JSON Schema object", i);
    }
    return true;
}
