/* Products on the matrix unit. A slab of a panel stays in the first cache while a block's rows stream past it
 * from the second, and the next slab is fetched meanwhile. A quantised slab is first expanded to bfloat16.
 * Many rows are bound by the second cache, and a few by memory. */
#ifndef STOKER_KERNELS_CPU_VECTOR_AMX_PRODUCT_H
#define STOKER_KERNELS_CPU_VECTOR_AMX_PRODUCT_H

#include "kernels/cpu/vector/amx.h"

enum {
    SLAB_CHUNKS = 18,
    BAND_SUM_ROWS = 4 * UNIT_BLOCK_ROWS /* of all its panels together */
};

static void amx_pack(const product *job, int row)
{
    const input_row input = open_input(job->args, row);
    char *chunk = (char *)tile_of(job, row) + row % AMX_REGISTER_ROWS * LINE_BYTES;
    for (int start = 0; start < input.width; start += CHUNK_COLUMNS, chunk += AMX_REGISTER_BYTES)
        store(chunk, (vector)round_chunk(load_input(&input, start), load_input(&input, start + LANES)));
}

/* Reads a quantised panel from its start. */
typedef struct {
    const char *next;
    int chunks_left; /* in the group */
    group_scales groups[2];
} code_reader;

INLINE void expand_quad(weight_codes codes, const code_reader *from, int quad, int half, char *chunk)
{
    const group_scales *group = &from->groups[half];
    vector columns[4];
    UNROLLED
    for (int i = 0; i < 4; i++) {
        if (codes == CODES_FP8) {
            columns[i] = load_small_fp8(from->next + (2 * (4 * quad + i) + half) * LANES) * group->scale;
            continue;
        }
        lane_mask code = (lane_mask)(load_quad(codes, from->next, quad, half) >> 8 * i & 0xFF);
        columns[i] =
            multiply_add(__builtin_convertvector(code, vector), group->scale, group->offset * group->scale);
    }
    char *pair = chunk + 2 * quad * PAIR_BYTES + half * LINE_BYTES;
    store(pair, (vector)pair_columns(round_chunk(columns[0], columns[1])));
    store(pair + PAIR_BYTES, (vector)pair_columns(round_chunk(columns[2], columns[3])));
}

INLINE void expand_slab_of(weight_codes codes, code_reader *reader, int group_chunks, int chunk_count,
                           char *slab)
{
    code_reader from = *reader;
    for (int chunk = 0; chunk < chunk_count; chunk++, from.chunks_left--) {
        if (from.chunks_left == 0) {
            from.chunks_left = group_chunks;
            UNROLLED
            for (int half = 0; half < 2; half++, from.next += sizeof(vector))
                from.groups[half] = codes == CODES_FP8
                                        ? (group_scales){.scale = load(from.next) * FP8_WIDENING}
                                        : load_scales(codes, from.next);
        }
        UNROLLED
        for (int i = 0; i < 2 * QUADS; i++)
            expand_quad(codes, &from, i / 2, i % 2, slab + chunk * PANEL_CHUNK_BYTES);
        from.next += PANEL_ROWS * CHUNK_COLUMNS / (codes == CODES_FP8 || codes == CODES_INT8 ? 1 : 2);
    }
    *reader = from;
}

/* Gives a panel's next chunks in bfloat16: where they lie, or in `room`. */
static const char *next_slab(const product *job, code_reader *reader, int chunk_count, char *room)
{
    switch (job->args->weight->quantized.codes) {
    case CODES_NONE:
        reader->next += chunk_count * PANEL_CHUNK_BYTES;
        return reader->next - chunk_count * PANEL_CHUNK_BYTES;
    case CODES_FP8:
        expand_slab_of(CODES_FP8, reader, job->group_chunks, chunk_count, room);
        break;
    case CODES_INT8:
        expand_slab_of(CODES_INT8, reader, job->group_chunks, chunk_count, room);
        break;
    case CODES_INT4:
        expand_slab_of(CODES_INT4, reader, job->group_chunks, chunk_count, room);
        break;
    case CODES_FP4:
        expand_slab_of(CODES_FP4, reader, job->group_chunks, chunk_count, room);
        break;
    }
    return room;
}

INLINE void prefetch_columns(const float *first, size_t stride, int row_count)
{
    for (int row = 0; row < row_count; row++)
        __builtin_prefetch(first + row * stride, 0, 2);
}

/* What finish_panel() will read. Outputs that it only writes are better left alone. */
INLINE void prefetch_ends(const product *job, int first_row, int row_count, int panel)
{
    const linear_args *args = job->args;
    const size_t width = (size_t)job->output_width;
    const size_t addend_width = (size_t)args->weight->rows;
    for (int half = 0; half < 2; half++) {
        size_t column =
            args->weight->gated ? half * width + panel * LANES : (2 * (size_t)panel + half) * LANES;
        if (args->accumulate && column < width)
            prefetch_columns((const float *)args->output.data + first_row * width + column, width, row_count);
        if (args->adapters.segment_count)
            prefetch_columns((const float *)args->adapters.scratch + first_row * addend_width + column,
                             addend_width, row_count);
    }
}

/* A block of rows, on its way through a task's panels. */
typedef struct {
    const product *job;
    int first_row;
    int row_count;
    amx_state unit;
    amx_product part;
} amx_block;

/* Adds the products with the slab in `part`, which starts at `chunk`. */
INLINE void multiply_slab(amx_block *block, int panel, int chunk, vector (*sums)[2])
{
    const product *job = block->job;
    amx_product *part = &block->part;
    const bool is_last = chunk + part->chunk_count == job->chunk_count;
    part->accumulate = chunk > 0;
    for (int row = 0; row < block->row_count; row += AMX_ROWS) {
        part->row_count = MIN(AMX_ROWS, block->row_count - row);
        part->rows = (const char *)tile_of(job, block->first_row + row) + chunk * AMX_REGISTER_BYTES;
        part->sums = (float *)sums[row];
        if (is_last)
            prefetch_ends(job, block->first_row + row, part->row_count, panel);
        amx_multiply(&block->unit, part);
        if (is_last)
            finish_panel(job, sums[row], block->first_row + row, part->row_count, panel);
    }
}

/* Takes a slab of each panel in turn, so that one fetch of the rows' matching columns serves them all. */
static void multiply_band(amx_block *block, int first_panel, int panel_count)
{
    const product *job = block->job;
    vector sums[BAND_SUM_ROWS][2];
    _Alignas(LINE_BYTES) char room[SLAB_CHUNKS * PANEL_CHUNK_BYTES];
    code_reader readers[BAND_PANELS];
    for (int i = 0; i < panel_count; i++)
        readers[i] = (code_reader){.next = panel_at(job, first_panel + i)};
    const int slab_chunks = CEIL_DIV(job->chunk_count, CEIL_DIV(job->chunk_count, SLAB_CHUNKS));
    const size_t slab_bytes = CEIL_DIV(job->panel_bytes * slab_chunks, (size_t)job->chunk_count);
    amx_product *part = &block->part;
    for (int chunk = 0; chunk < job->chunk_count; chunk += slab_chunks) {
        part->chunk_count = MIN(slab_chunks, job->chunk_count - chunk);
        size_t steps = (size_t)part->chunk_count * CEIL_DIV(block->row_count, AMX_ROWS);
        part->upcoming_step = CEIL_DIV(ROUND_UP(slab_bytes, FETCH_WINDOW_BYTES), steps);
        for (int i = 0; i < panel_count; i++) {
            part->panel = next_slab(job, &readers[i], part->chunk_count, room);
            /* The next band starts where this one's last panel ends. */
            int next = i + 1 < panel_count ? i + 1 : chunk + slab_chunks < job->chunk_count ? 0 : i;
            part->upcoming = (fetcher){.start = readers[next].next, .bytes = slab_bytes};
            part->upcoming_offset = 0;
            multiply_slab(block, first_panel + i, chunk, sums + i * block->row_count);
        }
    }
}

/* For rows that take each panel in one pass, as it lies. */
static void multiply_streamed(amx_block *block, int first_panel, int panel_count)
{
    vector sums[AMX_ROWS][2];
    amx_product *part = &block->part;
    part->chunk_count = block->job->chunk_count;
    part->upcoming = panel_fetcher(block->job, first_panel, panel_count);
    part->upcoming_offset = FETCH_WINDOW_BYTES;
    part->upcoming_step = PANEL_CHUNK_BYTES;
    for (int panel = first_panel; panel < first_panel + panel_count; panel++) {
        part->panel = panel_at(block->job, panel);
        multiply_slab(block, panel, 0, sums);
    }
}

static void amx_multiply_panels(const product *job, int first_row, int row_count, int first_panel,
                                int panel_count)
{
    amx_block block = {job, first_row, row_count,
                       .part = {.tile_bytes = job->tile_bytes, .sum_stride = PANEL_ROWS}};
    const int band_panels = MIN(BAND_SUM_ROWS / row_count, BAND_PANELS);
    if (row_count <= AMX_ROWS && !job->args->weight->quantized.codes)
        multiply_streamed(&block, first_panel, panel_count);
    else
        for (int done = 0; done < panel_count; done += band_panels)
            multiply_band(&block, first_panel + done, MIN(band_panels, panel_count - done));
    amx_release();
}

#endif
