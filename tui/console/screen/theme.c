/* Palettes for 256 colours on dark and light backgrounds, for 8 colours and for none; and ASCII stand-ins. */
#include "tui/console/screen/theme.h"

#include <curses.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"

enum {
    TERMINAL_DEFAULT = -1,
    GROUND_COUNT = 3,
    CUBE_START = 16, /* of the palette's 6x6x6 colours */
    CUBE_SIDE = 6,
    GREY_START = 232,
    GREY_COUNT = 24,
    PIXEL_PLANE = 0xF0000, /* private use, so that no search finds it */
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
    bool is_light;
    bool has_palette; /* of 256 */
} theme;

void theme_set_light(bool is_light)
{
    theme.is_light = is_light;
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

static int square(int value)
{
    return value * value;
}

static uint32_t nearest_in_palette(const uint8_t *pixel)
{
    static const int levels[CUBE_SIDE] = {0, 95, 135, 175, 215, 255};
    int grey_step = MIN(MAX((pixel[0] + pixel[1] + pixel[2]) / 3 - 3, 0) / 10, GREY_COUNT - 1);
    int cube_index = 0;
    int cube_error = 0;
    int grey_error = 0;
    for (int channel = 0; channel < 3; channel++) {
        int step = 0;
        while (step + 1 < CUBE_SIDE && 2 * pixel[channel] > levels[step] + levels[step + 1])
            step++;
        cube_index = cube_index * CUBE_SIDE + step;
        cube_error += square(pixel[channel] - levels[step]);
        grey_error += square(pixel[channel] - (8 + 10 * grey_step));
    }
    return (uint32_t)(grey_error < cube_error ? GREY_START + grey_step : CUBE_START + cube_index);
}

cell theme_pixel_cell(const uint8_t *upper, const uint8_t *lower)
{
    static const char shades[] = " .:-=+*#%@";
    if (theme.has_palette && theme.range == CHARACTERS_ALL && COLOR_PAIRS > UINT8_MAX + 1)
        return (cell){PIXEL_PLANE | nearest_in_palette(upper) << 8 | nearest_in_palette(lower), MARK_PIXELS,
                      1};
    int light = (3 * (upper[0] + lower[0]) + 6 * (upper[1] + lower[1]) + upper[2] + lower[2]) / 20;
    int ink = theme.is_light ? UINT8_MAX - light : light;
    return (cell){(uint32_t)shades[ink * (int)strlen(shades) / (UINT8_MAX + 1)], INK_PLAIN, 1};
}

int theme_pixel_pair(uint32_t character)
{
    int pair = alloc_pair((int)(character >> 8 & UINT8_MAX), (int)(character & UINT8_MAX));
    return MAX(pair, 0);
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
