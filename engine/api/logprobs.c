/* Tokens and their log-probabilities, in the three shapes that clients know. */
#include "engine/api/logprobs.h"

#include <stdio.h>

#include "base/array.h"
#include "base/utf8.h"

json_t *tokens_to_json(api_call *call, const int32_t *tokens, int count)
{
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        call_push(call, list, json_integer(tokens[i]));
    return list;
}

/* A token that is not whole characters is spelled as OpenAI does it, "bytes:\xe2\x80". So is one with a NUL,
 * which cannot be a key. */
static json_t *spell(const stk_token *token, bool as_ids)
{
    if (as_ids || token->length == 0)
        return json_sprintf("token_id:%d", token->id);
    if (utf8_valid_prefix(token->bytes, token->length) == token->length && token->bytes[0] != '\0')
        return json_stringn_nocheck(token->bytes, token->length);
    buffer text = {0};
    buffer_append_text(&text, "bytes:");
    for (uint32_t i = 0; i < token->length; i++)
        buffer_printf(&text, "\\x%02x", (unsigned char)token->bytes[i]);
    json_t *spelling = text.failed ? NULL : json_string_nocheck(text.data);
    buffer_free(&text);
    return spelling;
}

static json_t *chat_token(api_call *call, const stk_token *token, bool as_ids)
{
    json_t *bytes = json_array();
    for (uint32_t i = 0; i < token->length; i++)
        call_push(call, bytes, json_integer((unsigned char)token->bytes[i]));
    return json_pack("{so sf so}", "token", spell(token, as_ids), "logprob", token->logprob, "bytes", bytes);
}

json_t *logprobs_for_chat(api_call *call, logprob_run run)
{
    json_t *content = json_array();
    for (const stk_logprob *entry = run.entries; entry < run.entries + run.count; entry++) {
        json_t *top = json_array();
        for (int k = 0; k < MIN(entry->top_count, run.top_count); k++)
            call_push(call, top, chat_token(call, &entry->top[k], run.as_ids));
        json_t *item = chat_token(call, &entry->token, run.as_ids);
        call_put(call, item, "top_logprobs", top);
        call_push(call, content, item);
    }
    return json_pack("{so sn}", "content", content, "refusal");
}

static void put_by_id(api_call *call, json_t *position, const stk_token *token, bool as_ids)
{
    char key[sizeof "-2147483648"];
    snprintf(key, sizeof key, "%d", token->id);
    if (!json_object_get(position, key))
        call_put(call, position, key,
                 json_pack("{sf si so}", "logprob", token->logprob, "rank", token->rank, "decoded_token",
                           spell(token, as_ids)));
}

json_t *logprobs_for_prompt(api_call *call, logprob_run run)
{
    json_t *list = json_pack("[n]");
    for (const stk_logprob *entry = run.entries + 1; entry < run.entries + run.count; entry++) {
        json_t *position = json_object();
        put_by_id(call, position, &entry->token, run.as_ids);
        for (int k = 0; k < MIN(entry->top_count, run.top_count); k++)
            put_by_id(call, position, &entry->top[k], run.as_ids);
        call_push(call, list, position);
    }
    return list;
}

json_t *logprobs_for_completion(void)
{
    return json_pack("{s[] s[] s[] s[]}", "tokens", "token_logprobs", "top_logprobs", "text_offset");
}

static void put_by_spelling(api_call *call, json_t *top, const stk_token *token, bool as_ids)
{
    json_t *spelling = spell(token, as_ids);
    if (call_check(call, spelling != NULL) && !json_object_get(top, json_string_value(spelling)))
        call_put(call, top, json_string_value(spelling), json_real(token->logprob));
    json_decref(spelling);
}

static int character_count(const stk_token *token)
{
    int count = 0;
    for (uint32_t i = 0; i < token->length; i++)
        count += (token->bytes[i] & 0xC0) != 0x80;
    return count;
}

void logprobs_extend_completion(api_call *call, json_t *lists, logprob_run run, int64_t *offset)
{
    for (const stk_logprob *entry = run.entries; entry < run.entries + run.count; entry++) {
        const stk_token *token = &entry->token;
        bool scored = !isnan(token->logprob);
        json_t *top = scored ? json_object() : json_null();
        for (int k = 0; k < MIN(entry->top_count, run.top_count); k++)
            put_by_spelling(call, top, &entry->top[k], run.as_ids);
        if (scored)
            put_by_spelling(call, top, token, run.as_ids);
        call_push(call, json_object_get(lists, "tokens"), spell(token, run.as_ids));
        call_push(call, json_object_get(lists, "token_logprobs"),
                  scored ? json_real(token->logprob) : json_null());
        call_push(call, json_object_get(lists, "top_logprobs"), top);
        call_push(call, json_object_get(lists, "text_offset"), json_integer(*offset));
        *offset += character_count(token);
    }
}
