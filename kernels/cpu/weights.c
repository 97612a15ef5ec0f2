/* Putting a weight's rows into panels as they are loaded, and reading them back for embeddings. */
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "kernels/cpu/device.h"

struct uploader {
    device *dev;
    void *buffer;
};

/* A row lies in its panel as equally spaced units, each one column or, for bfloat16, two. */
typedef struct {
    char *first_unit;
    size_t unit_bytes;
    size_t stride_bytes;
} row_place;

bool cpu_check_matrix(const matrix *weight, stk_error *err)
{
    if (weight->rows < 1 || weight->columns < 1)
        return FAIL(err, STK_INVALID, "a weight of %d x %d is empty", weight->rows, weight->columns);
    if (weight->gated && weight->rows % 2 != 0)
        return FAIL(err, STK_INVALID, "a gated weight has %d rows; it needs an even number", weight->rows);
    return true;
}

int cpu_panel_count(const device *dev, const matrix *weight)
{
    return CEIL_DIV(weight->rows, 2 * dev->kernels->lanes);
}

size_t cpu_panel_bytes(const device *dev, const matrix *weight)
{
    return (size_t)ROUND_UP(weight->columns, CHUNK_COLUMNS) * 2 * dev->kernels->lanes *
           dtype_bytes(weight->type);
}

size_t cpu_matrix_bytes(const device *dev, const matrix *weight)
{
    return cpu_panel_count(dev, weight) * cpu_panel_bytes(dev, weight);
}

static row_place place_row(const device *dev, const matrix *weight, int row)
{
    int lanes = dev->kernels->lanes;
    if (weight->gated) {
        int output = row % (weight->rows / 2);
        row = output / lanes * 2 * lanes + (row == output ? 0 : lanes) + output % lanes;
    }
    size_t unit_bytes = weight->type == DTYPE_F16 ? 2 : 4;
    char *panel = (char *)weight->data + row / (2 * lanes) * cpu_panel_bytes(dev, weight);
    return (row_place){panel + row % (2 * lanes) * unit_bytes, unit_bytes, 2 * lanes * unit_bytes};
}

/* Copies one chunk of a row between two spacings of its units. */
static void copy_chunk(char *target, size_t target_stride, const char *source, size_t source_stride,
                       dtype type)
{
    if (type == DTYPE_F16) {
        for (int i = 0; i < CHUNK_COLUMNS; i++)
            memcpy(target + i * target_stride, source + i * source_stride, 2);
        return;
    }
    int unit_count = type == DTYPE_BF16 ? CHUNK_COLUMNS / 2 : CHUNK_COLUMNS;
    for (int i = 0; i < unit_count; i++)
        memcpy(target + i * target_stride, source + i * source_stride, 4);
}

static char *chunk_address(row_place place, dtype type, int column)
{
    return place.first_unit + column * dtype_bytes(type) * (place.stride_bytes / place.unit_bytes);
}

/* Writes the chunk that starts at `column`, padding it past the weight's last column. */
static void write_chunk(const matrix *weight, row_place place, int column, const char *source)
{
    char padded[CHUNK_COLUMNS * sizeof(float)];
    if (weight->columns - column < CHUNK_COLUMNS) {
        memset(padded, 0, sizeof padded);
        source = memcpy(padded, source, (size_t)(weight->columns - column) * dtype_bytes(weight->type));
    }
    copy_chunk(chunk_address(place, weight->type, column), place.stride_bytes, source, place.unit_bytes,
               weight->type);
}

uploader *cpu_uploader_open(device *dev, stk_error *err)
{
    uploader *up = malloc(sizeof *up);
    void *buffer = malloc(UPLOAD_BYTES);
    if (!up || !buffer) {
        free(up);
        free(buffer);
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    *up = (uploader){dev, buffer};
    return up;
}

void *cpu_upload_buffer(uploader *up)
{
    return up->buffer;
}

void cpu_upload_rows(uploader *up, const matrix *weight, int first_row, int row_count)
{
    size_t bytes = dtype_bytes(weight->type);
    for (int row = 0; row < row_count; row++) {
        row_place place = place_row(up->dev, weight, first_row + row);
        const char *source = (const char *)up->buffer + (size_t)row * weight->columns * bytes;
        for (int column = 0; column < weight->columns; column += CHUNK_COLUMNS)
            write_chunk(weight, place, column, source + column * bytes);
    }
}

void cpu_upload_bytes(uploader *up, void *target, size_t bytes)
{
    cpu_copy(up->dev, target, up->buffer, bytes);
}

void cpu_upload_random(uploader *up, const matrix *weight, int first_row, int row_count, uint64_t seed,
                       float bound)
{
    for (int row = first_row; row < first_row + row_count; row++) {
        row_place place = place_row(up->dev, weight, row);
        for (int column = 0; column < weight->columns; column += CHUNK_COLUMNS) {
            float values[CHUNK_COLUMNS];
            float converted[CHUNK_COLUMNS];
            for (int i = 0; i < CHUNK_COLUMNS; i++)
                values[i] =
                    bound * (2 * hash_uniform(seed, (uint64_t)row * weight->columns + column + i) - 1);
            dtype_convert(converted, weight->type, values, DTYPE_F32, CHUNK_COLUMNS);
            write_chunk(weight, place, column, (const char *)converted);
        }
    }
}

bool cpu_uploader_close(uploader *up, stk_error *err)
{
    (void)err;
    free(up->buffer);
    free(up);
    return true;
}

/* output += scale * the table's row */
static void add_row(const device *dev, const matrix *table, int row, float scale, float *output)
{
    row_place place = place_row(dev, table, row);
    for (int column = 0; column < table->columns; column += CHUNK_COLUMNS) {
        float stored[CHUNK_COLUMNS];
        float values[CHUNK_COLUMNS];
        copy_chunk((char *)stored, place.unit_bytes, chunk_address(place, table->type, column),
                   place.stride_bytes, table->type);
        dtype_convert(values, DTYPE_F32, stored, table->type, CHUNK_COLUMNS);
        for (int i = 0; i < MIN(CHUNK_COLUMNS, table->columns - column); i++)
            output[column + i] += scale * values[i];
    }
}

typedef struct {
    const device *dev;
    const embed_args *args;
} embed_job;

static void embed_token(const void *context, int index, int thread)
{
    (void)thread;
    const embed_job *job = context;
    const embed_args *args = job->args;
    int32_t token = args->tokens[index];
    if (token < 0)
        token = args->last_tokens[PENDING_TOKEN(token)];
    float *output = args->output + (size_t)index * args->table->columns;
    memset(output, 0, (size_t)args->table->columns * sizeof *output);
    add_row(job->dev, args->table, token, args->scale, output);
    if (args->position_table)
        add_row(job->dev, args->position_table, args->positions[index], 1, output);
}

void cpu_embed(device *dev, const embed_args *args)
{
    thread_pool_run(dev->pool, embed_token, &(embed_job){dev, args}, args->token_count);
}
