/* A template's strings: immutable UTF-8 that knows, byte by byte, whether it came from the input. Offsets are
 * in bytes unless they say otherwise. {0} is the empty string. */
#ifndef STOKER_CHAT_TEMPLATES_JINJA_TRACED_STRING_H
#define STOKER_CHAT_TEMPLATES_JINJA_TRACED_STRING_H

#include <string.h>

#include "chat_templates/jinja/run.h"

#define STRING_NOT_FOUND SIZE_MAX
/* The arguments for "%.*s" in a message. */
#define STRING_FORMAT(text) (int)((text).length < 500 ? (text).length : 500), ((text).data ? (text).data : "")

typedef struct string_block string_block;

typedef struct {
    const char *data;
    size_t length;
    string_block *block; /* where it was built, with an origin for each byte; or NULL */
    bool is_input;       /* the origin of every byte, where there is no block */
    bool is_markup;      /* marked safe: what is added to it gets escaped for HTML */
} string;

typedef enum {
    STRIP_LEFT = 1,
    STRIP_RIGHT = 2,
    STRIP_BOTH = 3,
} strip_sides;

/* strchr, except that it never finds a NUL. */
static inline const char *find_byte(const char *choices, char byte)
{
    return byte == '\0' ? NULL : strchr(choices, byte);
}

static inline string string_of(const char *text)
{
    return (string){.data = text, .length = strlen(text)};
}

static inline bool string_equal(string left, string right)
{
    return left.length == right.length &&
           (left.length == 0 || memcmp(left.data, right.data, left.length) == 0);
}

static inline bool string_is(string text, const char *literal)
{
    return string_equal(text, string_of(literal));
}

string string_slice(string text, size_t start, size_t end);
bool string_has_at(string text, size_t at, string part);
/* The first occurrence at `from` or later, and the last that ends by `end`; or STRING_NOT_FOUND. */
size_t string_find(jinja_run *run, string text, size_t from, string part);
size_t string_find_last(jinja_run *run, string text, size_t end, string part);
/* A copy that ends in a NUL. */
const char *string_terminated(jinja_run *run, string text);

bool string_is_input_at(string text, size_t at);
/* Where the stretch of one origin that starts at `at` ends. */
size_t string_origin_end(string text, size_t at);

/* Makes `self` name a longer string; other copies of it are unchanged. Repeated appends take linear time. */
void string_append(jinja_run *run, string *self, string piece);
void string_append_text(jinja_run *run, string *self, const char *text);
void string_append_repeated(jinja_run *run, string *self, string piece, int64_t count);
/* Appends what stands for the byte of `source` at `at`, with that byte's origin. */
void string_append_as(jinja_run *run, string *self, const char *text, string source, size_t at);
void string_append_character(jinja_run *run, string *self, uint32_t code_point, bool is_input);

/* Read a character and move past it, forward or back. */
uint32_t string_next(string text, size_t *at);
uint32_t string_previous(string text, size_t *at);
size_t string_character_count(jinja_run *run, string text);
/* The offset of a character, or the length. */
size_t string_character_offset(jinja_run *run, string text, size_t index);

/* As Python's str.isspace has it. */
bool code_point_is_space(uint32_t code_point);
/* Strips the `characters`, or white space if that is NULL. */
string string_strip(jinja_run *run, string text, const string *characters, strip_sides sides);
/* At most `limit` times, unless that is negative. */
string string_replace(jinja_run *run, string text, string old, string replacement, int64_t limit);
string string_escape_html(jinja_run *run, string text);

#endif
