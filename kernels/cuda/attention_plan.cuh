/* The size and the parts of a plan for attention. */
#pragma once

#include "kernels/cuda/attention.cuh"

/* A plan is the narrow items, the wide items, each token's slot, and the tokens of the narrow items. */
struct plan_layout {
    int narrow_count;
    int wide_count;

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

inline plan_layout lay_out_plan(const device *dev, const attention_shape *shape, int token_count,
                                int sequence_count)
{
    return {sequence_count + filling_items(dev, shape),
            token_count * group_size(shape) / wide_rows(shape) + sequence_count};
}

inline bool may_have_wide_items(const attention_batch &batch)
{
    return batch.token_count > batch.sequence_count || (batch.shares_prefixes && !batch.independent);
}
