/* Putting a weight's rows into panels as they are loaded, and reading them back for embeddings. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "kernels/codes.h"
#include "kernels/cpu/panels.h"

struct uploader {
    device *dev;
    void *buffer;
};

bool cpu_check_matrix(const matrix *weight, stk_error *err)
{
    if (weight->rows < 1 || weight->columns < 1)
        return FAIL(err, STK_INVALID, "a weight of %d x %d is empty", weight->rows, weight->columns);
    if (weight->gated && weight->rows % 2 != 0)
        return FAIL(err, STK_INVALID, "a gated weight has %d rows; it needs an even number", weight->rows);
    return true;
}

size_t cpu_matrix_bytes(const device *dev, const matrix *weight)
{
    return MAX(weight->expert_count, 1) * expert_bytes(dev, weight);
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

/* Pads the last chunk past the weight's last column. */
static void write_row(const row_place *place, int columns, size_t column_bytes, const char *source)
{
    int chunk = 0;
    for (; columns >= CHUNK_COLUMNS; columns -= CHUNK_COLUMNS, source += CHUNK_COLUMNS * column_bytes)
        write_chunk(place, chunk++, source);
    if (columns > 0)
        write_chunk(place, chunk, memcpy(&(chunk_row){0}, source, columns * column_bytes));
}

void cpu_upload_rows(uploader *up, const matrix *weight, int first_row, int row_count)
{
    weight_codes codes = weight->quantized.codes;
    size_t columns = (size_t)weight->columns;
    size_t groups = (size_t)matrix_group_count(weight);
    for (int row = 0; row < row_count; row++) {
        row_place place = place_row(up->dev, weight, first_row + row);
        if (codes == CODES_NONE) {
            size_t bytes = dtype_bytes(weight->type);
            write_row(&place, weight->columns, bytes, (const char *)up->buffer + row * columns * bytes);
            continue;
        }
        coded_rows rows = matrix_coded_rows(weight, up->buffer, row_count);
        write_row(&place, weight->columns, 1, (const char *)rows.codes + row * columns);
        for (size_t group = 0, at = row * groups; group < groups; group++, at++)
            write_scale(&place, codes, (int)group, rows.scales[at], rows.zeros[at]);
    }
}

void cpu_upload_bytes(uploader *up, void *target, size_t bytes)
{
    cpu_copy(up->dev, target, up->buffer, bytes);
}

static void random_chunk(const matrix *weight, uint64_t seed, float bound, chunk_row *chunk)
{
    weight_codes codes = weight->quantized.codes;
    if (codes != CODES_NONE && codes != CODES_FP8) {
        for (size_t i = 0; i < CHUNK_COLUMNS; i += sizeof(uint64_t)) {
            uint64_t bits = hash_mix(seed, i) & (codes == CODES_INT8 ? UINT64_MAX : 0x0F0F0F0F0F0F0F0F);
            memcpy(chunk->bytes + i, &bits, sizeof bits);
        }
        return;
    }
    float values[CHUNK_COLUMNS];
    for (int i = 0; i < CHUNK_COLUMNS; i++)
        values[i] = bound * (2 * hash_uniform(seed, i) - 1);
    dtype_convert(chunk->bytes, codes ? DTYPE_FP8 : weight->type, values, DTYPE_F32, CHUNK_COLUMNS);
}

void cpu_upload_random(uploader *up, const matrix *weight, int first_row, int row_count, uint64_t seed,
                       float bound)
{
    static const float largest[] = {[CODES_FP8] = 448, [CODES_INT8] = 128, [CODES_INT4] = 8, [CODES_FP4] = 6};
    weight_codes codes = weight->quantized.codes;
    float scale = codes ? bound / largest[codes] : 1;
    if (codes == CODES_FP4)
        scale = exp2f(roundf(log2f(scale)));
    int zero = codes == CODES_INT8 || codes == CODES_INT4 ? (int)largest[codes] : 0;
    int chunk_count = CEIL_DIV(weight->columns, CHUNK_COLUMNS);
    for (int row = first_row; row < first_row + row_count; row++) {
        row_place place = place_row(up->dev, weight, row);
        for (int index = 0; index < chunk_count; index++) {
            chunk_row chunk;
            random_chunk(weight, hash_mix(seed, (uint64_t)row * chunk_count + index), bound / scale, &chunk);
            write_chunk(&place, index, &chunk);
        }
        for (int group = 0; codes && group < matrix_group_count(weight); group++)
            write_scale(&place, codes, group, scale, zero);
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
        chunk_row stored;
        float values[CHUNK_COLUMNS];
        int chunk = column / CHUNK_COLUMNS;
        read_chunk(&place, chunk, &stored);
        if (table->quantized.codes == CODES_NONE) {
            dtype_convert(values, DTYPE_F32, &stored, table->type, CHUNK_COLUMNS);
        } else {
            float group_scale;
            int zero;
            read_scale(&place, table->quantized.codes, chunk / place.group_chunks, &group_scale, &zero);
            codes_expand(table->quantized.codes, (const uint8_t *)stored.bytes, CHUNK_COLUMNS, group_scale,
                         zero, values);
        }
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
    int width = args->table->columns;
    float *output = args->output + (size_t)index * width;
    if (!args->accumulate)
        memset(output, 0, (size_t)width * sizeof *output);
    int row = token - args->ids_before;
    int feature = row - args->table->rows - args->ids_after;
    float scale = args->row_scales ? args->scale * args->row_scales[index] : args->scale;
    if (row >= 0 && row < args->table->rows)
        add_row(job->dev, args->table, row, scale, output);
    else if (feature >= 0 && args->features)
        job->dev->kernels->blend(output, 1, args->features + (size_t)feature * width, 1, width);
    if (args->position_table)
        add_row(job->dev, args->position_table, args->positions[index], 1, output);
}

void cpu_embed(device *dev, const embed_args *args)
{
    thread_pool_run(dev->pool, embed_token, &(embed_job){dev, args}, args->token_count);
}
