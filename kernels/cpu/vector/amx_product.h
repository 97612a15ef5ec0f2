/* Products on the matrix unit. A slab of a panel stays in the first cache while a block's rows stream past it
 * from the second, and the next slab is fetched meanwhile. A quantised slab is first expanded to bfloat16.
 * Many rows are bound by the second cache, and a few by memory. */
#ifndef STOKER_KERNELS_CPU_VECTOR_AMX_PRODUCT_H
#define STOKER_KERNELS_CPU_VECTOR_AMX_PRODUCT_H

#include "kernels/cpu/vector/amx.h"

enum {
    SLAB_CHUNKS = 18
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

INLINE void prefetch_outputs(const product *job, int first_row, int row_count, int panel)
{
    int width = job->args->weight->gated ? LANES : PANEL_ROWS;
    const float *output =
        (const float *)job->args->output.data + (size_t)first_row * job->output_width + panel * width;
    for (int row = 0; row < row_count; row++, output += job->output_width) {
        __builtin_prefetch(output, 0, 2);
        __builtin_prefetch(output + width - 1, 0, 2);
    }
}

static void amx_multiply_panels(const product *job, int first_row, int row_count, int first_panel,
                                int panel_count)
{
    vector sums[UNIT_BLOCK_ROWS][2];
    _Alignas(LINE_BYTES) char room[SLAB_CHUNKS * PANEL_CHUNK_BYTES];
    const int slab_chunks = CEIL_DIV(job->chunk_count, CEIL_DIV(job->chunk_count, SLAB_CHUNKS));
    const int steps = job->chunk_count * CEIL_DIV(row_count, AMX_ROWS);
    amx_state unit = {0};
    /* A slab is needed all at once, unless one pass takes it as it lies. */
    const bool at_once = row_count > AMX_ROWS || job->args->weight->quantized.codes;
    amx_product part = {.tile_bytes = job->tile_bytes,
                        .sum_stride = PANEL_ROWS,
                        .upcoming = panel_fetcher(job, first_panel, panel_count),
                        .upcoming_offset = at_once ? job->panel_bytes * slab_chunks / job->chunk_count : 0,
                        .upcoming_step = CEIL_DIV(job->panel_bytes, (size_t)steps)};
    fetch_ahead(&part.upcoming, part.upcoming_offset);
    for (int panel = first_panel; panel < first_panel + panel_count; panel++) {
        code_reader reader = {.next = (const char *)job->args->weight->data + panel * job->panel_bytes};
        for (int chunk = 0; chunk < job->chunk_count; chunk += slab_chunks) {
            part.chunk_count = MIN(slab_chunks, job->chunk_count - chunk);
            part.panel = next_slab(job, &reader, part.chunk_count, room);
            part.accumulate = chunk > 0;
            for (int row = 0; row < row_count; row += AMX_ROWS) {
                part.row_count = MIN(AMX_ROWS, row_count - row);
                part.rows = (const char *)tile_of(job, first_row + row) + chunk * AMX_REGISTER_BYTES;
                part.sums = (float *)sums[row];
                bool is_last = chunk + part.chunk_count == job->chunk_count;
                if (is_last && job->args->accumulate)
                    prefetch_outputs(job, first_row + row, part.row_count, panel);
                amx_multiply(&unit, &part);
                if (is_last)
                    finish_panel(job, sums[row], first_row + row, part.row_count, panel);
            }
        }
    }
    amx_release();
}

#endif
