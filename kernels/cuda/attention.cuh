/* What the attention kernels share: the plan, the cache's layout, and their launchers.
 *
 * The query heads that share a key head are packed with the tokens: row r of a sequence is head r % group of
 * token r / group. A sequence of at most NARROW_ROWS such rows is bound by reading its keys, and goes to the
 * narrow kernel, split along its keys if the card would be idle otherwise. The others go to the wide kernel,
 * unless the whole batch is a few short runs.
 * On a deterministic device all do, and it takes their keys in runs that start at fixed positions.
 *
 * Where many decoding sequences begin with the same blocks, they cascade: the wide kernel takes their rows
 * together over that prefix, reading it once, and the narrow kernel goes on from what it leaves in the
 * output. */
#pragma once

#include "kernels/cuda/device.cuh"

constexpr int NARROW_ROWS = 16;
constexpr int WIDE_ROWS = 128;
constexpr int MAX_CASCADED_TOKENS = 4096; /* the first of a batch */
constexpr int LATENT_WIDE_ROWS = 48;
constexpr int MAX_LATENT_SIZE = 512;
constexpr int MAX_LATENT_HEAD_SIZE = 576;
constexpr int KEY_TILE = 16; /* never crosses a cache block */

/* One block's work, for each key head. */
struct alignas(16) attention_item {
    int32_t row_count; /* 0 in an item that is not used */
    int32_t first_row;
    int32_t first_token;    /* the sequence's, in the batch */
    int32_t first_position; /* of that token */
    int32_t key_start;      /* a multiple of KEY_TILE */
    int32_t key_end;
    int32_t first_cached; /* earlier keys are not read; past key_start only if deterministic */
    int32_t band;         /* of sequences whose keys fit the second-level cache together */
    int32_t table_start;
    int32_t
        cascades; /* a wide item is a shared prefix, and a narrow one goes on from such an item's result */
    int32_t passes_through; /* its keys would only push other data out of the second-level cache */
    int32_t split_count;
    int32_t split_index;
    int32_t first_partial; /* where the splits of its rows leave their results */

    __device__ reuse cache_policy() const
    {
        return passes_through ? reuse::once : reuse::normal;
    }
};

inline __host__ __device__ int value_size(const attention_shape &shape)
{
    return shape.latent_size ? shape.latent_size : shape.head_size;
}

inline __host__ __device__ int first_visible(const attention_shape &shape, int position)
{
    if (shape.window == 0 || position < shape.window)
        return 0;
    return shape.chunked ? position - position % shape.window : position + 1 - shape.window;
}

struct attention_params {
    attention_args args;
    int group;                 /* query heads for each key head */
    uint32_t group_reciprocal; /* 2^31 / group, rounded up */
    int block_shift;
    const attention_item *items;
    int item_count;
    const int32_t *slots; /* each token's block * block_size + offset, or NO_INDEX */
    /* Where the wide kernel turns its own queries, only these tokens' are prepared. NO_INDEX pads them. */
    bool wide_turns_queries;
    const int32_t *narrow_tokens;
    uint32_t *arrivals; /* for each partial and key head; back at zero after each launch */
    float *partials;
    float *prefix_weights; /* in base 2, for each head of the tokens that cascade */
    int stage_count;

    /* A layer's part of a block is [key head][keys, values][token][element]. */
    template <class T>
    __device__ T *key_row(int block, int kv_head, int position) const
    {
        const attention_shape &shape = args.shape;
        return reinterpret_cast<T *>(static_cast<char *>(args.cache) + block * args.block_stride_bytes) +
               ((2 * kv_head << block_shift) + (position & (shape.block_size - 1))) * shape.head_size;
    }
    __device__ int keys_to_values() const
    {
        return args.shape.head_size << block_shift;
    }
    __device__ int block_of(const attention_item &item, int position) const
    {
        return args.batch.blocks[item.table_start + (position >> block_shift)];
    }
    /* Heads count on from the queries to the keys and the values. */
    template <class T>
    __device__ T *qkv_head(int token, int head) const
    {
        const attention_shape &shape = args.shape;
        return static_cast<T *>(args.qkv.data) +
               (static_cast<size_t>(token) * (shape.head_count + 2 * shape.kv_head_count) + head) *
                   shape.head_size;
    }
    /* These take a row of the item. Its token counts from the sequence's first. */
    __device__ int token_of(const attention_item &item, int row) const
    {
        return __umulhi(2 * (item.first_row + row), group_reciprocal);
    }
    __device__ int head_of(const attention_item &item, int kv_head, int row) const
    {
        return (kv_head - token_of(item, row)) * group + item.first_row + row;
    }
    template <class T>
    __device__ const T *query(const attention_item &item, int kv_head, int row) const
    {
        return qkv_head<T>(item.first_token + token_of(item, row), head_of(item, kv_head, row));
    }
    __device__ size_t output_head(const attention_item &item, int kv_head, int row) const
    {
        return static_cast<size_t>(item.first_token + token_of(item, row)) * args.shape.head_count +
               head_of(item, kv_head, row);
    }
    template <class T>
    __device__ T *output(const attention_item &item, int kv_head, int row) const
    {
        return static_cast<T *>(args.output.data) + output_head(item, kv_head, row) * value_size(args.shape);
    }
    __device__ float &prefix_weight(const attention_item &item, int kv_head, int row) const
    {
        return prefix_weights[output_head(item, kv_head, row)];
    }
    __device__ int position(const attention_item &item, int row) const
    {
        return item.first_position + token_of(item, row);
    }
    __device__ int last_visible(const attention_item &item, int row) const
    {
        const int32_t *given = args.batch.last_visible;
        return given ? given[item.first_token + token_of(item, row)] : position(item, row);
    }
};

/* A partial result is NARROW_ROWS of: the head's output, then its log weight, padded to 16 bytes. */
inline __host__ __device__ int partial_row_floats(const attention_shape &shape)
{
    return value_size(shape) + 4;
}

/* Calls `body` with the types of the activations and of the cache. */
template <class Body>
void with_attention_types(const attention_args &args, Body body)
{
    with_element_type(args.qkv.type, [&](auto element) {
        if (args.shape.cache_type == DTYPE_FP8)
            body(element, fp8{});
        else
            body(element, element);
    });
}

/* The same, and with the compiled head size that holds the shape's. */
template <class Body>
void with_head_types(const attention_args &args, Body body)
{
    with_attention_types(args, [&](auto element, auto cached) {
        if (args.shape.head_size <= 64)
            body(element, cached, std::integral_constant<int, 64>{});
        else if (args.shape.head_size <= 128)
            body(element, cached, std::integral_constant<int, 128>{});
        else
            body(element, cached, std::integral_constant<int, 256>{});
    });
}

/* With the narrow items. */
attention_params describe_attention(const device *dev, const attention_args &args);
/* Whether the plan may have wide items, which `params` then gets. */
bool switch_to_wide_items(const device *dev, attention_params &params);
inline bool has_narrow_items(const device *dev, const attention_params &params)
{
    return params.group <= NARROW_ROWS && !dev->deterministic;
}

/* Norms and rotates the keys on their way to the cache with the values, and the queries in place: with
 * wide_turns_queries, only those that the wide kernel leaves. */
void launch_attention_prepare(device *dev, const attention_params &params);
/* With `prepares`, for an independent batch, it does the work of the launch above as well. */
void launch_narrow_attention(device *dev, attention_params params, bool prepares);
void launch_wide_attention(device *dev, const attention_params &params);
/* Whether the launch below can norm and rotate the queries as it reads them. */
bool hopper_turns_queries(const device *dev, const attention_args &args);
/* Does the same faster, or gives false if it has no kernel for the card and the shape. */
bool launch_hopper_attention(device *dev, const attention_params &params);
/* For queries that are in the latent space, once their keys are cached. */
void launch_latent_attention(device *dev, const attention_args &args);
