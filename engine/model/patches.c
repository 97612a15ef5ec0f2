/* Walks each tile window by window, token by token and patch by patch, so that no row has to move later. */
#include "engine/model/patches.h"

#include <string.h>

#include "engine/model/grid.h"

enum {
    LEVEL_COUNT = 256
};

typedef struct {
    const vision_spec *vision;
    const patch_inputs *inputs;
    size_t row_bytes;
    patch_counts done;

    /* Of the tile in hand. */
    const image *picture;
    int token_columns;
    int token_rows;
    union {
        uint32_t wide[IMAGE_CHANNELS * LEVEL_COUNT];
        uint16_t narrow[IMAGE_CHANNELS * LEVEL_COUNT];
    } levels; /* in the pixels' type */
} cutter;

static bool has_class_token(const vision_spec *vision)
{
    return vision->tower.vocabulary_size > 0;
}

void patches_count(const vision_spec *vision, int width, int height, patch_counts *counts)
{
    int columns = width / vision->patch_size / vision->merge_side;
    int rows = height / vision->patch_size / vision->merge_side;
    counts->tile_count++;
    if (vision->window_side)
        counts->window_count += CEIL_DIV(columns, vision->window_side) * CEIL_DIV(rows, vision->window_side);
    counts->patch_count += columns * rows * vision->merge_side * vision->merge_side + has_class_token(vision);
    int query_count = vision->resampler.vocabulary_size;
    counts->merged_count += has_resampler(vision) ? query_count : columns * rows + has_class_token(vision);
    counts->token_count += has_resampler(vision) ? query_count : columns * rows + vision->keeps_class_token;
}

static size_t pixel_row_bytes(const model *self)
{
    return self->weights.patches.weight.columns * dtype_bytes(self->tower.activation_type);
}

patch_inputs patches_lay_out(const model *self, const patch_counts *counts, arena *memory)
{
    const vision_spec *vision = &self->design.vision;
    size_t patch_count = counts->patch_count;
    patch_inputs inputs = {.counts = *counts};
    inputs.pixels =
        (activations){arena_take(memory, patch_count * pixel_row_bytes(self)), self->tower.activation_type};
    if (vision->tower.rope_count)
        inputs.positions = arena_take_integers(memory, patch_count * vision->tower.axis_count);
    inputs.term_count = grid_term_count(vision) * grid_term_count(vision);
    inputs.term_rows = arena_take_integers(memory, patch_count * inputs.term_count);
    if (inputs.term_count > 1)
        inputs.term_weights = arena_take(memory, patch_count * inputs.term_count * sizeof(float));
    if (has_class_token(vision))
        inputs.sources = arena_take_integers(memory, patch_count);
    if (vision->averages) {
        inputs.merge_starts = arena_take_integers(memory, counts->merged_count);
        inputs.merge_counts = arena_take_integers(memory, counts->merged_count);
    }
    inputs.token_rows = arena_take_integers(memory, (size_t)counts->token_count * feature_row_count(self));
    inputs.tiles = whole_lay_out(&self->tower_attention, counts->patch_count, counts->tile_count, memory);
    if (counts->window_count)
        inputs.windows =
            whole_lay_out(&self->tower_attention, counts->patch_count, counts->window_count, memory);
    if (has_resampler(vision))
        inputs.resampler = resampler_lay_out_inputs(self, counts->tile_count, counts->patch_count, memory);
    return inputs;
}

/* One channel of a patch, whose first pixel is at `corner`. */
static void copy_plane(const cutter *self, const uint8_t *corner, int channel, void *plane)
{
    int size = self->vision->patch_size;
    size_t line_bytes = (size_t)self->picture->width * IMAGE_CHANNELS;
    const uint32_t *wide = self->levels.wide + channel * LEVEL_COUNT;
    const uint16_t *narrow = self->levels.narrow + channel * LEVEL_COUNT;
    for (int y = 0; y < size; y++) {
        const uint8_t *line = corner + y * line_bytes + channel;
        if (self->inputs->pixels.type == DTYPE_F32)
            for (int x = 0; x < size; x++)
                ((uint32_t *)plane)[y * size + x] = wide[line[x * IMAGE_CHANNELS]];
        else
            for (int x = 0; x < size; x++)
                ((uint16_t *)plane)[y * size + x] = narrow[line[x * IMAGE_CHANNELS]];
    }
}

/* In the order of a convolution's weights: channel, frame, line, pixel. */
static void copy_pixels(const cutter *self, int row, int column)
{
    size_t size = self->vision->patch_size;
    size_t plane_bytes = size * size * dtype_bytes(self->inputs->pixels.type);
    const uint8_t *corner =
        self->picture->pixels + (row * size * self->picture->width + column * size) * IMAGE_CHANNELS;
    char *start = (char *)self->inputs->pixels.data + self->done.patch_count * self->row_bytes;
    char *plane = start;
    for (int channel = 0; channel < IMAGE_CHANNELS; channel++) {
        copy_plane(self, corner, channel, plane);
        for (int frame = 1; frame < self->vision->frame_count; frame++)
            memcpy(plane + frame * plane_bytes, plane, plane_bytes);
        plane += self->vision->frame_count * plane_bytes;
    }
    memset(plane, 0, start + self->row_bytes - plane);
}

static void add_terms(const cutter *self, int index, int row, int column)
{
    const vision_spec *vision = self->vision;
    const patch_inputs *inputs = self->inputs;
    grid_terms down = grid_find_terms(vision, row, self->token_rows * vision->merge_side);
    grid_terms across = grid_find_terms(vision, column, self->token_columns * vision->merge_side);
    int count = grid_term_count(vision);
    for (int i = 0; i < inputs->term_count; i++) {
        size_t at = (size_t)i * inputs->counts.patch_count + index;
        inputs->term_rows[at] =
            has_class_token(vision) + down.places[i / count] * vision->grid_side + across.places[i % count];
        if (inputs->term_weights)
            inputs->term_weights[at] = down.weights[i / count] * across.weights[i % count];
    }
}

static void add_patch(cutter *self, int row, int column)
{
    const vision_spec *vision = self->vision;
    const patch_inputs *inputs = self->inputs;
    copy_pixels(self, row, column);
    int index = self->done.patch_count++;
    if (inputs->sources)
        inputs->sources[index] = vision->tower.vocabulary_size + index;
    if (inputs->positions) {
        inputs->positions[index] = row;
        inputs->positions[inputs->counts.patch_count + index] = column;
    }
    if (vision->grid_side)
        add_terms(self, index, row, column);
}

static void place_token(const cutter *self, int token, int merged)
{
    int count = 1 + self->vision->taps.count;
    for (int i = 0; i < count; i++)
        self->inputs->token_rows[token * count + i] = i * self->inputs->counts.merged_count + merged;
}

static void add_token(cutter *self, int row, int column)
{
    const patch_inputs *inputs = self->inputs;
    int side = self->vision->merge_side;
    int merged = self->done.merged_count++;
    if (!has_resampler(self->vision))
        place_token(self, self->done.token_count + row * self->token_columns + column, merged);
    if (self->vision->averages) {
        inputs->merge_starts[merged] = self->done.patch_count;
        inputs->merge_counts[merged] = side * side;
    }
    for (int i = 0; i < side * side; i++)
        add_patch(self, row * side + i / side, column * side + i % side);
}

static void add_window(cutter *self, int top, int left, int side)
{
    if (self->vision->window_side)
        self->inputs->windows.query_starts[self->done.window_count++] = self->done.patch_count;
    for (int row = top; row < MIN(top + side, self->token_rows); row++)
        for (int column = left; column < MIN(left + side, self->token_columns); column++)
            add_token(self, row, column);
}

static void add_class_token(cutter *self)
{
    const patch_inputs *inputs = self->inputs;
    int index = self->done.patch_count++;
    memset((char *)inputs->pixels.data + index * self->row_bytes, 0, self->row_bytes);
    inputs->sources[index] = 0;
    inputs->term_rows[index] = 0;
    if (self->vision->keeps_class_token)
        place_token(self, self->done.token_count++, self->done.merged_count);
    self->done.merged_count++;
}

static void add_tile(cutter *self, const image_tile *tile)
{
    const vision_spec *vision = self->vision;
    self->picture = &tile->picture;
    self->token_columns = tile->picture.width / vision->patch_size / vision->merge_side;
    self->token_rows = tile->picture.height / vision->patch_size / vision->merge_side;
    dtype_convert(&self->levels, self->inputs->pixels.type, tile->levels->values, DTYPE_F32,
                  COUNT_OF(self->levels.wide));
    self->inputs->tiles.query_starts[self->done.tile_count++] = self->done.patch_count;
    if (has_class_token(vision))
        add_class_token(self);
    int side = vision->window_side ? vision->window_side : MAX(self->token_rows, self->token_columns);
    for (int top = 0; top < self->token_rows; top += side)
        for (int left = 0; left < self->token_columns; left += side)
            add_window(self, top, left, side);
    self->done.token_count += self->token_rows * self->token_columns;
}

static void close_batch(const model *self, const whole_batch *batch)
{
    batch->query_starts[batch->sequence_count] = batch->token_count;
    whole_fill(&self->tower_attention, batch);
}

void patches_fill(const model *self, const patch_inputs *inputs, const encoder_item *items)
{
    cutter state = {.vision = &self->design.vision, .inputs = inputs, .row_bytes = pixel_row_bytes(self)};
    for (int i = 0; i < inputs->counts.tile_count; i++)
        add_tile(&state, items[i].tile);
    close_batch(self, &inputs->tiles);
    if (inputs->counts.window_count)
        close_batch(self, &inputs->windows);
    if (!has_resampler(state.vision))
        return;
    resampler_fill(self, &inputs->resampler);
    for (int i = 0; i < inputs->counts.token_count; i++)
        place_token(&state, i, i);
}
