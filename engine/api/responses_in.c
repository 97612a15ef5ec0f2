/* OpenAI's request for a response, rewritten in a chat completion's fields. */
#include "engine/api/translate.h"

static json_t *content_part(api_call *call, const json_t *part)
{
    const json_t *type = json_member(part, "type");
    if (value_is(type, "input_text") || value_is(type, "output_text") || value_is(type, "text"))
        return text_part(call, part, "text");
    if (value_is(type, "refusal"))
        return text_part(call, part, "refusal");
    if (value_is(type, "input_image")) {
        field_require(call, part, "image_url");
        return json_pack("{ss s{sO}}", "type", "image_url", "image_url", "url",
                         field_string(call, part, "image_url"));
    }
    call_refuse(call, "input", "input has a content part of type `%.60s`, which is not supported",
                json_is_string(type) ? json_string_value(type) : "");
    return NULL;
}

static json_t *content_of(api_call *call, const json_t *item, const char *name)
{
    json_t *content = json_member(item, name);
    if (json_is_string(content))
        return json_incref(content);
    if (!json_is_array(content))
        call_refuse(call, "input", "an item's %s must be a string or a list of parts", name);
    json_t *parts = json_array();
    for (size_t i = 0; i < json_array_size(content); i++)
        call_push(call, parts, content_part(call, json_array_get(content, i)));
    return parts;
}

/* One turn of the assistant's is several items: its reasoning, its text, then its calls. This gives the
 * turn's message, or a new one if the turn is past the place for `key`. */
static json_t *assistant_turn(api_call *call, json_t *messages, const char *key)
{
    json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    bool is_open = value_is(json_member(last, "role"), "assistant") &&
                   (!key || !(json_member(last, key) || json_member(last, "content") ||
                              json_member(last, "tool_calls")));
    if (!is_open)
        call_push(call, messages, json_pack("{ss}", "role", "assistant"));
    return json_array_get(messages, json_array_size(messages) - 1);
}

static void add_reasoning(api_call *call, json_t *messages, const json_t *item)
{
    const json_t *parts = field_list(call, item, "content");
    if (json_array_size(parts) == 0)
        parts = field_list(call, item, "summary");
    buffer text = {0};
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *piece = field_string(call, json_array_get(parts, i), "text");
        buffer_append(&text, json_string_value(piece), json_string_length(piece));
    }
    if (call_check(call, !text.failed) && text.length > 0)
        call_put(call, assistant_turn(call, messages, "reasoning_content"), "reasoning_content",
                 json_stringn(text.data, text.length));
    buffer_free(&text);
}

static void add_item(api_call *call, json_t *messages, const json_t *item)
{
    const json_t *type = json_member(item, "type");
    if (value_is(type, "function_call")) {
        push_to_field(call, assistant_turn(call, messages, NULL), "tool_calls",
                      function_call_object(field_string(call, item, "call_id"),
                                           field_string(call, item, "name"),
                                           field_string(call, item, "arguments")));
    } else if (value_is(type, "function_call_output")) {
        field_require(call, item, "call_id");
        call_push(call, messages,
                  json_pack("{ss sO so}", "role", "tool", "tool_call_id", field_string(call, item, "call_id"),
                            "content", content_of(call, item, "output")));
    } else if (value_is(type, "reasoning")) {
        add_reasoning(call, messages, item);
    } else if (type && !value_is(type, "message")) {
        call_refuse(call, "input", "input has an item of type `%.60s`, which is not supported",
                    json_is_string(type) ? json_string_value(type) : "");
    } else if (value_is(json_member(item, "role"), "assistant")) {
        call_put(call, assistant_turn(call, messages, "content"), "content",
                 content_of(call, item, "content"));
    } else {
        field_require(call, item, "role");
        call_push(call, messages,
                  json_pack("{sO so}", "role", field_string(call, item, "role"), "content",
                            content_of(call, item, "content")));
    }
}

static void translate_input(api_call *call, json_t *messages)
{
    json_t *instructions = field_string(call, call->body, "instructions");
    json_t *input = json_member(call->body, "input");
    if (instructions)
        call_push(call, messages, json_pack("{ss sO}", "role", "system", "content", instructions));
    if (json_is_string(input))
        call_push(call, messages, json_pack("{ss sO}", "role", "user", "content", input));
    else if (!json_is_array(input))
        call_refuse(call, "input", "input must be a string or a list of items");
    for (size_t i = 0; i < json_array_size(input); i++)
        add_item(call, messages, json_array_get(input, i));
}

static void translate_tools(api_call *call, json_t *chat)
{
    const json_t *tools = field_list(call, call->body, "tools");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        if (!value_is(json_member(tool, "type"), "function"))
            call_refuse(call, "tools", "tools[%zu] is not of type function, the only one supported", i);
        push_to_field(call, chat, "tools", function_tool_object(tool, "parameters"));
    }
    json_t *choice = json_member(call->body, "tool_choice");
    if (choice)
        call_put(call, chat, "tool_choice",
                 json_is_object(choice) ? json_pack("{sO}", "function", choice) : json_incref(choice));
    call_put(call, chat, "parallel_tool_calls",
             json_boolean(field_flag(call, call->body, "parallel_tool_calls", true)));
}

static void refuse_what_is_lacking(api_call *call)
{
    static const char stateless[] = "nothing is stored, so send the whole conversation as input";
    const json_t *body = call->body;
    field_forbid(call, body, "previous_response_id", stateless);
    field_forbid(call, body, "conversation", stateless);
    field_forbid(call, body, "prompt", stateless);
    field_forbid(call, body, "background", "nothing is stored, so wait for the reply or stream it");
    bool wants_logprobs = field_integer(call, body, "top_logprobs", 0, 0) > 0;
    const json_t *include = field_list(call, body, "include");
    for (size_t i = 0; i < json_array_size(include); i++)
        wants_logprobs |= value_is(json_array_get(include, i), "message.output_text.logprobs");
    if (wants_logprobs)
        call_refuse(call, "top_logprobs", "logprobs are not supported here: use /v1/chat/completions");
}

json_t *translate_response(api_call *call)
{
    const json_t *body = call->body;
    json_t *chat = translate_common(call);
    translate_input(call, json_object_get(chat, "messages"));
    translate_tools(call, chat);
    refuse_what_is_lacking(call);
    int limit = field_integer(call, body, "max_output_tokens", 1, 0);
    if (limit > 0)
        call_put(call, chat, "max_tokens", json_integer(limit));
    json_t *effort = field_string(call, field_object(call, body, "reasoning"), "effort");
    if (effort)
        call_put(call, chat, "reasoning_effort", json_incref(effort));
    json_t *format = field_object(call, field_object(call, body, "text"), "format");
    if (format)
        call_put(call, chat, "response_format",
                 json_pack("{sO* sO}", "type", json_member(format, "type"), "json_schema", format));
    const json_t *truncation = json_member(body, "truncation");
    if (value_is(truncation, "auto"))
        call_put(call, chat, "truncate_prompt_tokens", json_integer(-1));
    else if (truncation && !value_is(truncation, "disabled"))
        call_refuse(call, "truncation", "truncation must be auto or disabled");
    return chat;
}
