/* What a chat model is asked when it classifies among labels. The wording was chosen by measurement: see
 * docs/labels.md. The labels are not listed, since a small model then only repeats the list. */
#include "engine/core/label_prompt.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "chat_templates/messages.h"

typedef struct {
    const char *question;
    const char *opening; /* of the answer */
    const char *before;  /* the label */
    const char *after;   /* scored too, so that no label wins by being the start of another */
    const char *blank;   /* stands for no input */
} wording;

static wording choose_wording(const char *instruction, bool has_images)
{
    bool instructs = instruction && instruction[0];
    if (!instructs && !has_images)
        return (wording){"Which label fits this text best?", "The best label for this text is \"", "", "\"",
                         "N/A"};
    return (wording){instructs ? instruction : "What is in this image?", "Answer:", " ", ".",
                     has_images ? "" : "N/A"};
}

static bool has_role(const json_t *message, const char *role)
{
    const char *own = json_string_value(json_member(message, "role"));
    return own && strcmp(own, role) == 0;
}

static bool has_images(const json_t *messages)
{
    for (size_t turn = 0; turn < json_array_size(messages); turn++) {
        const json_t *parts = json_member(json_array_get(messages, turn), "content");
        for (size_t i = 0; i < json_array_size(parts); i++) {
            if (message_part_is_image(json_array_get(parts, i)))
                return true;
        }
    }
    return false;
}

static bool add_message(json_t *messages, const char *role, const char *text, size_t length, stk_error *err)
{
    return json_array_append_new(messages, json_pack("{ss ss%}", "role", role, "content", text, length)) ==
               0 ||
           FAIL(err, STK_INVALID, "the text and the instruction must be valid UTF-8");
}

static bool add_paragraph(json_t *text, const char *paragraph, stk_error *err)
{
    buffer joined = {0};
    buffer_append(&joined, json_string_value(text), json_string_length(text));
    buffer_printf(&joined, "%s%s", joined.length > 0 ? "\n\n" : "", paragraph);
    bool ok = !joined.failed && json_string_setn(text, buffer_text(&joined), joined.length) == 0;
    buffer_free(&joined);
    return ok || FAIL(err, STK_INVALID, "the instruction must be valid UTF-8");
}

/* It ends the user's last message, since some templates allow no two of them in a row. */
static bool add_question(json_t *messages, const char *question, stk_error *err)
{
    json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    json_t *content = has_role(last, "user") ? json_member(last, "content") : NULL;
    if (json_is_string(content))
        return add_paragraph(content, question, err);
    if (!json_is_array(content))
        return add_message(messages, "user", question, strlen(question), err);
    json_t *text = json_member(json_array_get(content, json_array_size(content) - 1), "text");
    if (!json_is_string(text)) {
        text = json_string("");
        if (json_array_append_new(content, json_pack("{ss so}", "type", "text", "text", text)) != 0)
            return FAIL_NO_MEMORY(err);
    }
    return add_paragraph(text, question, err);
}

static json_t *read_input(const stk_request *params, stk_error *err)
{
    if (!params->messages && params->text_length == 0) {
        error_set(err, STK_INVALID, "the text to classify is empty");
        return NULL;
    }
    json_t *messages =
        params->messages ? json_parse(params->messages, strlen(params->messages), err) : json_array();
    bool ok = messages &&
              (params->messages || add_message(messages, "user", params->text, params->text_length, err)) &&
              (json_array_size(messages) > 0 ||
               FAIL(err, STK_INVALID, "messages must be a list with at least one message"));
    if (!messages && !params->messages)
        (void)FAIL_NO_MEMORY(err);
    if (!ok)
        json_decref(messages);
    return ok ? messages : NULL;
}

/* A system message is part of the question, so it stays. */
static json_t *make_blank(const json_t *messages, const wording *words, stk_error *err)
{
    json_t *first = json_array_get(messages, 0);
    json_t *blank =
        has_role(first, "system") || has_role(first, "developer") ? json_pack("[O]", first) : json_array();
    if (add_message(blank, "user", words->blank, strlen(words->blank), err))
        return blank;
    json_decref(blank);
    return NULL;
}

static bool encode_plain(const served_model *served, const buffer *text, token_list *out, stk_error *err)
{
    text_span whole = {0, text->length};
    tokenizer_input input = {
        .text = buffer_text(text), .length = text->length, .plain_spans = &whole, .plain_span_count = 1};
    return (!text->failed || FAIL_NO_MEMORY(err)) && tokenizer_encode(served->tokenizer, &input, out, err);
}

/* A label is tokenized behind the opening, whose last tokens it may change. Those then belong to the answers,
 * and `*moved_count` says how many they are. */
static bool encode_answers(label_question *self, const served_model *served, const stk_request *params,
                           const wording *words, size_t *moved_count, stk_error *err)
{
    buffer text = {0};
    token_list opening = {0};
    buffer_append_text(&text, words->opening);
    bool ok = encode_plain(served, &text, &opening, err);
    size_t common_count = opening.count;
    for (int i = 0; ok && i < params->label_count; i++) {
        token_list *answer = &self->answers[i];
        buffer_truncate(&text, strlen(words->opening));
        buffer_printf(&text, "%s%s%s", words->before, params->labels[i], words->after);
        ok = encode_plain(served, &text, answer, err) || FAIL_WITHIN(err, "labels[%d]", i);
        size_t count = 0;
        while (count < common_count && count + 1 < answer->count && answer->ids[count] == opening.ids[count])
            count++;
        common_count = count;
    }
    for (int i = 0; ok && i < params->label_count; i++) {
        token_list *answer = &self->answers[i];
        answer->count -= common_count;
        memmove(answer->ids, answer->ids + common_count, answer->count * sizeof *answer->ids);
        ok = prompt_check_ids(answer, served, err);
    }
    *moved_count = opening.count - common_count;
    free(opening.ids);
    buffer_free(&text);
    return ok;
}

typedef struct {
    const served_model *served;
    stk_request params; /* as for a conversation whose last message is continued */
    wording words;
    size_t moved_count;
    int longest_answer;
} asking;

static bool ask(const asking *how, json_t *messages, prompt *out, stk_error *err)
{
    out->question = how->words.question;
    out->reserved_count = how->longest_answer - (int)how->moved_count;
    if (!add_question(messages, how->words.question, err) ||
        !add_message(messages, "assistant", how->words.opening, strlen(how->words.opening), err) ||
        !prompt_build_conversation(out, how->served, &how->params, messages, err))
        return false;
    out->tokens.count -= MIN(how->moved_count, out->tokens.count);
    out->reserved_count = how->longest_answer;
    return prompt_fit(out, how->served, &how->params, err);
}

bool label_question_build(label_question *self, prompt *source, const served_model *served,
                          const stk_request *params, stk_error *err)
{
    json_t *messages = read_input(params, err);
    if (!messages)
        return false;
    asking how = {.served = served,
                  .params = *params,
                  .words = choose_wording(params->instruction, has_images(messages))};
    how.params.continue_final_message = true;
    json_t *blank = make_blank(messages, &how.words, err);
    bool ok = blank && encode_answers(self, served, params, &how.words, &how.moved_count, err);
    for (int i = 0; i < params->label_count; i++)
        how.longest_answer = MAX(how.longest_answer, (int)self->answers[i].count);
    ok = ok && ask(&how, messages, source, err) && ask(&how, blank, &self->blank, err);
    if (ok && self->blank.truncated)
        ok = FAIL(err, STK_INVALID,
                  "a limit of %zu tokens leaves no room for the input beside the template and the question",
                  prompt_kept_count(served, params));
    if (ok && self->blank.images.count > 0)
        ok = FAIL(err, STK_INVALID, "an image to classify belongs in a user's message");
    json_decref(blank);
    json_decref(messages);
    return ok;
}

void label_question_free(label_question *self)
{
    prompt_free(&self->blank);
    for (size_t i = 0; i < COUNT_OF(self->answers); i++)
        free(self->answers[i].ids);
}
