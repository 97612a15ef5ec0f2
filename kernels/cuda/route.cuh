/* Choosing a row's experts, with one warp. */
#pragma once

#include "kernels/cuda/epilogue.cuh"

struct expert_choice {
    int expert;
    float weight;
};

/* Expert 32i + lane is in place i. A key orders as the score for choosing does, and 0 is out of the running,
 * so even NaNs give distinct, valid experts. */
template <int PLACES>
struct expert_ranking {
    uint32_t keys[PLACES];
    float scores[PLACES];

    static __device__ uint32_t key_of(float value)
    {
        uint32_t bits = __float_as_uint(value + 0.0f);
        return max(bits >> 31 ? ~bits : bits | 0x80000000, 1u);
    }

    static __device__ int expert_at(int place)
    {
        return place * WARP + threadIdx.x % WARP;
    }

    __device__ expert_ranking(const routing_rule &rule, const float *logits, int count)
    {
        float highest = -INFINITY;
#pragma unroll
        for (int i = 0; i < PLACES; i++) {
            scores[i] = expert_at(i) < count ? __ldcg(logits + expert_at(i)) : -INFINITY;
            keys[i] = key_of(scores[i]);
            highest = fmaxf(highest, scores[i]);
        }
        highest = lanes_max(highest);
        float total = 0;
#pragma unroll
        for (int i = 0; i < PLACES; i++) {
            scores[i] = rule.sigmoid ? sigmoid(scores[i]) : fast_exp2((scores[i] - highest) * LOG2_E);
            total += scores[i];
        }
        float share = rule.sigmoid ? 1 : __fdividef(1, lanes_sum(total));
#pragma unroll
        for (int i = 0; i < PLACES; i++) {
            scores[i] *= share;
            if (expert_at(i) >= count)
                keys[i] = 0;
            else if (rule.choice_bias || rule.group_count > 0)
                keys[i] = key_of(scores[i] + (rule.choice_bias ? rule.choice_bias[expert_at(i)] : 0));
        }
    }

    /* The best expert from `first` up to `end`, other than `except`, with its score and its key. */
    __device__ expert_choice best(int first, int end, int except, uint32_t &top) const
    {
        uint32_t key = 0;
        expert_choice own = {MAX_EXPERTS, 0};
#pragma unroll
        for (int i = 0; i < PLACES; i++) {
            if (keys[i] > key && expert_at(i) >= first && expert_at(i) < end && expert_at(i) != except) {
                key = keys[i];
                own = {expert_at(i), scores[i]};
            }
        }
        top = __reduce_max_sync(ALL_LANES, key);
        int expert = __reduce_min_sync(ALL_LANES, key == top ? own.expert : MAX_EXPERTS);
        return {expert, __shfl_sync(ALL_LANES, own.weight, expert % WARP)};
    }

    __device__ void keep_best_groups(const routing_rule &rule, int count)
    {
        int lane = threadIdx.x % WARP;
        int size = count / rule.group_count;
        uint32_t own_merit = 0; /* of group `lane` */
        for (int group = 0; group < rule.group_count; group++) {
            float merit = 0;
            for (int term = 0, taken = NO_INDEX; term < rule.group_terms; term++) {
                uint32_t key;
                taken = best(group * size, (group + 1) * size, taken, key).expert;
                merit += __uint_as_float(key >> 31 ? key & 0x7FFFFFFF : ~key);
            }
            own_merit = lane == group ? key_of(merit) : own_merit;
        }
        int better = 0;
        for (int group = 0; group < rule.group_count; group++) {
            uint32_t merit = __shfl_sync(ALL_LANES, own_merit, group);
            better += merit > own_merit || (merit == own_merit && group < lane);
        }
        uint32_t kept = __ballot_sync(ALL_LANES, better < rule.chosen_groups);
#pragma unroll
        for (int i = 0; i < PLACES; i++)
            keys[i] = kept >> min(expert_at(i) / size, WARP - 1) & 1 ? keys[i] : 0;
    }

    __device__ expert_choice choose(const routing_rule &rule, int count)
    {
        if (rule.group_count > 0)
            keep_best_groups(rule, count);
        expert_choice own = {};
        float total = 0;
        for (int round = 0; round < rule.chosen_count; round++) {
            uint32_t key;
            expert_choice next = best(0, MAX_EXPERTS, NO_INDEX, key);
#pragma unroll
            for (int i = 0; i < PLACES; i++)
                keys[i] = expert_at(i) == next.expert ? 0 : keys[i];
            total += next.weight;
            own = threadIdx.x % WARP == round ? next : own;
        }
        own.weight *= rule.renormalize ? __fdividef(rule.scale, total + 1e-20f) : rule.scale;
        return own;
    }
};

/* Writes rule.chosen_count choices. */
__device__ inline void route_row(const routing_rule &rule, const float *logits, int count,
                                 expert_choice *choices)
{
    expert_choice own = count <= 4 * WARP
                            ? expert_ranking<4>(rule, logits, count).choose(rule, count)
                            : expert_ranking<MAX_EXPERTS / WARP>(rule, logits, count).choose(rule, count);
    if (threadIdx.x % WARP < rule.chosen_count)
        choices[threadIdx.x % WARP] = own;
}
