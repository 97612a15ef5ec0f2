/* Splits the terminal's bytes into whole keys, pastes and replies. Start from {0}. */
#ifndef STOKER_TUI_CONSOLE_SCREEN_KEYS_H
#define STOKER_TUI_CONSOLE_SCREEN_KEYS_H

#include "base/buffer.h"

#define CONTROL_KEY(letter) ((letter)&0x1F)

typedef enum {
    PRESS_TEXT,     /* one printable character */
    PRESS_CONTROL,  /* one control byte */
    PRESS_SEQUENCE, /* an escape sequence with no name here */
    PRESS_PASTE,    /* valid UTF-8 with "\n" for each line end */
    PRESS_ESCAPE,
    PRESS_ENTER,
    PRESS_NEW_LINE, /* Alt-Enter or Shift-Enter */
    PRESS_BACKSPACE,
    PRESS_DELETE,
    PRESS_BACK_TAB,
    PRESS_UP,
    PRESS_DOWN,
    PRESS_LEFT,
    PRESS_RIGHT,
    PRESS_HOME,
    PRESS_END,
    PRESS_PAGE_UP,
    PRESS_PAGE_DOWN,
    PRESS_WHEEL_UP,
    PRESS_WHEEL_DOWN,
    PRESS_F1,
    PRESS_F2,
    PRESS_F3,
    PRESS_F4,
    PRESS_DARK_BACKGROUND, /* the terminal's answers */
    PRESS_LIGHT_BACKGROUND,
} press_kind;

typedef struct {
    press_kind kind;
    const char *bytes; /* followed by a NUL, and valid until the next key */
    size_t length;
} key_press;

typedef struct {
    buffer pending;
    size_t taken;    /* of the pending bytes */
    size_t searched; /* how far past those a paste is known not to end */
    buffer current;
    double arrival_time;
} key_reader;

void keys_feed(key_reader *reader, const char *bytes, size_t length, double now);
/* The start of a sequence is held back until the rest comes, or until keys_deadline has passed. */
bool keys_next(key_reader *reader, double now, key_press *key);
/* INFINITY if nothing is held back. */
double keys_deadline(const key_reader *reader);
void keys_free(key_reader *reader);

static inline bool is_control(const key_press *key, char letter)
{
    return key->kind == PRESS_CONTROL && key->bytes[0] == CONTROL_KEY(letter);
}

static inline bool is_letter(const key_press *key, char letter)
{
    return key->kind == PRESS_TEXT && key->bytes[0] == letter;
}

#endif
