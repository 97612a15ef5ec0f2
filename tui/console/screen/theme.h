/* How styles and decorations look on this terminal. */
#ifndef STOKER_TUI_CONSOLE_SCREEN_THEME_H
#define STOKER_TUI_CONSOLE_SCREEN_THEME_H

#include "tui/console/text/cells.h"

typedef enum {
    CHARACTERS_ALL,
    CHARACTERS_PLAIN_DECORATION, /* lines and bars are ASCII, and text is left alone */
    CHARACTERS_ASCII_ONLY,
} character_range;

/* Once curses has started. Honours NO_COLOR, and guesses the background from COLORFGBG. */
void theme_start(character_range range);
void theme_set_light(bool is_light);
/* Whether there are both colours and characters beyond ASCII. */
bool theme_is_rich(void);
/* The curses attributes and colour pair of a style. */
unsigned theme_attributes(style look, short *pair);
/* A cell for two pixels of red, green and blue, one over the other. Without a palette it is a shade of text.
 */
cell theme_pixel_cell(const uint8_t *upper, const uint8_t *lower);
/* The curses colour pair with which the upper half block draws a cell that has MARK_PIXELS. */
int theme_pixel_pair(uint32_t character);
/* What to send to the terminal for a character. */
uint32_t theme_character(uint32_t character);

#endif
