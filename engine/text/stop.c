/* Finding stop strings in a stream, with one Knuth-Morris-Pratt automaton for each. The text that is held
 * back is always the start of one of the strings, so it needs no storage of its own. */
#include "engine/text/stop.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"

typedef struct {
    char *text;
    size_t length;
    size_t *fallback; /* for each matched length, the longest shorter one that the same text ends with */
    size_t matched;
} stop_string;

struct stop_matcher {
    bool include_stop;
    size_t count;
    stop_string strings[];
};

static size_t advance(const stop_string *string, size_t matched, char byte)
{
    while (matched > 0 && string->text[matched] != byte)
        matched = string->fallback[matched];
    return matched + (string->text[matched] == byte);
}

static bool prepare(stop_string *string, const char *text, stk_error *err)
{
    string->length = strlen(text);
    if (string->length == 0)
        return FAIL(err, STK_INVALID, "a stop string may not be empty");
    string->text = strdup(text);
    string->fallback = calloc(string->length + 1, sizeof *string->fallback);
    if (!string->text || !string->fallback)
        return FAIL_NO_MEMORY(err);
    for (size_t i = 1; i < string->length; i++)
        string->fallback[i + 1] = advance(string, string->fallback[i], text[i]);
    return true;
}

stop_matcher *stop_matcher_create(const char *const *strings, size_t count, bool include_stop, stk_error *err)
{
    stop_matcher *self = calloc(1, sizeof *self + count * sizeof(stop_string));
    if (!self) {
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    self->include_stop = include_stop;
    self->count = count;
    for (size_t i = 0; i < count; i++) {
        if (!prepare(&self->strings[i], strings[i], err)) {
            stop_matcher_free(self);
            return NULL;
        }
    }
    return self;
}

void stop_matcher_free(stop_matcher *self)
{
    for (size_t i = 0; self && i < self->count; i++) {
        free(self->strings[i].text);
        free(self->strings[i].fallback);
    }
    free(self);
}

/* Nothing need be held back if a match is shown too. */
static const char *held_text(const stop_matcher *self, size_t *length)
{
    const char *text = "";
    *length = 0;
    for (size_t i = 0; i < self->count && !self->include_stop; i++) {
        if (self->strings[i].matched > *length) {
            text = self->strings[i].text;
            *length = self->strings[i].matched;
        }
    }
    return text;
}

static void restart(stop_matcher *self)
{
    for (size_t i = 0; i < self->count; i++)
        self->strings[i].matched = 0;
}

int stop_matcher_push(stop_matcher *self, const char *text, size_t length, buffer *out)
{
    size_t held_length;
    const char *held = held_text(self, &held_length);
    int found = STOP_NONE;
    size_t read = 0;
    for (; read < length && found == STOP_NONE; read++) {
        for (size_t i = 0; i < self->count; i++) {
            stop_string *string = &self->strings[i];
            string->matched = advance(string, string->matched, text[read]);
            if (string->matched == string->length &&
                (found == STOP_NONE || string->length > self->strings[found].length))
                found = (int)i;
        }
    }
    size_t withheld;
    held_text(self, &withheld);
    if (found != STOP_NONE) {
        withheld = self->include_stop ? 0 : self->strings[found].length;
        restart(self);
    }
    size_t shown = held_length + read - withheld;
    buffer_append(out, held, MIN(shown, held_length));
    buffer_append(out, text, shown - MIN(shown, held_length));
    return found;
}

void stop_matcher_flush(stop_matcher *self, buffer *out)
{
    size_t length;
    const char *held = held_text(self, &length);
    buffer_append(out, held, length);
    restart(self);
}
