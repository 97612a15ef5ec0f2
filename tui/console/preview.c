/* Small views of images. A cell is two pixels, one over the other, which are about square. */
#include "tui/console/preview.h"

#include <math.h>
#include <stdio.h>

#include "base/array.h"
#include "tui/console/screen/theme.h"

enum {
    MAX_COLUMNS = 40,
    GAP = 2,
    CAPTION_BYTES = 320
};

typedef struct {
    char caption[CAPTION_BYTES];
    image pixels; /* or empty */
    int width;
} view;

static void make_view(view *self, picture *source, int max_columns, int max_rows)
{
    picture_look(source);
    *self = (view){0};
    if (source->width > 0)
        snprintf(self->caption, CAPTION_BYTES, "[%s %dx%d]", json_string_value(source->name), source->width,
                 source->height);
    else
        snprintf(self->caption, CAPTION_BYTES, "[%s, damaged]", json_string_value(source->name));
    if (source->thumbnail.pixels && max_rows > 0) {
        double scale =
            fmin((double)MIN(max_columns, MAX_COLUMNS) / source->width, 2.0 * max_rows / source->height);
        image_resize(&source->thumbnail, MAX((int)lround(source->width * scale), 1),
                     2 * MAX((int)lround(source->height * scale / 2), 1), RESAMPLE_BILINEAR, &self->pixels,
                     NULL);
    }
    self->width = MIN(MAX(self->pixels.width, text_width(self->caption)), max_columns);
}

static void add_caption(cell_run *run, const view *self)
{
    int used = run_append_cut(run, INK_CYAN, self->caption, self->width);
    run_repeat(run, INK_PLAIN, ' ', self->width - used + GAP);
}

static void add_pixel_row(cell_run *run, const view *self, int row)
{
    const image *pixels = &self->pixels;
    int count = 2 * row < pixels->height ? pixels->width : 0;
    for (int x = 0; x < count; x++) {
        const uint8_t *upper = pixels->pixels + (size_t)(2 * row * pixels->width + x) * IMAGE_CHANNELS;
        cell pair = theme_pixel_cell(upper, upper + (size_t)pixels->width * IMAGE_CHANNELS);
        run_append_span(run, (cell_span){&pair, 1});
    }
    run_repeat(run, INK_PLAIN, ' ', self->width - count + GAP);
}

static void add_strip(text_lines *lines, const view *views, int count, const preview_room *room)
{
    int row_count = 0;
    for (int i = 0; i < count; i++)
        row_count = MAX(row_count, views[i].pixels.height / 2);
    for (int row = -1; row < row_count; row++) {
        run_append_text(&lines->cells, room->margin_look, room->margin);
        for (int i = 0; i < count; i++) {
            if (row < 0)
                add_caption(&lines->cells, &views[i]);
            else
                add_pixel_row(&lines->cells, &views[i], row);
        }
        lines_end(lines);
    }
}

void preview_lay_out(text_lines *lines, const picture_list *pictures, const preview_room *room)
{
    view views[STK_MAX_IMAGES];
    int columns = MAX(room->width - text_width(room->margin), 1);
    int count = pictures->count;
    for (int i = 0; i < count; i++)
        make_view(&views[i], pictures->items[i], columns, room->max_rows);
    for (int first = 0, end = 0; first < count; first = end) {
        for (int used = 0; end < count && used + views[end].width <= columns; end++)
            used += views[end].width + GAP;
        add_strip(lines, views + first, end - first, room);
    }
    for (int i = 0; i < count; i++)
        image_free(&views[i].pixels);
}
