/* What the translations into a chat completion's fields have in common. */
#include "engine/api/translate.h"

#include "base/array.h"

json_t *translate_common(api_call *call)
{
    static const char *const names[] = {"model",
                                        "temperature",
                                        "top_p",
                                        "top_k",
                                        "min_p",
                                        "seed",
                                        "repetition_penalty",
                                        "frequency_penalty",
                                        "presence_penalty",
                                        "logit_bias",
                                        "ignore_eos",
                                        "priority",
                                        "cache_salt",
                                        "chat_template_kwargs",
                                        "structured_outputs",
                                        "thinking_token_budget"};
    json_t *chat = json_pack("{s[]}", "messages");
    call_check(call, chat != NULL);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        json_t *value = json_member(call->body, names[i]);
        if (value)
            call_put(call, chat, names[i], json_incref(value));
    }
    return chat;
}

json_t *text_part(api_call *call, const json_t *block, const char *name)
{
    field_require(call, block, name);
    return json_pack("{ss sO}", "type", "text", "text", field_string(call, block, name));
}

json_t *function_call_object(json_t *id, json_t *name, json_t *arguments)
{
    return json_pack("{sO* ss s{sO* sO*}}", "id", id, "type", "function", "function", "name", name,
                     "arguments", arguments);
}

json_t *function_tool_object(const json_t *tool, const char *schema_key)
{
    return json_pack("{ss s{sO* sO* sO*}}", "type", "function", "function", "name", json_member(tool, "name"),
                     "description", json_member(tool, "description"), "parameters",
                     json_member(tool, schema_key));
}
