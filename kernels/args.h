/* The arguments of the compute ops in kernels/ops.h, and what each op means. Pointers are to device memory
 * unless a comment says host. */
#ifndef STOKER_KERNELS_ARGS_H
#define STOKER_KERNELS_ARGS_H

#include <stdbool.h>
#include <stdint.h>

#include "kernels/matrix.h"

/* Dense rows, one for each token. The type is float32 or the back end's activation type. */
typedef struct {
    void *data;
    dtype type;
} activations;

typedef enum {
    NORM_NONE,
    NORM_RMS,
    NORM_LAYER,
} norm_kind;

typedef struct {
    norm_kind kind;
    float epsilon;
    const float *weight;
    const float *bias; /* or NULL */
} norm_weights;

typedef enum {
    ACTIVATION_NONE,
    ACTIVATION_SILU,
    ACTIVATION_GELU,
    ACTIVATION_GELU_TANH,
    ACTIVATION_GELU_QUICK, /* x * sigmoid(QUICK_GELU_SLOPE * x) */
    ACTIVATION_RELU,
    ACTIVATION_TANH,
    ACTIVATION_SIGMOID,
    /* Only with a gate. The gate g is capped at CLAMPED_LIMIT and becomes g * sigmoid(CLAMPED_SLOPE * g).
     * What it multiplies is clamped to the same limit on both sides, and then raised by 1. */
    ACTIVATION_CLAMPED,
} activation_kind;

#define QUICK_GELU_SLOPE 1.702f
#define CLAMPED_LIMIT 7.0f
#define CLAMPED_SLOPE 1.702f

/* A token that has been sampled and has not reached the host yet stands in a batch as this. */
#define PENDING_TOKEN(slot) (-1 - (slot))

/* output[i] = scale * table[tokens[i]] + position_table[positions[i]]. Ids past the table's name the rows of
 * `features`, which are not scaled. An id that has no row in either gives zeros. */
typedef struct {
    int token_count;
    const int32_t *tokens;      /* an id, or PENDING_TOKEN(slot) for last_tokens[slot] */
    const int32_t *last_tokens; /* written by sample */
    const matrix *table;
    float scale;
    const float *row_scales; /* one more factor for each token's row of the table, or NULL */
    const int32_t *positions;
    const matrix *position_table; /* or NULL */
    const float *features;        /* as wide as the table; or NULL */
    bool accumulate;              /* add to the output */
    float *output;
    int ids_before; /* this and the next: rows of the whole table that other ranks have */
    int ids_after;
} embed_args;

/* Copies rows that do not overlap, or without a source clears them. */
typedef struct {
    int row_count;
    size_t row_bytes;
    const void *source;
    size_t source_stride_bytes;
    void *target;
    size_t target_stride_bytes;
} move_args;

typedef enum {
    EXCHANGE_SUM,         /* each member's target becomes the sum of all members' */
    EXCHANGE_GATHER,      /* each target gets all the sources, one after another */
    EXCHANGE_SCATTER_SUM, /* the sources are summed, and each target gets its own run of that */
    EXCHANGE_PASS_ON,     /* the source goes to the next member */
    EXCHANGE_TAKE_OVER,   /* the target comes from the one before */
} exchange_kind;

/* Floats that move among the ranks of a team, each of which makes the same exchanges in the same order. */
typedef struct {
    exchange_kind kind;
    const float *source;
    float *target;
    size_t count;         /* unless it gathers or scatters */
    const size_t *counts; /* if it does: each member's, on the host; some may be 0 */
    int skipped_count;    /* if it passes on or takes over: the members in between, which take no part */
} exchange_args;

/* Row i of the output is the mean of counts[i] rows of the input, from starts[i] on. The two do not overlap.
 */
typedef struct {
    int row_count;
    int width;
    const float *input;
    const int32_t *starts;
    const int32_t *counts; /* each at least 1; or NULL for 1 each */
    float *output;
} pool_args;

/* output = norm(input), or output += norm(input). The two may be the same rows. */
typedef struct {
    int row_count;
    int width;
    const float *input;
    norm_weights norm;
    bool accumulate;
    float *output;
} norm_args;

enum {
    SEGMENT_ROWS = 16,
    ADAPTER_RANK_UNIT = 16
};

/* One adapter's change to a weight, which is the transpose of expand times shrink. Both are plain row-major
 * elements of the weight's type, aligned to 16 bytes and sent by upload_bytes(). On a GPU the weight's rows
 * are a multiple of 8. */
typedef struct {
    const void *shrink; /* [rank][the input's columns] */
    const void *expand; /* [rank][the weight's rows] */
    int64_t rank;       /* a multiple of ADAPTER_RANK_UNIT; 0 leaves this weight alone */
} adapter_weights;

/* Rows that take one adapter. */
typedef struct {
    int32_t adapter;   /* or NO_INDEX for none */
    int32_t row_count; /* 0 in a segment that is not used */
    int32_t rows[SEGMENT_ROWS];
} adapter_segment;

typedef struct {
    int segment_count; /* 0 without adapters; otherwise each row is in one segment */
    const adapter_segment *segments;
    const adapter_weights *weights; /* by adapter */
    int most_rank;                  /* at least ADAPTER_RANK_UNIT */
    void *scratch;                  /* adapter_scratch_bytes() */
} linear_adapters;

/* In order: pick rows, norm, multiply, add the adapters' products and the bias, activate (and gate), scale,
 * cap, clip, multiply by the factors, store or add. */
typedef struct {
    int row_count;
    activations input;         /* float32, or without a norm also the activation type */
    const int32_t *input_rows; /* which rows to take, or NULL for the first row_count; needs float32 */
    norm_weights norm;
    const matrix *weight;
    const float *bias; /* one for each row of the weight, or NULL */
    activation_kind activation;
    float scale;
    const float *row_scales; /* one more factor for each row, or NULL */
    float clip;              /* the most in magnitude, unless 0 */
    float soft_cap;          /* cap * tanh(x / cap), unless 0 */
    /* One for each element of the output, or NULL. They need an activation, and a width that is a multiple of
     * 8. They and the output have the activation type, and do not overlap. */
    const void *factors;
    bool accumulate;    /* add to the output, which is then float32 */
    activations output; /* as wide as the weight has rows, or half that if it is gated */
    void *scratch;      /* linear_scratch_bytes() */
    linear_adapters adapters;
} linear_args;

enum {
    MAX_EXPERTS = 512,
    MAX_CHOSEN_EXPERTS = 16,
    MAX_EXPERT_GROUPS = 32
};

/* How a row's router logits choose and weigh its experts. The lower index wins a tie. */
typedef struct {
    bool sigmoid;             /* scores are each logit's sigmoid; otherwise the softmax of all */
    const float *choice_bias; /* added to the scores for choosing, not for weighing; or NULL */
    int group_count;          /* equal runs of experts, or 0 */
    int chosen_groups;        /* experts are chosen from this many of them */
    int group_terms;          /* a group's merit is the sum of its best 1 or 2 experts' */
    int chosen_count;
    bool renormalize; /* the chosen scores are divided by their sum */
    float scale;
} routing_rule;

/* A variant of the grouped products, in the terms of a tuned table. All zeros is the back end's own choice.
 */
typedef struct {
    int block_m; /* rows of the input */
    int block_n; /* rows of the weight */
    int block_k;
    int group_m; /* blocks of the input that take a block of the weight in turn */
    int warp_count;
    int stage_count;
} expert_tiling;

/* An expert that every row takes, with the others' activation and no biases. Its weight is `scale`, times
 * sigmoid(weigher(x)) if there is a weigher. */
typedef struct {
    const matrix *up; /* NULL for none */
    const matrix *down;
    const matrix *weigher; /* one row, not quantised; or NULL */
    float scale;
} shared_expert;

/* With x = norm(input): output += the sum over a row's chosen experts e of weight(e) * down[e](up[e](x)),
 * where up is gated and each product adds its bias. A shared expert adds one more such term. The output may
 * be the input. */
typedef struct {
    int row_count;
    const float *input;
    norm_weights norm;
    const matrix *router;     /* one row for each expert; not quantised */
    const float *router_bias; /* or NULL */
    routing_rule routing;
    bool weighs_input; /* weight(e) multiplies x on its way into up[e], and not the result; only without
                          biases */
    /* `up` and `down` may hold only some of the router's experts, from this one on. The others add nothing.
     */
    int first_expert;
    const matrix *up;
    const float *up_bias; /* one for each row of each expert, or NULL */
    activation_kind activation;
    const matrix *down; /* quantised as `up` is */
    const float *down_bias;
    shared_expert shared; /* only where takes_shared_expert() */
    float *output;
    uint32_t *loads; /* each expert's count goes up by the rows that chose it; or NULL */
    expert_tiling tiling;
    void *scratch; /* experts_scratch_bytes() */
} experts_args;

/* Row i of the output is scale * cos(positions[i] * frequencies[j]) for each pair j, then the sines. The
 * angle is one float32 product. */
typedef struct {
    int token_count;
    int pair_count;
    const int32_t *positions; /* token_count of them for each axis */
    const int32_t *pair_axes; /* whose positions each pair takes; or NULL for the first axis */
    const float *frequencies;
    float scale;
    float *output;
} rope_table_args;

/* What the layers of one cache group have in common. */
typedef struct {
    int head_count;
    int kv_head_count;
    int head_size;
    int window;       /* a query sees this many positions, its own included; 0 is all */
    int block_size;   /* tokens, a power of two */
    dtype cache_type; /* the weights' type, or DTYPE_FP8 */
    bool chunked;     /* a query sees back only to the last multiple of the window */
    /* For latent_attention, or else 0. There is then one key head, no window and no FP8, and a key's first
     * latent_size elements are also its value. */
    int latent_size;
} attention_shape;

enum {
    MAX_INDEPENDENT_RUN = 9
};

/* One step's sequences, for one cache group. Sequence s owns rows query_starts[s] to query_starts[s + 1]
 * of the batch, which are the last positions of its context. Position p is in the cache block
 * blocks[table_starts[s] + p / block_size]. Entries for blocks that lie wholly before the first query's
 * window are not valid, and nor is any cache row past the context: neither may be read.
 * A sequence with a context of 0 is padding. It has one row, touches no block and yields zeros. */
typedef struct {
    int token_count;
    int sequence_count;
    const int32_t *query_starts;
    const int32_t *context_lengths;
    const int32_t *table_starts;
    const int32_t *blocks;
    /* For each row, the last position that it sees: at least its own, within the context, and never less than
     * that of the sequence's row before. NULL is each row's own. A window still reaches back from the row's
     * own. */
    const int32_t *last_visible;
    /* A promise that each sequence has at most MAX_INDEPENDENT_RUN rows, and that none reads what another
     * writes. */
    bool independent;
    bool shares_prefixes; /* a hint that many neighbouring sequences of one row begin with the same blocks */
} attention_batch;

/* Norms each query and key head, rotates them, writes keys and values to the cache, and attends.
 * The rotation pairs element j of a head with element j + rope_pair_count. All of the batch's keys and
 * values are written before any are read. */
typedef struct {
    attention_shape shape;
    attention_batch batch;
    const void *plan; /* a copy on the device of what attention_plan() wrote for this shape and batch */
    activations qkv;  /* a row is the query heads, the key heads, the value heads; may be overwritten */
    norm_weights query_norm;
    norm_weights key_norm;
    const float *rope_table; /* from rope_table(), or NULL */
    int rope_pair_count;
    float scale;
    const float *query_scales; /* one more positive factor of each row's scores, or NULL; an input of the
                                  step, and not with a soft cap */
    float soft_cap;
    const float *sinks; /* for each query head, a score that joins the softmax and has no value; or NULL */
    /* This layer's part of block 0: 2 * kv_head_count * block_size * head_size elements, laid out as the
     * back end likes. */
    void *cache;
    size_t block_stride_bytes;
    activations output;
    void *scratch; /* attention_scratch_bytes(), zero at first use and used for nothing else */
} attention_args;

/* Multi-head latent attention. With R = head_size - latent_size, a row of `latents` becomes its cached key:
 * the first latent_size elements normed, the last R rotated. A query head is key_up->columns plain elements
 * and then R rotated ones. Head h scores a key by (key_up[h] * plain, rotated) . key, and gives value_up[h] *
 * the weighted mean of the keys' first latent_size elements. The rotation pairs element j of the R with
 * element j + R / 2. The batch is causal. */
typedef struct {
    attention_shape shape;
    attention_batch batch;
    const void *plan;
    activations queries;
    activations latents;
    norm_weights latent_norm; /* NORM_RMS */
    const float *rope_table;  /* of R / 2 pairs */
    float scale;
    const matrix *key_up;   /* plain, with an expert of latent_size rows for each head */
    const matrix *value_up; /* the same, of latent_size columns */
    void *cache;            /* this layer's part of block 0: block_size * head_size elements */
    size_t block_stride_bytes;
    activations output;
    void *scratch; /* as for attention */
    void *work;    /* latent_work_bytes(), of any contents */
} latent_args;

enum {
    MAX_DELTA_HEAD_SIZE = 128,
    MAX_CONVOLUTION_WIDTH = 4
};

/* Sizes are multiples of 8, up to MAX_DELTA_HEAD_SIZE, and on a GPU the value heads are even in number. Value
 * head v takes key head v / (value_head_count / key_head_count). */
typedef struct {
    int key_head_count;
    int value_head_count;
    int key_size;
    int value_size;
    int convolution_width; /* at least 2 */
} delta_shape;

/* The elements of a row that pass through the convolution: the queries, the keys and the values. */
static inline int delta_channels(const delta_shape *shape)
{
    return 2 * shape->key_head_count * shape->key_size + shape->value_head_count * shape->value_size;
}

/* One layer's part of a sequence's state, in float32 and laid out as the back end likes. */
static inline size_t delta_state_bytes(const delta_shape *shape)
{
    return sizeof(float) * (shape->value_head_count * shape->key_size * shape->value_size +
                            (shape->convolution_width - 1) * delta_channels(shape));
}

/* A gated delta network. A row of the input is the channels, then z for each element of the value heads, then
 * b and then a for each value head. Each channel is convolved with those of the rows before it and goes
 * through SiLU. Queries and keys are divided by sqrt(their sum of squares + 1e-6), and queries also by
 * sqrt(key_size). Then for each value head, with its state S of key_size x value_size: S *=
 * exp(-exp(decay_logs) * softplus(a + step_biases));  S += k (sigmoid(b) * (v - S'k))';  output = norm(S'q) *
 * silu(z) A sequence may save over the state that it starts from, and no sequence may save to one that
 * another starts from. */
typedef struct {
    delta_shape shape;
    int token_count;
    int sequence_count;
    const int32_t *query_starts;   /* as in attention_batch */
    const int32_t *initial_states; /* for each sequence, or NO_INDEX for zeros */
    const int32_t *saved_states;   /* for each row: where the state after it goes, or NO_INDEX */
    activations input;
    const float *convolution; /* [channel][convolution_width], the row's own weight last */
    const float *decay_logs;  /* for each value head */
    const float *step_biases;
    norm_weights norm; /* NORM_RMS, over a value head */
    void *states;      /* this layer's part of state 0 */
    size_t state_stride_bytes;
    activations output;
    void *scratch; /* delta_scratch_bytes() */
} delta_args;

enum {
    MAX_LOGPROBS = 20,
    NO_INDEX = -1
};

/* A token whose logit one row changes. A row lists a token at most once. */
typedef struct {
    int32_t token;
    int32_t output_count; /* times generated */
    bool in_prompt;
    float bias;    /* -INFINITY forbids the token */
    float scratch; /* the back end's to use */
} logit_edit;

/* How to choose a token from one row of logits. In order: mask, bias, repetition penalty (tokens in the
 * prompt or generated), frequency and presence penalties (tokens generated), temperature, min-p, top-k,
 * top-p. Tokens that tie with the last one kept are kept too. */
typedef struct {
    int32_t slot;          /* the choice is stored in last_tokens[slot], unless NO_INDEX */
    bool has_pending;      /* last_tokens[slot] is one more generated token, which the edits do not count */
    int32_t given_token;   /* score this token and choose none (prompt logprobs), or NO_INDEX */
    int32_t logprob_count; /* alternatives to report, up to MAX_LOGPROBS; NO_INDEX for no logprobs */
    int32_t mask_index;    /* or NO_INDEX */
    int32_t edit_start;
    int32_t edit_count;
    float repetition_penalty; /* 1 is off */
    float frequency_penalty;
    float presence_penalty;
    float temperature; /* 0 is greedy, and the lowest id wins a tie */
    float min_p;       /* 0 is off */
    int32_t top_k;     /* 0 is off */
    float top_p;       /* 1 is off */
    uint64_t seed;     /* the draw depends on this and on the logits alone */
} sample_row;

/* Log-probabilities are the model's own, from before any mask, edit or temperature. */
typedef struct {
    int32_t token; /* NO_INDEX if a logit is NaN or +inf or no token is allowed; the slot then gets 0 */
    float logprob;
    int32_t rank;                     /* 1 + the number of likelier tokens; set with logprob */
    int32_t top_tokens[MAX_LOGPROBS]; /* likeliest first; NO_INDEX past the vocabulary's end */
    float top_logprobs[MAX_LOGPROBS];
} sample_result;

/* Rows, edits, masks and results are host memory from host_allocate(), in use until the next fence. */
typedef struct {
    int row_count;
    int vocabulary_size; /* only ids below this are chosen */
    int logit_count;     /* a row's width, padding included; log-probabilities are normalised over it */
    float *logits;       /* may be overwritten */
    const sample_row *rows;
    logit_edit *edits;
    const uint32_t *masks; /* each CEIL_DIV(vocabulary_size, 32) words; a set bit allows a token */
    int32_t *last_tokens;
    sample_result *results;
} sample_args;

#endif
