/* Intel's matrix unit, AMX, as one small product: up to 32 rows of bfloat16 by a panel. Four of its eight
 * registers hold the sums, two a chunk of the rows and two a chunk of the panel. It adds in an order of its
 * own, which does not depend on the number of rows. */
#ifndef STOKER_KERNELS_CPU_VECTOR_AMX_H
#define STOKER_KERNELS_CPU_VECTOR_AMX_H

#include "kernels/cpu/vector/avx512.h"
#include "kernels/cpu/vector/fetch.h"

enum {
    AMX_REGISTER_ROWS = 16,
    AMX_ROWS = 2 * AMX_REGISTER_ROWS,
    AMX_REGISTER_BYTES = AMX_REGISTER_ROWS * LINE_BYTES,
    PANEL_ROWS = 2 * LANES,
    PAIR_BYTES = 2 * LINE_BYTES, /* two columns of a panel */
    PANEL_CHUNK_BYTES = CHUNK_COLUMNS / 2 * PAIR_BYTES
};

/* GCC's intrinsics for these do not say that they touch memory. */
#define AMX_MOVE(instruction, operands, memory, stride)                                                      \
    __asm__ volatile(#instruction " " operands : : "r"(memory), "r"((ptrdiff_t)(stride)) : "memory")
#define AMX_LOAD(target, source, stride) AMX_MOVE(tileloadd, "(%0,%1), %%tmm" #target, source, stride)
#define AMX_STREAM(target, source, stride) AMX_MOVE(tileloaddt1, "(%0,%1), %%tmm" #target, source, stride)
#define AMX_STORE(source, target, stride) AMX_MOVE(tilestored, "%%tmm" #source ", (%0,%1)", target, stride)
#define AMX_ZERO(target) __asm__ volatile("tilezero %tmm" #target)
#define AMX_ADD_PRODUCT(sums, left, right)                                                                   \
    __asm__ volatile("tdpbf16ps %tmm" #right ", %tmm" #left ", %tmm" #sums)

/* The calling thread's registers. Starts as zeros, and ends with amx_release(). */
typedef struct {
    int row_count;
} amx_state;

INLINE void amx_set_rows(amx_state *unit, int row_count)
{
    if (unit->row_count == row_count)
        return;
    unit->row_count = row_count;
    uint8_t upper = (uint8_t)MIN(row_count, AMX_REGISTER_ROWS);
    uint8_t lower = (uint8_t)MAX(row_count - upper, 1);
    const struct {
        _Alignas(LINE_BYTES) uint8_t palette[16];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {{1},
                {64, 64, 64, 64, 64, 64, 64, 64},
                {upper, upper, lower, lower, upper, lower, CHUNK_COLUMNS / 2, CHUNK_COLUMNS / 2}};
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
}

/* While they are in use, the system saves the registers' 8 KiB at each switch of threads. */
INLINE void amx_release(void)
{
    __asm__ volatile("tilerelease");
}

/* sums = rows x panel, or sums += rows x panel */
typedef struct {
    int row_count;
    int chunk_count;
    const char *rows;  /* tiles of AMX_REGISTER_ROWS, packed as kernel_set.h says */
    size_t tile_bytes; /* from the first tile to the second */
    const char *panel;
    float *sums;
    size_t sum_stride; /* in floats */
    bool accumulate;
    /* What later products will read. With each chunk the offset moves on by a step. */
    fetcher upcoming;
    size_t upcoming_offset;
    size_t upcoming_step;
} amx_product;

INLINE void amx_multiply_tiles(amx_product *job, bool two_tiles)
{
    const size_t stride = job->sum_stride * sizeof(float);
    float *upper = job->sums;
    float *lower = two_tiles ? upper + AMX_REGISTER_ROWS * job->sum_stride : NULL;
    if (job->accumulate) {
        AMX_LOAD(0, upper, stride);
        AMX_LOAD(1, upper + LANES, stride);
        if (two_tiles) {
            AMX_LOAD(2, lower, stride);
            AMX_LOAD(3, lower + LANES, stride);
        }
    } else {
        AMX_ZERO(0);
        AMX_ZERO(1);
        AMX_ZERO(2);
        AMX_ZERO(3);
    }
    amx_product at = *job; /* in registers, whatever the instructions are said to touch */
    for (; at.chunk_count > 0; at.chunk_count--) {
        at.upcoming_offset += at.upcoming_step;
        fetch_until(&at.upcoming, at.upcoming_offset);
        AMX_STREAM(4, at.rows, LINE_BYTES);
        AMX_LOAD(6, at.panel, PAIR_BYTES);
        AMX_ADD_PRODUCT(0, 4, 6);
        AMX_LOAD(7, at.panel + LINE_BYTES, PAIR_BYTES);
        AMX_ADD_PRODUCT(1, 4, 7);
        if (two_tiles) {
            AMX_STREAM(5, at.rows + at.tile_bytes, LINE_BYTES);
            AMX_ADD_PRODUCT(2, 5, 6);
            AMX_ADD_PRODUCT(3, 5, 7);
        }
        at.rows += AMX_REGISTER_BYTES;
        at.panel += PANEL_CHUNK_BYTES;
    }
    job->upcoming = at.upcoming;
    job->upcoming_offset = at.upcoming_offset;
    AMX_STORE(0, upper, stride);
    AMX_STORE(1, upper + LANES, stride);
    if (two_tiles) {
        AMX_STORE(2, lower, stride);
        AMX_STORE(3, lower + LANES, stride);
    }
}

static void amx_multiply(amx_state *unit, amx_product *job)
{
    amx_set_rows(unit, job->row_count);
    if (job->row_count > AMX_REGISTER_ROWS)
        amx_multiply_tiles(job, true);
    else
        amx_multiply_tiles(job, false);
}

/* A chunk of a row. */
INLINE __m512i round_chunk(vector first, vector second)
{
    return (__m512i)_mm512_cvtne2ps_pbh(second, first);
}

/* Takes 16 bfloat16 values of one column and then 16 of the next, and gives them as a panel holds them. */
INLINE __m512i pair_columns(__m512i columns)
{
    const lane_halves order = {0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                               8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
    return _mm512_permutexvar_epi16((__m512i)order, columns);
}

#endif
