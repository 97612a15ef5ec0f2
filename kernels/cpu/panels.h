/* Where a weight's rows lie in its panels, which kernel_set.h describes. */
#ifndef STOKER_KERNELS_CPU_PANELS_H
#define STOKER_KERNELS_CPU_PANELS_H

#include "kernels/cpu/device.h"

/* One chunk of one row, as it is uploaded: elements of the matrix's type, or one code in each byte. */
typedef struct {
    _Alignas(float) char bytes[CHUNK_COLUMNS * sizeof(float)];
} chunk_row;

/* A row lies in its panel as equally spaced units of a few columns. */
typedef struct {
    char *panel;
    int slot; /* among the panel's rows */
    int panel_rows;
    int bits; /* of a column */
    int unit_bytes;
    int group_chunks;
    int header_bytes; /* of a group, for each row */
} row_place;

/* These three are of one expert. */
int panel_count(const device *dev, const matrix *weight);
size_t panel_bytes(const device *dev, const matrix *weight);
size_t expert_bytes(const device *dev, const matrix *weight);
/* The chunks that share a scale; all of them in a plain weight. */
int group_chunks(const matrix *weight);

row_place place_row(const device *dev, const matrix *weight, int row);
void write_chunk(const row_place *place, int chunk, const void *source);
void read_chunk(const row_place *place, int chunk, chunk_row *target);
void write_scale(const row_place *place, weight_codes codes, int group, float scale, int zero);
void read_scale(const row_place *place, weight_codes codes, int group, float *scale, int *zero);

#endif
