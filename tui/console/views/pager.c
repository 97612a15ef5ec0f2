/* Two long texts to scroll through: the help, and the prompt. */
#include <string.h>

#include "base/array.h"
#include "tui/console/views/views.h"

typedef struct {
    const char *title;
    char detail[64];
    buffer text;
    void (*lay_out)(text_lines *lines, const buffer *text, int width);
    text_lines lines;
    int width;
    int height;
    int first;
} pager;

static void draw(console *self, rect area)
{
    pager *state = self->view_state;
    rect inside = draw_box(area, state->title, state->detail);
    if (inside.width != state->width) {
        lines_truncate(&state->lines, 0);
        state->lay_out(&state->lines, &state->text, inside.width);
        state->width = inside.width;
    }
    state->height = inside.height;
    state->first = MAX(MIN(state->first, state->lines.count - inside.height), 0);
    for (int row = 0; row < inside.height; row++) {
        pen line = pen_at(inside, row);
        pen_span(&line, lines_get(&state->lines, state->first + row));
    }
    pen bottom = pen_at(inset(area, 2), area.height - 1);
    if (state->first + inside.height < state->lines.count)
        pen_right(&bottom, INK_YELLOW, " ↓ more below ");
}

static void press(console *self, const key_press *key)
{
    pager *state = self->view_state;
    int rows = is_letter(key, ' ') ? state->height : key_movement(key, state->height);
    state->first = MAX(MIN(state->first + rows, state->lines.count), 0);
    if (is_letter(key, 'q') || key->kind == PRESS_ENTER)
        close_view(self);
    else if (key->kind == PRESS_TEXT && !is_letter(key, ' '))
        return_to_chat(self, key);
}

static void close_pager(console *self)
{
    pager *state = self->view_state;
    buffer_free(&state->text);
    lines_free(&state->lines);
}

#define PAGER_VIEW                                                                                           \
    {                                                                                                        \
        "Esc back\t↑↓ scroll\tSpace next page", draw, press, close_pager                                     \
    }
const view help_view = PAGER_VIEW;
static const view prompt_view = PAGER_VIEW;

static void lay_out_help(text_lines *lines, const buffer *text, int width)
{
    lines_add_table(lines, buffer_text(text), INK_ACCENT, 0, width);
}

void help_view_open(console *self, const char *table)
{
    pager *state = open_view(self, &help_view, sizeof *state);
    if (!state)
        return;
    *state = (pager){.title = "help", .lay_out = lay_out_help};
    buffer_printf(&state->text, "%s", table);
}

/* Line ends are made visible, and what looks like a marker, such as <|im_end|>, stands out. */
static void lay_out_prompt(text_lines *lines, const buffer *text, int width)
{
    enum {
        LONGEST_MARKER = 48
    };
    cell_run run = {0};
    for (const char *at = buffer_text(text), *end = at + text->length; at < end;) {
        size_t marker_length = *at == '<' ? strcspn(at + 1, "<> \n") + 2 : 0;
        bool is_marker = marker_length > 2 && marker_length <= LONGEST_MARKER && at[marker_length - 1] == '>';
        size_t length = is_marker ? marker_length : *at == '\n' ? 1 : 1 + strcspn(at + 1, "<\n");
        length = MIN(length, (size_t)(end - at));
        if (*at == '\n')
            run_append_text(&run, INK_FAINT, "↵");
        run_append(&run, is_marker ? INK_MAGENTA : INK_PLAIN, at, length);
        at += length;
    }
    lines_wrap(lines, run_span(&run), &(wrapping){.width = width, .anywhere = true});
    run_free(&run);
}

void prompt_view_open(console *self, const stk_prompt *prompt)
{
    pager *state = open_view(self, &prompt_view, sizeof *state);
    if (!state)
        return;
    *state = (pager){.title = "prompt", .lay_out = lay_out_prompt};
    snprintf(state->detail, sizeof state->detail, "%s tokens", format_count(prompt->token_count).text);
    buffer_append(&state->text, prompt->text, prompt->text_length);
}
