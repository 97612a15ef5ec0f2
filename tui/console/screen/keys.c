/* Decodes the sequences of xterm and its descendants, rxvt and the Linux console. */
#include "tui/console/screen/keys.h"

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/utf8.h"

#define PASTE_START "\033[200~"
#define PASTE_END "\033[201~"
#define MOUSE_REPORT "\033[<"
#define BACKGROUND_REPORT "\033]11;rgb:"

enum {
    ESCAPE = 0x1B,
    DELETE_BYTE = 0x7F,
    WHEEL_BUTTON = 64,
    MOUSE_MODIFIERS = 4 | 8 | 16
};

static const double ESCAPE_SECONDS = 0.04;
static const double SEQUENCE_SECONDS = 0.5;
static const double PASTE_SECONDS = 3;

/* What follows the escape. */
static const struct {
    const char *sequences[4];
    press_kind kind;
} NAMED[] = {
    {{"[A", "OA"}, PRESS_UP},
    {{"[B", "OB"}, PRESS_DOWN},
    {{"[C", "OC"}, PRESS_RIGHT},
    {{"[D", "OD"}, PRESS_LEFT},
    {{"[H", "OH", "[1~", "[7~"}, PRESS_HOME},
    {{"[F", "OF", "[4~", "[8~"}, PRESS_END},
    {{"[3~"}, PRESS_DELETE},
    {{"[5~"}, PRESS_PAGE_UP},
    {{"[6~"}, PRESS_PAGE_DOWN},
    {{"[Z"}, PRESS_BACK_TAB},
    {{"OP", "[11~", "[[A"}, PRESS_F1},
    {{"OQ", "[12~", "[[B"}, PRESS_F2},
    {{"OR", "[13~", "[[C"}, PRESS_F3},
    {{"OS", "[14~", "[[D"}, PRESS_F4},
    {{"\r", "\n", "[13;2u", "[27;2;13~"}, PRESS_NEW_LINE},
};

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

void keys_feed(key_reader *reader, const char *bytes, size_t length, double now)
{
    buffer *pending = &reader->pending;
    if (reader->taken > 0) {
        memmove(pending->data, pending->data + reader->taken, pending->length - reader->taken);
        buffer_truncate(pending, pending->length - reader->taken);
        reader->taken = 0;
    }
    buffer_append(pending, bytes, length);
    reader->arrival_time = now;
}

double keys_deadline(const key_reader *reader)
{
    size_t length = reader->pending.length - reader->taken;
    if (length == 0)
        return INFINITY;
    const char *text = reader->pending.data + reader->taken;
    if (starts_with(text, PASTE_START))
        return reader->arrival_time + PASTE_SECONDS;
    return reader->arrival_time + (length == 1 && *text == ESCAPE ? ESCAPE_SECONDS : SEQUENCE_SECONDS);
}

/* These two give 0 if more bytes are needed. */
static size_t character_length(const char *text, size_t length)
{
    unsigned char lead = (unsigned char)*text;
    size_t wanted = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : lead >= 0xC0 ? 2 : 1;
    for (size_t i = 1; i < MIN(wanted, length); i++)
        if (((unsigned char)text[i] & 0xC0) != 0x80)
            return i;
    return wanted <= length ? wanted : 0;
}

static size_t sequence_length(const char *text, size_t length)
{
    if (length == 1)
        return 0;
    if (text[1] == ESCAPE || text[1] == CONTROL_KEY('C'))
        return 1;
    if (text[1] == 'O')
        return length >= 3 ? 3 : 0;
    if (text[1] == ']') {
        size_t end = 2 + strcspn(text + 2, "\a\033");
        size_t whole = end + (text[end] == ESCAPE ? 2 : 1);
        return whole <= length ? whole : 0;
    }
    if (text[1] != '[') {
        size_t rest = character_length(text + 1, length - 1);
        return rest ? 1 + rest : 0;
    }
    if (text[2] == 'M') /* a mouse report in the oldest form */
        return length >= 6 ? 6 : 0;
    for (size_t at = text[2] == '[' ? 3 : 2; at < length; at++) {
        if (text[at] < ' ')
            return at;
        if (text[at] >= '@' || text[at] == '$')
            return at + 1;
    }
    return 0;
}

/* The report is like "1e1e/1e1e/2e2e", with one to four digits in each part. */
static press_kind judge_background(const char *report)
{
    static const double weights[] = {0.30, 0.59, 0.11};
    double brightness = 0;
    for (size_t i = 0; i < COUNT_OF(weights); i++) {
        char *end;
        double value = (double)strtoul(report, &end, 16);
        brightness += weights[i] * value / pow(16, (double)(end - report));
        report = end + (*end == '/');
    }
    return brightness > 0.5 ? PRESS_LIGHT_BACKGROUND : PRESS_DARK_BACKGROUND;
}

static press_kind name_key(const char *text, size_t length)
{
    if (*text == '\r')
        return PRESS_ENTER;
    if (*text == DELETE_BYTE || *text == '\b')
        return PRESS_BACKSPACE;
    if (*text != ESCAPE)
        return (unsigned char)*text < ' ' ? PRESS_CONTROL : PRESS_TEXT;
    if (length == 1)
        return PRESS_ESCAPE;
    if (starts_with(text, BACKGROUND_REPORT))
        return judge_background(text + strlen(BACKGROUND_REPORT));
    long button = starts_with(text, MOUSE_REPORT) ? strtol(text + strlen(MOUSE_REPORT), NULL, 10)
                  : starts_with(text, "\033[M")   ? text[3] - ' '
                                                  : 0;
    if ((button & ~(MOUSE_MODIFIERS | 1)) == WHEEL_BUTTON)
        return button & 1 ? PRESS_WHEEL_DOWN : PRESS_WHEEL_UP;
    for (size_t i = 0; i < COUNT_OF(NAMED); i++)
        for (size_t j = 0; j < COUNT_OF(NAMED[i].sequences) && NAMED[i].sequences[j]; j++)
            if (strcmp(text + 1, NAMED[i].sequences[j]) == 0)
                return NAMED[i].kind;
    return PRESS_SEQUENCE;
}

static void append_pasted(buffer *out, const char *text, size_t length)
{
    for (size_t at = 0; at < length;) {
        uint32_t character;
        size_t size = utf8_decode(text + at, length - at, &character);
        at += MAX(size, 1);
        if (size == 0 || character == 0)
            character = UTF8_REPLACEMENT;
        if (character == '\r' && at < length && text[at] == '\n')
            continue;
        char bytes[UTF8_MAX_BYTES];
        buffer_append(out, bytes, utf8_encode(character == '\r' ? '\n' : character, bytes));
    }
}

static bool take_paste(key_reader *reader, bool is_overdue)
{
    const char *text = reader->pending.data + reader->taken + strlen(PASTE_START);
    size_t length = reader->pending.length - reader->taken - strlen(PASTE_START);
    const char *end =
        memmem(text + reader->searched, length - reader->searched, PASTE_END, strlen(PASTE_END));
    if (!end && !is_overdue) {
        reader->searched = length - MIN(length, strlen(PASTE_END));
        return false;
    }
    append_pasted(&reader->current, text, end ? (size_t)(end - text) : length);
    reader->taken = end ? (size_t)(end - reader->pending.data) + strlen(PASTE_END) : reader->pending.length;
    reader->searched = 0;
    return true;
}

bool keys_next(key_reader *reader, double now, key_press *key)
{
    buffer_free(&reader->current);
    while (reader->taken < reader->pending.length) {
        const char *text = reader->pending.data + reader->taken;
        size_t available = reader->pending.length - reader->taken;
        bool is_overdue = now >= keys_deadline(reader);
        if (starts_with(text, PASTE_START)) {
            bool is_whole = take_paste(reader, is_overdue);
            *key = (key_press){PRESS_PASTE, buffer_text(&reader->current), reader->current.length};
            return is_whole;
        }
        size_t length =
            *text == ESCAPE ? sequence_length(text, available) : character_length(text, available);
        if (length == 0 && !is_overdue)
            return false;
        length = length ? length : available;
        reader->taken += length;
        if (utf8_valid_prefix(text, length) < length)
            continue;
        buffer_append(&reader->current, text, length);
        const char *bytes = buffer_text(&reader->current);
        *key = (key_press){name_key(bytes, reader->current.length), bytes, reader->current.length};
        return true;
    }
    return false;
}

void keys_free(key_reader *reader)
{
    buffer_free(&reader->pending);
    buffer_free(&reader->current);
}
