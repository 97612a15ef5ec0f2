/* Rendering a conversation into a prompt. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "chat_templates/chat_parts.h"

/* Added to the last message, to find where its text ends in the prompt. */
#define CONTINUATION_MARK "STOKER_CONTINUES_HERE"

/* Templates build special tokens from these, as in '<|' + role + '|>'. */
static const char *const structural_words[] = {"system", "developer", "user",    "assistant",
                                               "tool",   "function",  "ipython", "observation",
                                               "image",  "text",      NULL};

static const chat_variant *variant_for(const chat_template *self, bool with_tools)
{
    return with_tools && self->with_tools.compiled ? &self->with_tools : &self->plain;
}

const char *chat_template_source(const chat_template *self, bool with_tools)
{
    return variant_for(self, with_tools)->source;
}

/* Variables that name a special token are the caller's own; any other may hold a user's text. */
static size_t add_variables(jinja_variable *variables, const json_t *object)
{
    size_t count = 0;
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)object, key, member) {
        const char *suffix = strrchr(key, '_');
        variables[count++] = (jinja_variable){key, member, !suffix || strcmp(suffix, "_token") != 0};
    }
    return count;
}

static bool render(const chat_template *self, const chat_input *input, chat_prompt *out, stk_error *err)
{
    const jinja_variable fixed[] = {
        {"messages", input->messages, true},
        {"tools", input->tools, true},
        {"add_generation_prompt", json_boolean(input->add_generation_prompt), false}};
    jinja_variable *variables =
        calloc(1 + json_object_size(self->special_tokens) + json_object_size(input->kwargs) + COUNT_OF(fixed),
               sizeof *variables);
    if (!variables)
        return FAIL_NO_MEMORY(err);
    size_t count = 0;
    variables[count++].name = "documents";
    count += add_variables(variables + count, self->special_tokens);
    count += add_variables(variables + count, input->kwargs);
    memcpy(variables + count, fixed, sizeof fixed);
    jinja_input all = {variables, count + COUNT_OF(fixed), structural_words, 0};
    jinja_output output = {0};
    bool ok =
        jinja_render(variant_for(self, json_array_size(input->tools) > 0)->compiled, &all, &output, err);
    free(variables);
    if (!ok)
        return FAIL_WITHIN(err, "chat template");
    chat_prompt_free(out);
    *out = (chat_prompt){output.text, output.spans, output.span_count};
    return true;
}

static bool mark_final_text(json_t *messages, stk_error *err)
{
    json_t *message = json_array_get(messages, json_array_size(messages) - 1);
    json_t *text = json_object_get(message, "content");
    const json_t *parts = text;
    for (size_t i = json_array_size(parts); i > 0 && !json_is_string(text); i--)
        text = json_object_get(json_array_get(parts, i - 1), "text");
    if (!json_is_string(text))
        return FAIL(err, STK_INVALID, "continue_final_message needs a last message with text");
    buffer marked = {0};
    buffer_append(&marked, json_string_value(text), json_string_length(text));
    buffer_append_text(&marked, CONTINUATION_MARK " ");
    bool ok = !marked.failed && json_string_setn(text, marked.data, marked.length) == 0;
    buffer_free(&marked);
    return ok || FAIL_NO_MEMORY(err);
}

/* A template that trimmed the space after the mark would have trimmed the message's own. */
static bool cut_at_mark(chat_prompt *prompt, stk_error *err)
{
    const char *text = buffer_text(&prompt->text);
    const char *mark = NULL;
    for (const char *found = text; (found = memmem(found, prompt->text.length - (size_t)(found - text),
                                                   CONTINUATION_MARK, strlen(CONTINUATION_MARK)));)
        mark = found++;
    if (!mark)
        return FAIL(err, STK_INVALID,
                    "continue_final_message: the chat template leaves the last message out");
    size_t length = (size_t)(mark - text);
    while (mark[strlen(CONTINUATION_MARK)] != ' ' && length > 0 && isspace((unsigned char)text[length - 1]))
        length--;
    buffer_truncate(&prompt->text, length);
    while (prompt->span_count > 0 && prompt->spans[prompt->span_count - 1].start >= length)
        prompt->span_count--;
    if (prompt->span_count > 0)
        prompt->spans[prompt->span_count - 1].end = MIN(prompt->spans[prompt->span_count - 1].end, length);
    return true;
}

bool chat_render_raw(const chat_template *self, const chat_input *input, chat_prompt *out, stk_error *err)
{
    if (!json_is_array(input->messages))
        return FAIL(err, STK_INVALID, "messages must be a list");
    if (input->kwargs && !json_is_null(input->kwargs) && !json_is_object(input->kwargs))
        return FAIL(err, STK_INVALID, "the template's further variables must be an object");
    if (!input->continue_final_message)
        return render(self, input, out, err);
    if (input->add_generation_prompt)
        return FAIL(err, STK_INVALID, "continue_final_message needs add_generation_prompt to be false");
    json_t *messages = json_deep_copy(input->messages);
    chat_input marked = *input;
    marked.messages = messages;
    bool ok = (messages || FAIL_NO_MEMORY(err)) && mark_final_text(messages, err) &&
              render(self, &marked, out, err) && cut_at_mark(out, err);
    json_decref(messages);
    if (!ok)
        chat_prompt_free(out);
    return ok;
}

bool chat_render(const chat_template *self, const chat_input *input, chat_prompt *out, stk_error *err)
{
    bool has_tools = json_array_size(input->tools) > 0;
    const message_shape *shape = &variant_for(self, has_tools)->shape;
    json_t *messages =
        tools_check(input->tools, err) ? messages_normalize(input->messages, shape, err) : NULL;
    if (!messages)
        return false;
    json_t *no_tools = shape->needs_tool_list ? json_array() : NULL;
    chat_input normalized = *input;
    normalized.messages = messages;
    normalized.tools = has_tools ? input->tools : no_tools;
    bool ok = chat_render_raw(self, &normalized, out, err);
    json_decref(no_tools);
    json_decref(messages);
    return ok;
}

void chat_prompt_free(chat_prompt *self)
{
    buffer_free(&self->text);
    free(self->spans);
    *self = (chat_prompt){0};
}
