/* Choosing a row's experts, with one warp. */
#pragma once

#include "kernels/cuda/epilogue.cuh"

struct alignas(8) expert_choice {
    int expert;
    float weight;
};

/* A choice passes between kernels that run at once as one word, whose expert is NO_INDEX until it is there.
 */
__device__ inline void publish_choice(expert_choice *place, expert_choice choice)
{
    uint64_t word;
    memcpy(&word, &choice, sizeof word);
    *reinterpret_cast<volatile uint64_t *>(place) = word;
}

__device__ inline expert_choice await_choice(const expert_choice *place)
{
    expert_choice choice = {NO_INDEX};
    while (choice.expert == NO_INDEX) {
        uint64_t word = *reinterpret_cast<const volatile uint64_t *>(place);
        memcpy(&choice, &word, sizeof word);
    }
    return choice;
}

/* Expert 32i + lane is in place i. A key orders as the score for choosing does, and 0 is out of the running,
 * so even NaNs give distinct, valid experts. */
template <int PLACES>
struct expert_ranking {
    int lane = kept_in_register(threadIdx.x % WARP);
    uint32_t keys[PLACES];
    const float *row;
    bool ranks_scores; /* and not the logits */
    float highest = -INFINITY;
    float share = 1; /* of a softmax; left out where it would cancel */

    static __device__ uint32_t key_of(float value)
    {
        uint32_t bits = __float_as_uint(value + 0.0f);
        return max(bits ^ (static_cast<int32_t>(bits) >> 31 | 0x80000000), 1u);
    }

    static __device__ float value_of(uint32_t key)
    {
        return __uint_as_float(key >> 31 ? key & 0x7FFFFFFF : ~key);
    }

    __device__ int expert_at(int place) const
    {
        return place * WARP + lane;
    }

    __device__ float softmax_of(float logit) const
    {
        return fast_exp2((logit - highest) * LOG2_E) * share;
    }

    /* One warp alone runs this between two kernels, so the loops over places have no branches. */
    __device__ expert_ranking(const routing_rule &rule, const float *given, int count)
        : row(given), ranks_scores(rule.choice_bias || rule.group_count > 0)
    {
        float logits[PLACES];
#pragma unroll
        for (int i = 0; i < PLACES; i++)
            logits[i] = __ldcg(row + expert_at(i));
#pragma unroll
        for (int i = 0; i < PLACES; i++) {
            logits[i] = expert_at(i) < count ? logits[i] : -INFINITY;
            keys[i] = key_of(logits[i]);
            highest = fmaxf(highest, logits[i]);
        }
        highest = value_of(__reduce_max_sync(ALL_LANES, key_of(highest)));
        if (!rule.sigmoid && (ranks_scores || !rule.renormalize)) {
            float total = 0;
#pragma unroll
            for (int i = 0; i < PLACES; i++)
                total += softmax_of(logits[i]);
            share = __fdividef(1, lanes_sum(total));
        }
        if (ranks_scores) {
            float biases[PLACES] = {};
#pragma unroll
            for (int i = 0; rule.choice_bias && i < PLACES; i++)
                biases[i] = rule.choice_bias[min(expert_at(i), count - 1)];
#pragma unroll
            for (int i = 0; i < PLACES; i++)
                keys[i] = key_of((rule.sigmoid ? sigmoid(logits[i]) : softmax_of(logits[i])) + biases[i]);
        }
#pragma unroll
        for (int i = 0; i < PLACES; i++)
            keys[i] = expert_at(i) < count ? keys[i] : 0;
    }

    /* The best expert from `first` up to `end`, other than `except`, and its key. */
    __device__ int best(int first, int end, int except, uint32_t &top) const
    {
        uint32_t key = 0;
        int own = MAX_EXPERTS;
#pragma unroll
        for (int i = 0; i < PLACES; i++) {
            if (keys[i] > key && expert_at(i) >= first && expert_at(i) < end && expert_at(i) != except) {
                key = keys[i];
                own = expert_at(i);
            }
        }
        top = __reduce_max_sync(ALL_LANES, key);
        return __reduce_min_sync(ALL_LANES, key == top ? own : MAX_EXPERTS);
    }

    __device__ void keep_best_groups(const routing_rule &rule, int count)
    {
        int size = count / rule.group_count;
        uint32_t own_merit = 0; /* of group `lane` */
        for (int group = 0; group < rule.group_count; group++) {
            float merit = 0;
            for (int term = 0, taken = NO_INDEX; term < rule.group_terms; term++) {
                uint32_t key;
                taken = best(group * size, (group + 1) * size, taken, key);
                merit += value_of(key);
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

    /* A lane's best few, in order. */
    struct short_list {
        static constexpr int LENGTH = PLACES <= 4 ? PLACES : 3;
        uint32_t keys[LENGTH] = {};
        int places[LENGTH] = {};

        __device__ void offer(uint32_t key, int place)
        {
#pragma unroll
            for (int i = LENGTH - 1; i >= 0; i--) {
                bool passes = i > 0 && key > keys[i - 1];
                places[i] = passes ? places[i - 1] : key > keys[i] ? place : places[i];
                keys[i] = passes ? keys[i - 1] : max(key, keys[i]);
            }
        }

        __device__ void drop_first(bool wanted)
        {
#pragma unroll
            for (int i = 0; i + 1 < LENGTH; i++) {
                keys[i] = wanted ? keys[i + 1] : keys[i];
                places[i] = wanted ? places[i + 1] : places[i];
            }
        }
    };

    /* Gives lane i the expert of rank i, and its key. The lists are made again whenever one has run out. */
    __device__ int rank_experts(int wanted, uint32_t &own_key) const
    {
        int own = 0;
        uint32_t taken = 0;
        for (int rank = 0; rank < wanted;) {
            short_list list;
#pragma unroll
            for (int i = 0; i < PLACES; i++)
                list.offer(taken >> i & 1 ? 0 : keys[i], i);
            for (int left = short_list::LENGTH, claim = 0; rank < wanted && !(claim & 1); rank++) {
                int own_claim = 2 * expert_at(list.places[0]) + (left == 1);
                uint32_t top = __reduce_max_sync(ALL_LANES, list.keys[0]);
                claim = __reduce_min_sync(ALL_LANES, list.keys[0] == top ? own_claim : INT32_MAX);
                own = lane == rank ? claim >> 1 : own;
                own_key = lane == rank ? top : own_key;
                bool wins = claim == own_claim;
                taken |= wins << list.places[0];
                left -= wins;
                list.drop_first(wins);
            }
        }
        return own;
    }

    __device__ expert_choice choose(const routing_rule &rule, int count)
    {
        if (rule.group_count > 0)
            keep_best_groups(rule, count);
        uint32_t key = 0;
        expert_choice own = {rank_experts(rule.chosen_count, key)};
        float logit = ranks_scores ? __ldcg(row + own.expert) : value_of(key);
        own.weight = rule.sigmoid ? sigmoid(logit) : softmax_of(logit);
        float total = lanes_sum<MAX_CHOSEN_EXPERTS>(threadIdx.x % WARP < rule.chosen_count ? own.weight : 0);
        own.weight *= rule.renormalize ? __fdividef(rule.scale, total + 1e-20f) : rule.scale;
        return own;
    }
};

/* Writes rule.chosen_count choices. It may read as far as MAX_EXPERTS logits. */
__device__ inline void route_row(const routing_rule &rule, const float *logits, int count,
                                 expert_choice *choices)
{
    expert_choice own = count <= 4 * WARP
                            ? expert_ranking<4>(rule, logits, count).choose(rule, count)
                            : expert_ranking<MAX_EXPERTS / WARP>(rule, logits, count).choose(rule, count);
    if (threadIdx.x % WARP < rule.chosen_count)
        choices[threadIdx.x % WARP] = own;
}
