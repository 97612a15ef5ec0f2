/* Anthropic's request for a message, rewritten in a chat completion's fields. */
#include "engine/api/translate.h"

static json_t *image_part(api_call *call, const json_t *block)
{
    const json_t *source = field_object(call, block, "source");
    const char *media_type = field_word(call, source, "media_type");
    const char *data = field_word(call, source, "data");
    json_t *url = field_string(call, source, "url");
    if (!url && !(media_type && data)) {
        call_refuse(call, "source", "an image's source needs a url, or a media_type and data");
        return NULL;
    }
    return json_pack("{ss s{so}}", "type", "image_url", "image_url", "url",
                     url ? json_incref(url) : json_sprintf("data:%s;base64,%s", media_type, data));
}

static json_t *content_part(api_call *call, const json_t *block)
{
    const json_t *type = json_member(block, "type");
    if (value_is(type, "text"))
        return text_part(call, block, "text");
    if (value_is(type, "image"))
        return image_part(call, block);
    call_refuse(call, "content", "a content block of type `%.60s` is not supported here",
                json_is_string(type) ? json_string_value(type) : "");
    return NULL;
}

/* A string, or a list of text and image blocks. */
static json_t *plain_content(api_call *call, json_t *content, const char *name)
{
    if (!content)
        return json_string("");
    if (json_is_string(content))
        return json_incref(content);
    if (!json_is_array(content))
        call_refuse(call, name, "%s must be a string or a list of blocks", name);
    json_t *parts = json_array();
    for (size_t i = 0; i < json_array_size(content); i++)
        call_push(call, parts, content_part(call, json_array_get(content, i)));
    return parts;
}

/* A tool's result becomes a message of its own, ahead of what the user adds to it. */
static void add_block(api_call *call, json_t *messages, json_t *message, const json_t *block)
{
    const json_t *type = json_member(block, "type");
    if (value_is(type, "tool_result")) {
        field_require(call, block, "tool_use_id");
        call_push(call, messages,
                  json_pack("{ss sO so}", "role", "tool", "tool_call_id",
                            field_string(call, block, "tool_use_id"), "content",
                            plain_content(call, json_member(block, "content"), "content")));
    } else if (value_is(type, "tool_use")) {
        push_to_field(call, message, "tool_calls",
                      function_call_object(field_string(call, block, "id"), field_string(call, block, "name"),
                                           field_object(call, block, "input")));
    } else if (value_is(type, "thinking")) {
        field_require(call, block, "thinking");
        call_put(call, message, "reasoning_content", json_incref(field_string(call, block, "thinking")));
    } else if (!value_is(type, "redacted_thinking")) {
        push_to_field(call, message, "content", content_part(call, block));
    }
}

static void add_message(api_call *call, json_t *messages, const json_t *given)
{
    field_require(call, given, "role");
    field_require(call, given, "content");
    json_t *content = json_member(given, "content");
    json_t *message = json_pack("{sO}", "role", field_string(call, given, "role"));
    size_t count_before = json_array_size(messages);
    if (!json_is_array(content))
        call_put(call, message, "content", plain_content(call, content, "content"));
    for (size_t i = 0; i < json_array_size(content); i++)
        add_block(call, messages, message, json_array_get(content, i));
    if (json_object_size(message) > 1 || json_array_size(messages) == count_before)
        call_push(call, messages, message);
    else
        json_decref(message);
}

static void translate_tools(api_call *call, json_t *chat)
{
    const json_t *tools = field_list(call, call->body, "tools");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        if (json_member(tool, "type") && !value_is(json_member(tool, "type"), "custom"))
            call_refuse(call, "tools", "tools[%zu] is a built-in tool; only the caller's own are supported",
                        i);
        push_to_field(call, chat, "tools", function_tool_object(tool, "input_schema"));
    }
    const json_t *choice = field_object(call, call->body, "tool_choice");
    json_t *type = json_member(choice, "type");
    if (value_is(type, "tool")) {
        field_require(call, choice, "name");
        call_put(call, chat, "tool_choice",
                 json_pack("{s{sO}}", "function", "name", json_member(choice, "name")));
    } else if (value_is(type, "any")) {
        call_put(call, chat, "tool_choice", json_string("required"));
    } else if (value_is(type, "auto") || value_is(type, "none")) {
        call_put(call, chat, "tool_choice", json_incref(type));
    } else if (choice) {
        call_refuse(call, "tool_choice", "tool_choice's type must be auto, any, tool or none");
    }
    call_put(call, chat, "parallel_tool_calls",
             json_boolean(!field_flag(call, choice, "disable_parallel_tool_use", false)));
}

static void translate_thinking(api_call *call, json_t *chat)
{
    const json_t *thinking = field_object(call, call->body, "thinking");
    const json_t *type = json_member(thinking, "type");
    if (!thinking)
        return;
    bool enabled = value_is(type, "enabled") || value_is(type, "adaptive");
    if (!enabled && !value_is(type, "disabled"))
        call_refuse(call, "thinking", "thinking's type must be enabled, adaptive or disabled");
    json_t *variables = field_object(call, chat, "chat_template_kwargs");
    if (!variables)
        call_put(call, chat, "chat_template_kwargs", json_object());
    call_put(call, json_object_get(chat, "chat_template_kwargs"), "enable_thinking", json_boolean(enabled));
    call_put(call, chat, "thinking_token_budget",
             json_integer(field_integer(call, thinking, "budget_tokens", 0, -1)));
}

static void translate_format(api_call *call, json_t *chat)
{
    const json_t *format = field_object(call, field_object(call, call->body, "output_config"), "format");
    if (!format)
        format = field_object(call, call->body, "output_format");
    if (format)
        call_put(call, chat, "response_format",
                 json_pack("{sO* s{sO*}}", "type", json_member(format, "type"), "json_schema", "schema",
                           json_member(format, "schema")));
}

json_t *translate_message(api_call *call)
{
    const json_t *body = call->body;
    json_t *chat = translate_common(call);
    json_t *messages = json_object_get(chat, "messages");
    json_t *system = json_member(body, "system");
    if (system)
        call_push(call, messages,
                  json_pack("{ss so}", "role", "system", "content", plain_content(call, system, "system")));
    field_require(call, body, "messages");
    const json_t *given = field_list(call, body, "messages");
    for (size_t i = 0; i < json_array_size(given); i++)
        add_message(call, messages, json_array_get(given, i));
    const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    call_put(call, chat, "continue_final_message",
             json_boolean(value_is(json_member(last, "role"), "assistant")));
    json_t *limit = json_member(body, "max_tokens");
    json_t *stops = field_list(call, body, "stop_sequences");
    call_put(call, chat, "max_tokens", limit ? json_incref(limit) : json_null());
    call_put(call, chat, "stop", stops ? json_incref(stops) : json_null());
    field_forbid(call, body, "mcp_servers", "offer their functions in tools");
    field_forbid(call, body, "container", "the server runs no code");
    translate_tools(call, chat);
    translate_thinking(call, chat);
    translate_format(call, chat);
    return chat;
}
