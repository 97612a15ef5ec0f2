/* Writing values as Python does. */
#ifndef STOKER_CHAT_TEMPLATES_JINJA_PRINT_H
#define STOKER_CHAT_TEMPLATES_JINJA_PRINT_H

#include "chat_templates/jinja/value.h"

typedef struct {
    bool ascii_only;
    bool sort_keys;
    bool is_indented;
    string indent;
    string item_separator;
    string key_separator;
} json_style;

/* str(), repr() and json.dumps(). */
string value_to_string(jinja_run *run, value self);
void print_repr(jinja_run *run, string *out, value self);
void print_json(jinja_run *run, string *out, value self, const json_style *style);
bool code_point_is_printable(uint32_t code_point);

/* The % operator and str.format. */
string format_percent(jinja_run *run, string format, value arguments);
string format_braces(jinja_run *run, string format, const list *positional, const dict *named);

#endif
