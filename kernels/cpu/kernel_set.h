/* The inner loops, compiled once for each instruction set, and the layouts that they work on.
 *
 * A weight is a run of panels. A panel holds two vectors' worth of rows, interleaved so that one load gives
 * the same column of `lanes` rows (for bfloat16, the same two columns, which share a 32-bit lane). In a gated
 * weight the first vector is gate rows and the second the rows that they multiply. Columns are padded with
 * zeros to a whole chunk.
 *
 * A quantised panel is a run of groups, each two vectors of scales and then its chunks. A lane holds four
 * columns of 8-bit integer codes, or eight of 4-bit codes, the first four in the low halves of its bytes.
 * Such codes keep their zero in the ZERO_BITS of their scale. FP8 codes lie one column after another.
 *
 * The input of a product is packed in tiles of rows. A tile holds the first chunk of each of its rows, then
 * the second, and so on: as floats, or for any codes but FP8, as a rounded_chunk. For a matrix unit it is
 * always in bfloat16. */
#ifndef STOKER_KERNELS_CPU_KERNEL_SET_H
#define STOKER_KERNELS_CPU_KERNEL_SET_H

#include "base/array.h"
#include "kernels/args.h"

enum {
    CHUNK_COLUMNS = 32,
    ZERO_BITS = 0xFF,
    WIDE_PANELS = 4,         /* a product of very few rows takes panels this many at a time */
    STAGE_POSITIONS = 64,    /* attention converts and multiplies this many keys at a time */
    SEGMENT_POSITIONS = 256, /* and keeps a softmax of its own for each run of this many */
    MAX_HEAD_SIZE = 1024,
    UNIT_BLOCK_ROWS = 512, /* the most that a matrix unit multiplies in one call */
    BAND_PANELS = 16,      /* and the most that share one reading of those rows */
    HEAD_ALIGNMENT = 32    /* attention pads a head's floats to a multiple of this */
};

typedef struct {
    float scale;
    float group_sum; /* in a group's last chunk, of all its rounded values */
    /* Signed bytes. Once widened, they are 16 bits each: the even columns, then the odd. */
    uint32_t words[];
} rounded_chunk;

static inline size_t rounded_chunk_bytes(bool widened)
{
    return sizeof(rounded_chunk) + (widened ? 2 : 1) * CHUNK_COLUMNS;
}

typedef struct {
    const linear_args *args;
    int chunk_count;
    int group_chunks;
    int tile_rows;
    int output_width;
    size_t panel_bytes;
    size_t tile_bytes;
    bool scales_sums; /* row_scales apply before the activation */
} product;

/* One token for one value head of a gated delta network. */
typedef struct {
    int key_size;
    int value_size;
    const float *query;
    const float *key;
    const float *value;
    float decay;
    float strength;
} delta_token;

/* Softmax in progress for some query rows. */
typedef struct {
    float *maxima;
    float *sums;
    float *values; /* padded rows, not yet divided by the sums */
} softmax_state;

/* Some consecutive tokens' queries for one key head, against positions of one sequence. */
typedef struct {
    const attention_args *args;
    const int32_t *blocks;
    int kv_head;
    int group_size; /* consecutive rows that belong to one token */
    int row_count;
    int query_position;          /* of the first row */
    const int32_t *last_visible; /* for each token, or NULL */
    const float *query_scales;   /* the same */
    int padded_size;
    const float *queries; /* padded rows */
    float *keys;          /* room for padded rows: STAGE_POSITIONS, or SEGMENT_POSITIONS in bfloat16 */
    float *values;        /* the same */
    float *scores;        /* room for row_count x STAGE_POSITIONS */
} attention_tile;

/* One way to multiply. */
typedef struct {
    int tile_rows;
    /* Norms one row of the input into its place in the scratch. */
    void (*pack)(const product *job, int row);
    /* `first_row` starts a tile. */
    void (*multiply)(const product *job, int first_row, int row_count, int first_panel, int panel_count);
} product_kernel;

/* Fills a cleared state from the positions from `start` up to `end`, which lie in one segment. */
typedef void attention_kernel(const attention_tile *tile, int start, int end, const softmax_state *state);

/* What a matrix unit does in place of the vector kernels. */
typedef struct {
    product_kernel product;   /* with a weight that is in bfloat16, or quantised */
    attention_kernel *attend; /* over a bfloat16 cache whose blocks have `lanes` positions or more */
} matrix_unit;

typedef struct {
    const char *name;
    int lanes;
    bool widens_bytes; /* for CODES_INT8, whose products it cannot otherwise sum */
    product_kernel floats;
    product_kernel integers; /* with tiles of rounded chunks */
    attention_kernel *attend;
    const matrix_unit *unit; /* or NULL */

    /* The input and the output may be the same row. */
    void (*normalize)(const norm_weights *norm, const float *input, int width, bool accumulate,
                      float *output);
    /* Turns element j of a head with element j + pair_count. `angles` is a row of a rope table. */
    void (*rotate)(float *head, const float *angles, int pair_count);
    /* target = target * target_weight + source * source_weight */
    void (*blend)(float *target, float target_weight, const float *source, float source_weight, int count);
    /* Multiplies a segment's inputs, which are float rows of `columns`, by both halves of an adapter. `inner`
     * has room for SEGMENT_ROWS rows of its rank. The segment's rows of `addends` are written. */
    void (*adapt)(const matrix *weight, const adapter_weights *adapter, const adapter_segment *segment,
                  const float *inputs, float *inner, float *addends);
    /* Updates a state of [key][value], and gives what the query reads from it. */
    void (*advance_delta)(const delta_token *token, float *state, float *output);
    /* target = silu(source) * factors, or without factors, silu(source) */
    void (*gate)(const float *source, const float *factors, int count, float *target);
    /* NaN if any value is. */
    float (*maximum)(const float *values, int count);
    /* Sets weights to exp((value - maximum) * scale), or to 0 for a value under `lowest`. Returns their sum.
     */
    double (*exponentiate)(const float *values, int count, float maximum, float scale, float lowest,
                           float *weights);
    /* Reads `bytes`, a multiple of 4,096, as fast as it can. The result means nothing. */
    uint32_t (*stream)(const char *memory, size_t bytes);
} kernel_set;

extern const kernel_set portable_kernels;
extern const kernel_set avx2_kernels;
extern const kernel_set avx512_kernels;
extern const kernel_set avx512bf16_kernels;
extern const kernel_set amx_kernels;

static inline int value_size(const attention_shape *shape)
{
    return shape->latent_size ? shape->latent_size : shape->head_size;
}

static inline int first_visible(const attention_shape *shape, int position)
{
    if (shape->window == 0 || position < 0)
        return 0;
    return shape->chunked ? position - position % shape->window : MAX(position + 1 - shape->window, 0);
}

/* A key head's part of a cache block: its keys as [element][position], then its values as
 * [position][element]. A latent cache has only the first. */
static inline char *cache_head(const attention_args *args, int32_t block, int kv_head)
{
    const attention_shape *shape = &args->shape;
    size_t head_bytes = 2 * (size_t)shape->block_size * shape->head_size * dtype_bytes(shape->cache_type);
    return (char *)args->cache + block * args->block_stride_bytes + kv_head * head_bytes;
}

#endif
