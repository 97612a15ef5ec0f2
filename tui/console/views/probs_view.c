/* /probs: the last reply, coloured by how likely the model found each token, and what else it weighed. */
#include "base/array.h"
#include "tui/console/views/views.h"

enum {
    ALTERNATIVE_COLUMNS = 22,
    QUOTED_BYTES = 2 * TOKEN_TEXT_BYTES + 2,
    METER_CELLS = 40,
    FEWEST_ROWS_FOR_ALTERNATIVES = 12
};

/* The marks tell the bands apart where there is no colour. */
static const struct {
    double lowest;
    style look;
    const char *name;
} BANDS[] = {{0.8, INK_GREEN, "80%+"},
             {0.4, INK_YELLOW, "40%+"},
             {0.1, INK_ACCENT | MARK_UNDERLINE, "10%+"},
             {0, INK_RED | MARK_UNDERLINE | MARK_BOLD, "less"}};

typedef struct {
    int selected;
    int first_line;
    int tokens_per_line;
} probs_state;

static style look_for(float logprob)
{
    size_t band = 0;
    while (band + 1 < COUNT_OF(BANDS) && expf(logprob) < BANDS[band].lowest)
        band++;
    return BANDS[band].look;
}

/* A character that is split between tokens goes with the first. */
static size_t whole_end(const buffer *text, size_t end)
{
    while (end < text->length && ((unsigned char)text->data[end] & 0xC0) == 0x80)
        end++;
    return end;
}

static void append_token(cell_run *run, const chat_state *chat, int index, bool is_selected)
{
    const buffer *text = &chat->token_text;
    size_t start = index > 0 ? whole_end(text, chat->tokens[index - 1].end) : 0;
    size_t end = whole_end(text, chat->tokens[index].end);
    style look = look_for(chat->tokens[index].logprob) | (is_selected ? MARK_REVERSE | MARK_CURSOR : 0);
    if (is_selected && (start == end || text->data[start] == '\n'))
        run_append_text(run, look, start == end ? " " : "↵");
    run_append(run, look, buffer_text(text) + start, end - start);
}

static void draw_reply(const chat_state *chat, probs_state *state, rect area)
{
    double total = 0;
    cell_run run = {0};
    for (int i = 0; i < chat->token_count; i++) {
        append_token(&run, chat, i, i == state->selected);
        total += chat->tokens[i].logprob;
    }
    char detail[64];
    snprintf(detail, sizeof detail, "perplexity %.2f", exp(-total / chat->token_count));
    rect inside = draw_box(area, "probabilities", detail);
    pen legend = pen_at(inset(area, 2), area.height - 1);
    for (size_t i = 0; i < COUNT_OF(BANDS); i++) {
        pen_text(&legend, INK_PLAIN, " ");
        pen_text(&legend, BANDS[i].look, BANDS[i].name);
    }
    pen_text(&legend, INK_PLAIN, " ");

    text_lines lines = {0};
    lines_wrap(&lines, run_span(&run), &(wrapping){.width = inside.width});
    int row = state->first_line;
    int column;
    lines_find_cursor(&lines, &row, &column);
    state->first_line = keep_in_sight(state->first_line, row, inside.height, lines.count);
    state->tokens_per_line = MAX(chat->token_count / MAX(lines.count, 1), 1);
    for (int i = 0; i < inside.height; i++) {
        pen line = pen_at(inside, i);
        pen_span(&line, lines_get(&lines, state->first_line + i));
    }
    lines_free(&lines);
    run_free(&run);
}

static void quote(char out[QUOTED_BYTES], const char *text)
{
    *out++ = '"';
    for (; *text; text++) {
        bool is_escaped = *text == '\n' || *text == '\t';
        if (is_escaped)
            *out++ = '\\';
        *out++ = !is_escaped ? *text : *text == '\n' ? 'n' : 't';
    }
    *out++ = '"';
    *out = '\0';
}

static void draw_alternatives(const chat_state *chat, int index, rect area)
{
    const scored_token *token = &chat->tokens[index];
    char title[64];
    char detail[64];
    snprintf(title, sizeof title, "token %d of %d", index + 1, chat->token_count);
    snprintf(detail, sizeof detail, "%.3g%%, rank %d", 100 * expf(token->logprob), token->rank);
    area = draw_box(area, title, detail);
    for (int i = 0; i < token->alternative_count; i++) {
        pen line = pen_at(area, i);
        char quoted[QUOTED_BYTES];
        quote(quoted, token->alternatives[i].text);
        float logprob = token->alternatives[i].logprob;
        pen_text(&line, INK_ACCENT, token->alternatives[i].is_chosen ? "▸ " : "  ");
        pen_column(&line, token->alternatives[i].is_chosen ? MARK_BOLD : INK_PLAIN, quoted,
                   ALTERNATIVE_COLUMNS);
        pen_printf(&line, INK_PLAIN, "%5.1f%% ", 100 * expf(logprob));
        pen_meter(&line, look_for(logprob) & INK_BITS, expf(logprob), MIN(METER_CELLS, line.right - line.x));
    }
}

static void draw(console *self, rect area)
{
    probs_state *state = self->view_state;
    const chat_state *chat = &self->chat;
    if (chat->token_count == 0) /* a waiting message has started another reply */
        return;
    state->selected = MAX(MIN(state->selected, chat->token_count - 1), 0);
    if (area.height >= FEWEST_ROWS_FOR_ALTERNATIVES)
        draw_alternatives(chat, state->selected, cut_bottom(&area, ALTERNATIVES + 2));
    draw_reply(chat, state, area);
}

static void press(console *self, const key_press *key)
{
    enum {
        PAGE_LINES = 10
    };
    probs_state *state = self->view_state;
    const chat_state *chat = &self->chat;
    int64_t step = key->kind == PRESS_LEFT ? -1
                   : key->kind == PRESS_RIGHT
                       ? 1
                       : (int64_t)key_movement(key, PAGE_LINES) * state->tokens_per_line;
    for (int i = 1; is_control(key, 'I') && step == 0 && i < chat->token_count; i++) {
        int index = (state->selected + i) % chat->token_count;
        if (look_for(chat->tokens[index].logprob) & MARK_UNDERLINE)
            step = index - state->selected;
    }
    state->selected = (int)MAX(MIN(state->selected + step, chat->token_count - 1), 0);
    if (is_letter(key, 'q') || key->kind == PRESS_ENTER)
        close_view(self);
    else if (key->kind == PRESS_TEXT && !is_letter(key, ' '))
        return_to_chat(self, key);
}

static const view probs_view = {
    .hints = "Esc back\t←→ token\t↑↓ further\tTab next unlikely token", .draw = draw, .press = press};

void probs_view_open(console *self)
{
    open_view(self, &probs_view, sizeof(probs_state));
}
