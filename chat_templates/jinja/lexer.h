/* Cuts a template into tokens, and applies its whitespace control. */
#ifndef STOKER_CHAT_TEMPLATES_JINJA_LEXER_H
#define STOKER_CHAT_TEMPLATES_JINJA_LEXER_H

#include "chat_templates/jinja/value.h"

typedef enum {
    TOKEN_END,
    TOKEN_DATA,
    TOKEN_NAME,
    TOKEN_LITERAL,
    TOKEN_SYMBOL, /* an operator, a bracket, or one of {{ }} {% %} */
} token_kind;

typedef struct {
    token_kind kind;
    int line;
    string text;
    value literal;
} token;

/* The tokens, ended by TOKEN_END. They borrow nothing from the source. */
const token *lex_template(jinja_run *run, string source);

#endif
