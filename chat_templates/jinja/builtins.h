/* The filters, tests, methods and global functions, as tables of named functions. */
#ifndef STOKER_CHAT_TEMPLATES_JINJA_BUILTINS_H
#define STOKER_CHAT_TEMPLATES_JINJA_BUILTINS_H

#include "chat_templates/jinja/value.h"

enum {
    BUILTIN_MAX_PARAMETERS = 4
};

typedef struct {
    list positional;
    dict named;
} call_arguments;

typedef struct {
    value self;                       /* what is filtered or tested, or the owner of a method */
    value at[BUILTIN_MAX_PARAMETERS]; /* in the order of the parameters; missing if not given */
    const call_arguments *arguments;
    int variant;
} builtin_call;

typedef struct {
    const char *name;
    value (*apply)(jinja_run *run, const builtin_call *call);
    /* Names with spaces between them; a '?' follows an optional one. "*" takes any arguments, unbound. */
    const char *parameters;
    int variant; /* tells apart the builtins that share a function */
} builtin;

/* Each table ends in a NULL name. */
extern const builtin text_filters[];
extern const builtin sequence_filters[];
extern const builtin value_filters[];
extern const builtin value_tests[];
extern const builtin global_functions[];
extern const builtin string_methods[];
extern const builtin list_methods[];
extern const builtin dict_methods[];
extern const builtin loop_methods[];
extern const builtin cycler_methods[];

/* NULL for an unknown name. */
const builtin *builtin_find_filter(string name);
const builtin *builtin_find_test(string name);
const builtin *builtin_find_global(string name);
const builtin *builtin_find_method(value owner, string name);

value builtin_bind(jinja_run *run, const builtin *self, value receiver);
value builtin_invoke(jinja_run *run, const builtin *self, value subject, const call_arguments *arguments);

/* What filters share with the methods of strings. */
string string_center(jinja_run *run, string text, int64_t width, string fill);
const list *string_lines(jinja_run *run, string text, bool keep_ends);
value string_split_words(jinja_run *run, string text);
string string_join(jinja_run *run, string separator, const list *items);

#endif
