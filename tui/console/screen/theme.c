/* Palettes for 256 colours on dark and light backgrounds, for 8 colours and for none; and ASCII stand-ins. */
#include "tui/console/screen/theme.h"

#include <curses.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"

enum {
    TERMINAL_DEFAULT = -1,
    GROUND_COUNT = 3
};

typedef struct {
    short dark;
    short light;
    short basic;
} colour;

static const colour INKS[INK_COUNT] = {
    [INK_PLAIN] = {TERMINAL_DEFAULT, TERMINAL_DEFAULT, TERMINAL_DEFAULT},
    [INK_SOFT] = {246, 242, TERMINAL_DEFAULT},
    [INK_FAINT] = {239, 250, TERMINAL_DEFAULT},
    [INK_ACCENT] = {215, 166, COLOR_YELLOW},
    [INK_RED] = {203, 160, COLOR_RED},
    [INK_YELLOW] = {222, 136, COLOR_YELLOW},
    [INK_GREEN] = {114, 28, COLOR_GREEN},
    [INK_CYAN] = {116, 30, COLOR_CYAN},
    [INK_BLUE] = {75, 26, COLOR_BLUE},
    [INK_MAGENTA] = {176, 127, COLOR_MAGENTA},
};

static const colour GROUNDS[GROUND_COUNT] = {
    {TERMINAL_DEFAULT, TERMINAL_DEFAULT, TERMINAL_DEFAULT},
    {235, 255, TERMINAL_DEFAULT},
    {238, 252, TERMINAL_DEFAULT},
};

static const struct {
    const wchar_t *characters;
    char plain;
} STAND_INS[] = {{L"─", '-'},   {L"│▎▌", '|'}, {L"╭╮╰╯├┤┬┴┼", '+'}, {L"█■▇▆━⣿", '#'}, {L"▓▅▄⣶", '='},
                 {L"▒▃⣤", ':'}, {L"░…▂", '.'}, {L"▁⣀", '_'},        {L"•●◆", '*'},    {L"◦○", 'o'},
                 {L"·", '-'},   {L"❯▸→", '>'}, {L"←", '<'},         {L"▾↓", 'v'},     {L"↑", '^'},
                 {L"✓✗", 'x'},  {L"↵", '$'},   {L"⠋⠼", '|'},        {L"⠙⠴", '/'},     {L"⠹⠦", '-'},
                 {L"⠸⠧", '\\'}, {L"▀", '"'},   {L"µ", 'u'}};

static struct {
    character_range range;
    bool has_colours;
    bool has_palette; /* of 256 */
} theme;

void theme_set_light(bool is_light)
{
    int ground_count = theme.has_palette ? GROUND_COUNT : 1;
    for (int index = 1; theme.has_colours && index < ground_count * INK_COUNT; index++) {
        const colour *ink = &INKS[index % INK_COUNT];
        const colour *ground = &GROUNDS[index / INK_COUNT];
        if (!theme.has_palette)
            init_pair((short)index, ink->basic, ground->basic);
        else
            init_pair((short)index, is_light ? ink->light : ink->dark,
                      is_light ? ground->light : ground->dark);
    }
}

void theme_start(character_range range)
{
    const char *refusal = getenv("NO_COLOR");
    theme.range = range;
    theme.has_colours =
        !(refusal && *refusal) && has_colors() && start_color() == OK && use_default_colors() == OK;
    /* Past 256, the numbers are red, green and blue, and no palette. */
    theme.has_palette = theme.has_colours && COLORS == 256;
    const char *colours = getenv("COLORFGBG");
    const char *background = colours ? strrchr(colours, ';') : NULL;
    theme_set_light(background && (strcmp(background, ";7") == 0 || strcmp(background, ";15") == 0));
}

bool theme_is_rich(void)
{
    return theme.has_colours && theme.range == CHARACTERS_ALL;
}

unsigned theme_attributes(style look, short *pair)
{
    int ink = look & INK_BITS;
    int ground = (look & GROUND_BITS) >> GROUND_SHIFT;
    *pair = (short)(theme.has_palette ? ground * INK_COUNT + ink : theme.has_colours ? ink : 0);
    attr_t attributes = (look & MARK_BOLD ? A_BOLD : 0) | (look & MARK_ITALIC ? A_ITALIC : 0) |
                        (look & MARK_UNDERLINE ? A_UNDERLINE : 0) | (look & MARK_REVERSE ? A_REVERSE : 0);
    if (theme.has_palette)
        return attributes;
    if ((look & GROUND_BITS) == GROUND_SELECTED) {
        *pair = 0;
        return attributes | A_REVERSE;
    }
    return attributes | (ink == INK_SOFT || ink == INK_FAINT ? A_DIM : 0);
}

uint32_t theme_character(uint32_t character)
{
    if (character < 0x80 || theme.range == CHARACTERS_ALL)
        return character;
    for (size_t i = 0; i < COUNT_OF(STAND_INS); i++)
        if (wcschr(STAND_INS[i].characters, (wchar_t)character))
            return (uint32_t)STAND_INS[i].plain;
    return theme.range == CHARACTERS_ASCII_ONLY ? '?' : character;
}
