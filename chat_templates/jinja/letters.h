/* The case and the classes of letters, as Python's strings have them. */
#ifndef STOKER_CHAT_TEMPLATES_JINJA_LETTERS_H
#define STOKER_CHAT_TEMPLATES_JINJA_LETTERS_H

#include "chat_templates/jinja/traced_string.h"

typedef enum {
    CASE_LOWER,
    CASE_UPPER,
    CASE_FOLDED,
    CASE_SWAPPED,
    CASE_CAPITALIZED,
    CASE_TITLE,       /* str.title: a word starts after anything that has no case */
    CASE_TITLE_WORDS, /* the title filter: a word starts after a space, a dash or an opening bracket */
} letter_case;

typedef enum {
    CLASS_ALPHABETIC,
    CLASS_ALPHANUMERIC,
    CLASS_DECIMAL,
    CLASS_NUMERIC,
    CLASS_SPACE,
    CLASS_ASCII,
    CLASS_PRINTABLE,
    CLASS_LOWER,
    CLASS_UPPER,
    CLASS_TITLE,
} letter_class;

string string_recase(jinja_run *run, string text, letter_case wanted);
/* str.isalpha and its kin. */
bool string_is_of_class(jinja_run *run, string text, letter_class wanted);
/* A letter, a digit or an underscore. */
bool code_point_is_word(uint32_t code_point);

#endif
