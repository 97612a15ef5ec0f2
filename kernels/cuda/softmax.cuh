/* The running softmax of flash attention, over scores that lie in tensor-core results. */
#pragma once

#include "kernels/cuda/attention.cuh"

/* What makes a row's sums a mean; 0 for a row that saw no key. */
__device__ inline float normaliser_of(float total)
{
    return total == 0 ? 0 : 1 / total;
}

/* A lane's two rows. */
struct softmax_rows {
    float highest[2] = {-INFINITY, -INFINITY}; /* in base 2 */
    float total[2] = {};                       /* this lane's share */
    int last_key[2];                           /* that each row sees */
    int first_key[2];
    float scale[2];
    float cap_scale;

    /* They are `row` of the item and the one `step` after it. Of the warps that share them, one `takes_sink`,
     * and of its lanes that do, one `leads`. */
    __device__ softmax_rows(const attention_params &params, const attention_item &item, int kv_head, int row,
                            int step, bool takes_sink, bool leads)
    {
        const attention_args &args = params.args;
        for (int half = 0; half < 2; half++) {
            int own_row = min(row + step * half, item.row_count - 1);
            int position = params.position(item, own_row);
            last_key[half] = min(params.last_visible(item, own_row), item.key_end - 1);
            first_key[half] = first_visible(args.shape, position);
            scale[half] = LOG2_E * (args.soft_cap != 0 ? args.soft_cap : args.scale);
            if (args.query_scales)
                scale[half] *= args.query_scales[item.first_token + params.token_of(item, own_row)];
            if (args.sinks && takes_sink) {
                highest[half] = LOG2_E * args.sinks[params.head_of(item, kv_head, own_row)];
                total[half] = leads;
            }
        }
        cap_scale = args.soft_cap != 0 ? args.scale / args.soft_cap : 0;
    }

    __device__ bool sees(int half, int key) const
    {
        return key <= last_key[half] && key >= first_key[half];
    }

    /* What is taken from a scaled score. */
    __device__ float shift(int half) const
    {
        return highest[half] == -INFINITY ? 0 : highest[half];
    }

    /* Gives the factor for what has been summed so far. */
    __device__ float raise_highest(int half, float top)
    {
        float earlier = highest[half];
        highest[half] = fmaxf(earlier, top);
        return fast_exp2(earlier - shift(half));
    }

    __device__ float log_weight(int half, float normaliser) const
    {
        return normaliser == 0 ? -INFINITY : highest[half] - __log2f(normaliser);
    }
};

/* A lane's rows are 8 apart; of each 8 columns it has two, from 2 * (lane % 4). */
struct running_softmax : softmax_rows {
    __device__ running_softmax(const attention_params &params, const attention_item &item, int kv_head,
                               int row, bool takes_sink)
        : softmax_rows(params, item, kv_head, row, 8, takes_sink, threadIdx.x % 4 == 0)
    {
    }

    /* Turns the scores of the keys from `key` on into weights. `rescale` is for what has been summed so far.
     */
    template <int TILES>
    __device__ void update(float (&scores)[TILES][4], int key, float (&rescale)[2])
    {
        if (cap_scale != 0) {
#pragma unroll
            for (int i = 0; i < TILES * 4; i++)
                scores[i / 4][i % 4] = fast_tanh(scores[i / 4][i % 4] * cap_scale);
        }
        if (key + TILES * 8 - 1 > last_key[0] || key < first_key[1]) {
#pragma unroll
            for (int i = 0; i < TILES * 4; i++) {
                if (!sees(i % 4 / 2, key + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2))
                    scores[i / 4][i % 4] = -INFINITY;
            }
        }
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float top = -INFINITY;
#pragma unroll
            for (int tile = 0; tile < TILES; tile++)
                top = fmaxf(top, fmaxf(scores[tile][2 * half], scores[tile][2 * half + 1]));
            rescale[half] = raise_highest(half, lanes_max<4>(top) * scale[half]);
            float sum = 0;
#pragma unroll
            for (int i = 0; i < TILES * 2; i++) {
                float &score = scores[i / 2][2 * half + i % 2];
                score = fast_exp2(score * scale[half] - shift(half));
                sum += score;
            }
            total[half] = total[half] * rescale[half] + sum;
        }
    }

    __device__ float normaliser(int half) const
    {
        return normaliser_of(lanes_sum<4>(total[half]));
    }
};

template <int TILES>
__device__ inline void rescale_rows(float (&sums)[TILES][4], const float (&rescale)[2])
{
#pragma unroll
    for (int i = 0; i < TILES * 4; i++)
        sums[i / 4][i % 4] *= rescale[i % 4 / 2];
}

/* The weights of 16 keys as the first operand of a product. */
template <class T>
__device__ inline uint4 weights_operand(const float (&left)[4], const float (&right)[4])
{
    return {pack<T>(left[0], left[1]), pack<T>(left[2], left[3]), pack<T>(right[0], right[1]),
            pack<T>(right[2], right[3])};
}

/* Among four neighbouring lanes: word i of lane j becomes word j of lane i. */
__device__ inline uint4 transpose_words(uint4 words)
{
    auto swap = [](int distance, uint32_t &low, uint32_t &high) {
        bool is_high = threadIdx.x & distance;
        uint32_t received = __shfl_xor_sync(ALL_LANES, is_high ? low : high, distance);
        low = is_high ? received : low;
        high = is_high ? high : received;
    };
    swap(1, words.x, words.y);
    swap(1, words.z, words.w);
    swap(2, words.x, words.z);
    swap(2, words.y, words.w);
    return words;
}

/* A lane's share of its two rows' results, on their way out. */
template <class T, int TILES>
struct row_results {
    T *outputs[2] = {}; /* null for a row that does not exist */
    float normalisers[2] = {};
    uint4 pairs[2][TILES / 4] = {};

    /* `row` is the first of the two in the item. */
    __device__ void aim(const attention_params &params, const attention_item &item, int kv_head, int row,
                        const running_softmax &softmax)
    {
#pragma unroll
        for (int half = 0; half < 2; half++, row += 8) {
            normalisers[half] = softmax.normaliser(half);
            outputs[half] = row < item.row_count ? params.output<T>(item, kv_head, row) : nullptr;
            if (item.cascades && row < item.row_count && threadIdx.x % 4 == 0)
                params.prefix_weight(item, kv_head, row) = softmax.log_weight(half, normalisers[half]);
        }
    }

    __device__ void take(const float (&sums)[TILES][4])
    {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            auto pair = [&](int tile) {
                return pack<T>(sums[tile][2 * half] * normalisers[half],
                               sums[tile][2 * half + 1] * normalisers[half]);
            };
#pragma unroll
            for (int i = 0; i < TILES; i += 4)
                pairs[half][i / 4] = {pair(i), pair(i + 1), pair(i + 2), pair(i + 3)};
        }
    }

    __device__ void write(int head_size) const
    {
#pragma unroll
        for (int i = 0; i < TILES / 2; i++) {
            uint4 chunk = transpose_words(pairs[i % 2][i / 2]);
            int column = (i / 2 * 4 + threadIdx.x % 4) * 8;
            if (outputs[i % 2] && column < head_size)
                *reinterpret_cast<uint4 *>(outputs[i % 2] + column) = chunk;
        }
    }
};
