/* The Jinja template language, as transformers sets it up for chat templates: sandboxed, with trim_blocks,
 * lstrip_blocks and loop controls. A template may be rendered by any number of threads at once. */
#ifndef STOKER_CHAT_TEMPLATES_JINJA_JINJA_H
#define STOKER_CHAT_TEMPLATES_JINJA_JINJA_H

#include <jansson.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/span.h"

typedef struct jinja_template jinja_template;

typedef struct {
    const char *name;
    const json_t *value; /* NULL is none */
    bool is_input;       /* its strings are traced into the output */
} jinja_variable;

typedef struct {
    const jinja_variable *variables; /* of two with one name, the later counts */
    size_t variable_count;
    const char *const *untraced_words; /* input strings that are not traced; ended by NULL, or NULL */
    size_t max_steps;                  /* 0 for the usual limit */
} jinja_input;

/* Start from {0}; the caller frees both. */
typedef struct {
    buffer text;
    text_span *spans; /* what came from input, in order */
    size_t span_count;
} jinja_output;

jinja_template *jinja_compile(const char *source, size_t length, stk_error *err);
void jinja_free(jinja_template *self);
/* Faults of the template, and its own complaints, are STK_INVALID. A failure leaves `out` as it was. */
bool jinja_render(const jinja_template *self, const jinja_input *input, jinja_output *out, stk_error *err);
/* Appends JSON as the tojson filter writes it. */
bool jinja_write_json(const json_t *json, buffer *out, stk_error *err);

#endif
