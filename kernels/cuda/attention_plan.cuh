/* The size and the parts of a plan for attention. */
#pragma once

#include "kernels/cuda/attention.cuh"

/* A plan is the narrow items, the wide items, each token's slot, and the tokens of the narrow items. */
struct plan_layout {
    int narrow_count;
    int wide_count;
    bool all_narrow; /* a sequence may then have several narrow items */

    int item_count() const
    {
        return narrow_count + wide_count;
    }
};

inline int group_size(const attention_shape *shape)
{
    return shape->head_count / shape->kv_head_count;
}

inline int wide_rows(const attention_shape *shape)
{
    return shape->latent_size ? LATENT_WIDE_ROWS : WIDE_ROWS;
}

/* The narrow items that fill the card. Splitting adds at most so many. */
inline int filling_items(const device *dev, const attention_shape *shape)
{
    return std::max(2 * dev->properties.multiProcessorCount / shape->kv_head_count, 1);
}

/* A few short runs of tokens, such as drafts, are all narrow: their wide items would leave the card idle. */
inline plan_layout lay_out_plan(const device *dev, const attention_shape *shape, int token_count,
                                int sequence_count)
{
    int filling = filling_items(dev, shape);
    int rows = token_count * group_size(shape);
    int narrow_count = rows / NARROW_ROWS + sequence_count;
    if (token_count > sequence_count && token_count <= MAX_INDEPENDENT_RUN * sequence_count &&
        group_size(shape) <= NARROW_ROWS && !dev->deterministic && narrow_count <= filling)
        return {narrow_count + filling, 0, true};
    return {sequence_count + filling, rows / wide_rows(shape) + sequence_count, false};
}

inline bool may_have_wide_items(const plan_layout &layout, const attention_batch &batch)
{
    return !layout.all_narrow &&
           (batch.token_count > batch.sequence_count || (batch.shares_prefixes && !batch.independent));
}
