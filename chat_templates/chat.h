/* A model's chat template: finding it, and rendering a conversation into a prompt. A template may be rendered
 * by any number of threads at once. The JSON that is passed in keeps its value, but its reference counts
 * are used, so it belongs to the calling thread meanwhile. */
#ifndef STOKER_CHAT_TEMPLATES_CHAT_H
#define STOKER_CHAT_TEMPLATES_CHAT_H

#include <jansson.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/span.h"

typedef struct chat_template chat_template;

typedef struct {
    const json_t *messages; /* an array, in OpenAI's shape */
    const json_t *tools;    /* an array, or NULL */
    const json_t *kwargs;   /* an object of further variables, such as bos_token; or NULL */
    bool add_generation_prompt;
    bool continue_final_message; /* the prompt ends with the last message's text */
} chat_input;

/* Start from {0}. */
typedef struct {
    buffer text;
    text_span *spans; /* the parts that came from messages and tools, in order: the tokenizer's plain_spans */
    size_t span_count;
} chat_prompt;

/* Compiles the template of a model folder: chat_template.jinja, else chat_template.json, else the one in
 * tokenizer_config.json, else its model_type's in fallbacks/. `override`, unless NULL, is used instead: a
 * file's path, or the template's own text. The folder also supplies bos_token, eos_token and the like; it may
 * be NULL if there is an override. A folder with no template is STK_NOT_FOUND. */
chat_template *chat_template_load(const char *folder, const char *override, stk_error *err);
chat_template *chat_template_compile(const char *source, size_t length, stk_error *err);
void chat_template_free(chat_template *self);

/* The text of the template that renders conversations with tools, or those without. Mostly they are the same.
 */
const char *chat_template_source(const chat_template *self, bool with_tools);

/* Checks the messages, brings them into the shape that this template expects, and renders them. Encode the
 * text without adding special tokens. Bad messages and the template's own complaints are STK_INVALID. */
bool chat_render(const chat_template *self, const chat_input *input, chat_prompt *out, stk_error *err);
/* Renders the messages as they are, exactly as transformers would. */
bool chat_render_raw(const chat_template *self, const chat_input *input, chat_prompt *out, stk_error *err);
void chat_prompt_free(chat_prompt *self);

#endif
