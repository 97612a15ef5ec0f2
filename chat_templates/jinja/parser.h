/* Parsing a template, by recursive descent. */
#ifndef STOKER_CHAT_TEMPLATES_JINJA_PARSER_H
#define STOKER_CHAT_TEMPLATES_JINJA_PARSER_H

#include "chat_templates/jinja/lexer.h"
#include "chat_templates/jinja/syntax.h"

typedef struct {
    jinja_run *run;
    const token *next;
    bool in_loop;
} parser;

const node *parse_template(jinja_run *run, string source);

/* What the parser of statements needs of the parser of expressions. A word is a name or a symbol. */
bool parser_sees(const parser *self, const char *word);
bool parser_take(parser *self, const char *word);
void parser_expect(parser *self, const char *word);
_Noreturn void parser_fail(parser *self, const char *expected);
string parser_name(parser *self);
node *node_new(parser *self, node_kind kind);
/* A node with its first child. */
node *node_around(parser *self, node_kind kind, node *child);
void node_add(parser *self, node *parent, node *child);

node *parse_expression(parser *self);
/* Without a conditional, where an `if` after it means something else. */
node *parse_or(parser *self);
/* One item, or several with commas between them. */
node *parse_tuple(parser *self, node *(*parse_item)(parser *self));
/* From the filter's name on. */
node *parse_filter(parser *self, node *subject);

#endif
