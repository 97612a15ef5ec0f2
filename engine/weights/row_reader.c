/* Brings the lines of each plane into memory, one after another whichever way they are stored, and unpacks
 * rows from them. The loops that see every weight go in runs of a fixed length, which become vector code. */
#include "engine/weights/row_reader.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "kernels/codes.h"

enum {
    RUN = 16,
    STRIPS = 64,           /* transposed at a time */
    SLACK_BYTES = 4 * RUN, /* past a buffer's end, for a last run to read */
};

/* The parts of the reader's `row`. */
typedef struct {
    float *sorted;
    float *numbers;
    coded_rows coded;
    uint8_t *unsorted;
    char *dense; /* a sparse row with its zeros */
} row_space;

static row_space open_row(const row_reader *self)
{
    size_t span = ROUND_UP((size_t)self->source->columns, 2 * RUN);
    float *floats = (float *)self->row.data;
    uint8_t *bytes = (uint8_t *)(floats + 4 * span);
    return (row_space){floats,
                       floats + span,
                       {floats + 2 * span, bytes, bytes + span},
                       bytes + 2 * span,
                       (char *)(floats + 3 * span)};
}

static bool reserve(reader_buffer *memory, size_t bytes, stk_error *err)
{
    return ARRAY_RESERVE(memory->data, memory->capacity, bytes + SLACK_BYTES) || FAIL_NO_MEMORY(err);
}

void row_reader_free(row_reader *self)
{
    reader_buffer *buffers[] = {&self->values, &self->scales, &self->zeros,
                                &self->mask,   &self->strips, &self->row};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        free(buffers[i]->data);
}

static inline void transpose(char *lines, size_t line_bytes, size_t line_count, const char *strips,
                             size_t strip_count, size_t unit_bytes)
{
    for (size_t line = 0; line < line_count; line++)
        for (size_t strip = 0; strip < strip_count; strip++)
            memcpy(lines + line * line_bytes + strip * unit_bytes,
                   strips + (strip * line_count + line) * unit_bytes, unit_bytes);
}

static bool load_plane(row_reader *self, const stored_plane *plane, int row_count, reader_buffer *lines,
                       stk_error *err)
{
    if (!plane->tensor)
        return true;
    size_t first = self->first_row / plane->line_rows;
    size_t count = CEIL_DIV(self->first_row + row_count, plane->line_rows) - first;
    size_t unit_bytes = (size_t)plane->unit_bytes;
    size_t line_bytes = plane->unit_count * unit_bytes;
    size_t stored_bytes = plane->stored_unit_count * unit_bytes;
    uint64_t start = stored_bytes * plane->line_count * plane->slab;
    if (!reserve(lines, count * line_bytes, err))
        return false;
    if (!plane->transposed) {
        start += first * stored_bytes + plane->first_unit * unit_bytes;
        size_t together = line_bytes == stored_bytes ? count : 1;
        for (size_t i = 0; i < count; i += together)
            if (!safetensors_read(plane->tensor, start + i * stored_bytes, together * line_bytes,
                                  lines->data + i * line_bytes, err))
                return false;
        return true;
    }

    start += plane->first_unit * unit_bytes * plane->line_count;
    size_t strip_bytes = count * unit_bytes;
    if (!reserve(&self->strips, STRIPS * strip_bytes, err))
        return false;
    for (size_t unit = 0; unit < (size_t)plane->unit_count; unit += STRIPS) {
        size_t strip_count = MIN(STRIPS, plane->unit_count - unit);
        size_t together = count == (size_t)plane->line_count ? strip_count : 1;
        for (size_t i = 0; i < strip_count; i += together)
            if (!safetensors_read(plane->tensor,
                                  start + ((unit + i) * plane->line_count + first) * unit_bytes,
                                  together * strip_bytes, self->strips.data + i * strip_bytes, err))
                return false;
        char *target = lines->data + unit * unit_bytes;
        if (unit_bytes == 4) /* with a constant size, each copy is one move */
            transpose(target, line_bytes, count, self->strips.data, strip_count, 4);
        else
            transpose(target, line_bytes, count, self->strips.data, strip_count, 2);
    }
    return true;
}

bool row_reader_load(row_reader *self, const stored_matrix *source, int first_row, int row_count,
                     stk_error *err)
{
    self->source = source;
    self->first_row = first_row;
    return reserve(&self->row, ROUND_UP((size_t)source->columns, 2 * RUN) * (4 * sizeof(float) + 3), err) &&
           load_plane(self, &source->values, row_count, &self->values, err) &&
           load_plane(self, &source->scales, row_count, &self->scales, err) &&
           load_plane(self, &source->zeros, row_count, &self->zeros, err) &&
           load_plane(self, &source->mask, row_count, &self->mask, err);
}

static const char *line_of(const row_reader *self, const stored_plane *plane, const reader_buffer *lines,
                           int row)
{
    size_t index = (size_t)(row / plane->line_rows - self->first_row / plane->line_rows);
    return lines->data + index * plane->unit_count * plane->unit_bytes;
}

static const char *values_of(const row_reader *self, int row)
{
    const stored_matrix *source = self->source;
    const char *values = line_of(self, &source->values, &self->values, row);
    if (!source->mask.tensor)
        return values;
    const uint8_t *mask = (const uint8_t *)line_of(self, &source->mask, &self->mask, row);
    size_t bytes = (size_t)source->values.unit_bytes;
    char *dense = memset(open_row(self).dense, 0, source->columns * bytes);
    for (int column = 0, kept = 0; column < source->columns && kept < source->values.unit_count; column++)
        if (mask[column / 8] >> column % 8 & 1)
            memcpy(dense + column * bytes, values + kept++ * bytes, bytes);
    return dense;
}

/* Writes whole runs of 2 * RUN codes. */
static void unpack(const stored_plane *plane, const void *restrict line, int row, int bits, int count,
                   uint8_t *restrict codes)
{
    const uint8_t *bytes = line;
    if (plane->elements == ELEMENTS_BANDED || plane->elements == ELEMENTS_AWQ) {
        const uint32_t *words = line;
        int place = row % plane->line_rows;
        int shift = bits * (plane->elements == ELEMENTS_AWQ ? place / 2 + place % 2 * 4 : place);
        for (size_t start = 0; start < (size_t)count; start += RUN)
            for (size_t i = 0; i < RUN; i++)
                codes[start + i] = (uint8_t)(words[start + i] >> shift & ((1U << bits) - 1));
    } else if (bits == 4) {
        for (size_t start = 0; 2 * start < (size_t)count; start += RUN) {
            for (size_t i = 0; i < RUN; i++) {
                codes[2 * (start + i)] = bytes[start + i] & 0xF;
                codes[2 * (start + i) + 1] = bytes[start + i] >> 4;
            }
        }
    } else {
        uint8_t flip = plane->elements == ELEMENTS_SIGNED ? 0x80 : 0;
        for (size_t start = 0; start < (size_t)count; start += RUN)
            for (size_t i = 0; i < RUN; i++)
                codes[start + i] = bytes[start + i] ^ flip;
    }
}

void row_reader_codes(row_reader *self, int row, coded_rows out)
{
    const stored_matrix *source = self->source;
    weight_codes kind = source->quantized.codes;
    int bits = kind == CODES_INT4 || kind == CODES_FP4 ? 4 : 8;
    uint8_t *unsorted = open_row(self).unsorted;
    unpack(&source->values, values_of(self, row), row, bits, source->columns, unsorted);
    if (source->order)
        for (int i = 0; i < source->columns; i++)
            out.codes[i] = unsorted[source->order[i]];
    else
        memcpy(out.codes, unsorted, (size_t)source->columns);

    int group_count = source->scales.unit_count;
    const char *scales = line_of(self, &source->scales, &self->scales, row);
    if (source->scales.elements == ELEMENTS_FLOAT)
        dtype_convert(out.scales, DTYPE_F32, scales, source->scales.type, (size_t)group_count);
    else
        for (int i = 0; i < group_count; i++)
            memcpy(&out.scales[i], &(uint32_t){(uint32_t)(uint8_t)scales[i] << 23}, sizeof(float));

    if (!source->zeros.tensor) {
        memset(out.zeros, kind == CODES_INT4 || kind == CODES_INT8 ? 1 << (bits - 1) : 0,
               (size_t)group_count);
        return;
    }
    unpack(&source->zeros, line_of(self, &source->zeros, &self->zeros, row), row, bits, group_count,
           unsorted);
    for (int i = 0; i < group_count; i++)
        out.zeros[i] = (uint8_t)((unsorted[i] + source->zero_offset) & ((1 << bits) - 1));
}

void row_reader_numbers(row_reader *self, int row, dtype type, void *out)
{
    const stored_matrix *source = self->source;
    int columns = source->columns;
    if (source->quantized.codes == CODES_NONE) {
        dtype_convert(out, type, values_of(self, row), source->values.type, (size_t)columns);
        return;
    }
    row_space space = open_row(self);
    row_reader_codes(self, row, space.coded);
    int size = source->quantized.group_columns ? source->quantized.group_columns : columns;
    for (int start = 0, group = 0; start < columns; start += size, group++)
        codes_expand(source->quantized.codes, space.coded.codes + start, MIN(size, columns - start),
                     space.coded.scales[group], space.coded.zeros[group], space.sorted + start);
    for (int i = 0; source->order && i < columns; i++)
        space.numbers[source->order[i]] = space.sorted[i];
    dtype_convert(out, type, source->order ? space.numbers : space.sorted, DTYPE_F32, (size_t)columns);
}
