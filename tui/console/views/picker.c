/* The searchable list of the model and resume views. */
#include "tui/console/views/picker.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/utf8.h"
#include "tui/console/views/views.h"

void picker_filter(picker *self)
{
    if (!self->matches)
        self->matches = calloc((size_t)self->count + 1, sizeof *self->matches);
    self->match_count = self->selected = 0;
    for (int index = 0; self->matches && index < self->count; index++) {
        char words[LABEL_BYTES];
        char *rest = memcpy(words, self->filter, sizeof words);
        bool matches = true;
        for (const char *word; matches && (word = strsep(&rest, " "));)
            matches = !*word || self->has_word(self->context, index, word);
        if (matches)
            self->matches[self->match_count++] = index;
    }
}

void picker_draw(picker *self, rect area)
{
    char detail[32];
    snprintf(detail, sizeof detail, "%d of %d", self->match_count, self->count);
    area = draw_box(area, self->title, detail);
    pen line = pen_at(cut_top(&area, 1), 0);
    pen_text(&line, INK_ACCENT | MARK_BOLD, "❯ ");
    pen_text(&line, INK_PLAIN, self->filter);
    canvas_place_cursor(line.x, line.y);
    pen_text(&line, INK_SOFT, *self->filter ? "" : "type to search");
    if (area.height > 4) {
        cut_top(&area, 1);
        self->draw_titles(pen_at(cut_top(&area, 1), 0));
    }
    line = pen_at(area, 0);
    if (self->match_count == 0)
        pen_text(&line, INK_SOFT, self->when_empty);
    self->height = area.height;
    self->first_shown = keep_in_sight(self->first_shown, self->selected, area.height, self->match_count);
    for (int at = self->first_shown; at < MIN(self->match_count, self->first_shown + area.height); at++) {
        line = pen_at(area, at - self->first_shown);
        if (at == self->selected)
            pen_paint(&line, GROUND_SELECTED);
        self->draw_row(self->context, self->matches[at], line);
    }
}

void picker_press(picker *self, const key_press *key)
{
    size_t length = strlen(self->filter);
    if (key->kind == PRESS_TEXT || key->kind == PRESS_PASTE) {
        char longer[2 * LABEL_BYTES];
        snprintf(longer, sizeof longer, "%s%.*s", self->filter, (int)strcspn(key->bytes, "\n"), key->bytes);
        label_set(self->filter, longer);
    } else if (key->kind == PRESS_BACKSPACE && length > 0) {
        self->filter[utf8_valid_prefix(self->filter, length - 1)] = '\0';
    } else if (is_control(key, 'U')) {
        self->filter[0] = '\0';
    } else {
        self->selected = MAX(MIN(self->selected + key_movement(key, self->height), self->match_count - 1), 0);
        return;
    }
    picker_filter(self);
}

int picker_choice(const picker *self)
{
    return self->match_count > 0 ? self->matches[self->selected] : -1;
}

void picker_free(picker *self)
{
    free(self->matches);
}
