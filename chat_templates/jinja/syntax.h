/* The tree of a compiled template. */
#ifndef STOKER_CHAT_TEMPLATES_JINJA_SYNTAX_H
#define STOKER_CHAT_TEMPLATES_JINJA_SYNTAX_H

#include "chat_templates/jinja/builtins.h"
#include "chat_templates/jinja/operators.h"

/* Each kind is followed by its children. One in brackets may be NULL. */
typedef enum {
    NODE_CONSTANT,
    NODE_NAME,
    NODE_LIST,            /* items... */
    NODE_TUPLE,           /* items... */
    NODE_DICT,            /* key, value, key, value... */
    NODE_ATTRIBUTE,       /* owner */
    NODE_ITEM,            /* owner, key */
    NODE_SLICE,           /* owner, [start], [stop], [step] */
    NODE_CALL,            /* function, arguments... */
    NODE_FILTER,          /* subject, arguments...; a test is one too */
    NODE_KEYWORD,         /* value: a named argument; or [default]: a parameter */
    NODE_SPREAD,          /* sequence: *arguments */
    NODE_SPREAD_KEYWORDS, /* dict: **arguments */
    NODE_NOT,             /* operand */
    NODE_SIGN,            /* operand, to be multiplied by the constant */
    NODE_AND,             /* left, right */
    NODE_OR,              /* left, right */
    NODE_CHAIN,           /* first, operands...: arithmetic from left to right */
    NODE_COMPARE,         /* first, operands...: all the comparisons must hold */
    NODE_OPERAND,         /* value, with its operator */
    NODE_CONDITIONAL,     /* value, condition, [otherwise] */
    NODE_CAPTURE,         /* body: what it writes, as a string */
    NODE_MACRO,           /* body, parameters...: a function */

    NODE_BODY,  /* statements... */
    NODE_PRINT, /* value */
    NODE_IF,    /* [condition], body, [condition], body... */
    NODE_FOR,   /* target, sequence, [condition], body, [otherwise] */
    NODE_SET,   /* target, value */
    NODE_WITH,  /* assignments..., body */
    NODE_BREAK,
    NODE_CONTINUE,
} node_kind;

typedef struct node node;

struct node {
    node_kind kind;
    int line;
    string name;
    value constant;
    binary_operator operation;
    const builtin *builtin; /* of a filter; NULL if its name is unknown */
    bool is_recursive;      /* of a loop */
    bool reads_varargs;     /* of a macro */
    bool reads_kwargs;
    bool reads_caller;
    node **children;
    size_t child_count;
};

#endif
