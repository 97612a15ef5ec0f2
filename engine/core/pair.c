/* The prompt for two texts that are to be scored. An embedder reads each alone. A cross-encoder reads them
 * through its score template, or framed by its tokenizer, or, if it was made of a language model, joined. */
#include "engine/core/pair.h"

#include <stdlib.h>

#include "base/array.h"

static bool append_text(prompt *self, const served_model *served, const stk_request *params, const char *text,
                        size_t length, stk_error *err)
{
    size_t count_before = self->tokens.count;
    framed_input input = {
        .first = text, .first_length = length, .max_tokens = prompt_kept_count(served, params)};
    return tokenizer_encode_framed(served->tokenizer, &input, &self->tokens, NULL, err) &&
           (self->tokens.count > count_before ||
            FAIL(err, STK_INVALID, "a text to score is empty; it needs at least one token"));
}

static bool build_apart(prompt *self, const served_model *served, const stk_request *params, stk_error *err)
{
    if (!append_text(self, served, params, params->text, params->text_length, err))
        return false;
    self->second_prompt = (int)self->tokens.count;
    return append_text(self, served, params, params->second_text, params->second_text_length, err);
}

static bool build_framed(prompt *self, const served_model *served, const stk_request *params, stk_error *err)
{
    framed_input input = {.first = params->text,
                          .first_length = params->text_length,
                          .second = params->second_text,
                          .second_length = params->second_text_length,
                          .max_tokens = prompt_kept_count(served, params)};
    token_list segments = {0};
    bool ok = tokenizer_encode_framed(served->tokenizer, &input, &self->tokens, &segments, err);
    size_t start = 0;
    while (start < segments.count && segments.ids[start] == 0)
        start++;
    if (served->info.pooling.whole_prompts && start < segments.count)
        self->second_segment = (int)start;
    free(segments.ids);
    return ok;
}

static bool build_from_template(prompt *self, const served_model *served, const stk_request *params,
                                stk_error *err)
{
    json_t *messages =
        json_pack("[{ss ss%} {ss ss%}]", "role", "query", "content", params->text, params->text_length,
                  "role", "document", "content", params->second_text, params->second_text_length);
    if (!messages)
        return FAIL(err, STK_INVALID, "a text to score is not valid UTF-8");
    chat_prompt rendered = {0};
    bool ok = chat_render_raw(served->template, &(chat_input){.messages = messages}, &rendered, err) &&
              prompt_take_rendered(self, served, params, &rendered, err);
    chat_prompt_free(&rendered);
    json_decref(messages);
    return ok;
}

/* vLLM's rule, with its older and its newer key. */
static bool takes_separator(const json_t *config)
{
    bool is_language_model = false;
    const json_t *places[] = {config, json_member(config, "text_config")};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        const json_t *stated = json_member(places[i], "use_sep_token");
        stated = stated ? stated : json_member(places[i], "use_pad_token");
        if (stated)
            return json_is_true(stated);
        is_language_model |= json_member(places[i], "classifier_from_token") ||
                             json_is_true(json_member(places[i], "is_original_qwen3_reranker"));
    }
    return !is_language_model;
}

bool pair_build(prompt *self, const served_model *served, const stk_request *params, stk_error *err)
{
    bool embeds = served->info.task == MODEL_EMBEDS;
    if (!embeds && served->options->chat_template)
        return build_from_template(self, served, params, err);
    buffer_append(&self->text, params->text, params->text_length);
    buffer_append(&self->text, params->second_text, params->second_text_length);
    if (self->text.failed)
        return FAIL_NO_MEMORY(err);
    if (embeds)
        return build_apart(self, served, params, err);
    if (takes_separator(served->folder.config))
        return build_framed(self, served, params, err);
    return append_text(self, served, params, buffer_text(&self->text), self->text.length, err);
}
