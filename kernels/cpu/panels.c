/* Sizes a weight's panels, and moves chunks of rows into and out of them. */
#include "kernels/cpu/panels.h"

#include <string.h>

static int column_bits(const matrix *weight)
{
    static const int bits[] = {[CODES_FP8] = 8, [CODES_INT8] = 8, [CODES_INT4] = 4, [CODES_FP4] = 4};
    return weight->quantized.codes ? bits[weight->quantized.codes] : 8 * (int)dtype_bytes(weight->type);
}

static int unit_bytes(const matrix *weight)
{
    if (weight->quantized.codes == CODES_NONE)
        return weight->type == DTYPE_F16 ? 2 : 4;
    return weight->quantized.codes == CODES_FP8 ? 1 : 4;
}

static int header_bytes(const matrix *weight)
{
    return weight->quantized.codes == CODES_NONE ? 0 : sizeof(float);
}

int group_chunks(const matrix *weight)
{
    int columns = weight->quantized.group_columns;
    return CEIL_DIV(columns ? columns : weight->columns, CHUNK_COLUMNS);
}

int panel_count(const device *dev, const matrix *weight)
{
    return CEIL_DIV(weight->rows, 2 * dev->kernels->lanes);
}

size_t panel_bytes(const device *dev, const matrix *weight)
{
    size_t row_bytes = (size_t)ROUND_UP(weight->columns, CHUNK_COLUMNS) * column_bits(weight) / 8 +
                       (size_t)matrix_group_count(weight) * header_bytes(weight);
    return 2 * row_bytes * dev->kernels->lanes;
}

size_t expert_bytes(const device *dev, const matrix *weight)
{
    return panel_count(dev, weight) * panel_bytes(dev, weight);
}

row_place place_row(const device *dev, const matrix *weight, int row)
{
    int lanes = dev->kernels->lanes;
    char *expert = (char *)weight->data + row / weight->rows * expert_bytes(dev, weight);
    row %= weight->rows;
    if (weight->gated) {
        int output = row % (weight->rows / 2);
        row = output / lanes * 2 * lanes + (row == output ? 0 : lanes) + output % lanes;
    }
    return (row_place){.panel = expert + row / (2 * lanes) * panel_bytes(dev, weight),
                       .slot = row % (2 * lanes),
                       .panel_rows = 2 * lanes,
                       .bits = column_bits(weight),
                       .unit_bytes = unit_bytes(weight),
                       .group_chunks = group_chunks(weight),
                       .header_bytes = header_bytes(weight)};
}

static int chunk_bytes(const row_place *place)
{
    return CHUNK_COLUMNS * place->bits / 8;
}

static char *first_unit(const row_place *place, int chunk)
{
    int header_count = chunk / place->group_chunks + 1;
    size_t before = (size_t)chunk * chunk_bytes(place) + (size_t)header_count * place->header_bytes;
    return place->panel + before * place->panel_rows + place->slot * place->unit_bytes;
}

/* Copies one chunk of a row between two spacings of its units. The spacings count in units. */
static void copy_units(const row_place *place, char *target, int target_spacing, const char *source,
                       int source_spacing)
{
    int bytes = chunk_bytes(place);
    if (place->unit_bytes == 4) {
        for (int i = 0; i < bytes; i += 4)
            memcpy(target + i * target_spacing, source + i * source_spacing, 4);
    } else if (place->unit_bytes == 2) {
        for (int i = 0; i < bytes; i += 2)
            memcpy(target + i * target_spacing, source + i * source_spacing, 2);
    } else {
        for (int i = 0; i < bytes; i++)
            target[i * target_spacing] = source[i * source_spacing];
    }
}

void write_chunk(const row_place *place, int chunk, const void *source)
{
    uint32_t quads[CHUNK_COLUMNS / 4];
    if (place->bits == 4) {
        memcpy(quads, source, sizeof quads);
        for (size_t i = 0; i < COUNT_OF(quads) / 2; i++)
            quads[i] = quads[2 * i] | quads[2 * i + 1] << 4;
        source = quads;
    }
    copy_units(place, first_unit(place, chunk), place->panel_rows, source, 1);
}

void read_chunk(const row_place *place, int chunk, chunk_row *target)
{
    copy_units(place, target->bytes, 1, first_unit(place, chunk), place->panel_rows);
    if (place->bits != 4)
        return;
    uint32_t pairs[CHUNK_COLUMNS / 8];
    memcpy(pairs, target->bytes, sizeof pairs);
    for (size_t i = 0; i < 2 * COUNT_OF(pairs); i++)
        memcpy(target->bytes + 4 * i, &(uint32_t){pairs[i / 2] >> i % 2 * 4 & 0x0F0F0F0F}, 4);
}

static char *header_of(const row_place *place, int group)
{
    size_t group_bytes = (size_t)place->group_chunks * chunk_bytes(place) + place->header_bytes;
    return place->panel + group * group_bytes * place->panel_rows + place->slot * place->header_bytes;
}

void write_scale(const row_place *place, weight_codes codes, int group, float scale, int zero)
{
    uint32_t bits;
    memcpy(&bits, &scale, sizeof bits);
    if (codes != CODES_FP8)
        bits = ((bits + ZERO_BITS / 2) & ~(uint32_t)ZERO_BITS) | (uint32_t)zero;
    memcpy(header_of(place, group), &bits, sizeof bits);
}

void read_scale(const row_place *place, weight_codes codes, int group, float *scale, int *zero)
{
    uint32_t bits;
    memcpy(&bits, header_of(place, group), sizeof bits);
    *zero = codes == CODES_FP8 ? 0 : (int)(bits & ZERO_BITS);
    bits -= (uint32_t)*zero;
    memcpy(scale, &bits, sizeof bits);
}
