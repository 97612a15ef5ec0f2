/* The running softmax of flash attention, over scores that lie in tensor-core results. A lane has two rows, 8
 * apart; of each 8 columns it has two, from 2 * (lane % 4). */
#pragma once

#include "kernels/cuda/attention.cuh"

struct running_softmax {
    float highest[2] = {-INFINITY, -INFINITY}; /* in base 2 */
    float total[2] = {};                       /* this lane's share */
    int last_key[2];                           /* that each row sees */
    int first_key[2];
    float scale[2];
    float cap_scale;

    /* `row` is the first of the lane's two in the item. Of the warps that share a row, one `takes_sink`. */
    __device__ running_softmax(const attention_params &params, const attention_item &item, int kv_head,
                               int row, bool takes_sink)
    {
        const attention_args &args = params.args;
        for (int half = 0; half < 2; half++) {
            int own_row = min(row + 8 * half, item.row_count - 1);
            int position = params.position(item, own_row);
            last_key[half] = min(params.last_visible(item, own_row), item.key_end - 1);
            first_key[half] = first_visible(args.shape, position);
            scale[half] = LOG2_E * (args.soft_cap != 0 ? args.soft_cap : args.scale);
            if (args.query_scales)
                scale[half] *=
                    args.query_scales[item.first_token + (item.first_row + own_row) / params.group];
            if (args.sinks && takes_sink) {
                highest[half] =
                    LOG2_E *
                    args.sinks[kv_head * params.group + (item.first_row + row + 8 * half) % params.group];
                total[half] = threadIdx.x % 4 == 0;
            }
        }
        cap_scale = args.soft_cap != 0 ? args.scale / args.soft_cap : 0;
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
                int at = key + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
                if (at > last_key[i % 4 / 2] || at < first_key[i % 4 / 2])
                    scores[i / 4][i % 4] = -INFINITY;
            }
        }
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float top = -INFINITY;
#pragma unroll
            for (int tile = 0; tile < TILES; tile++)
                top = fmaxf(top, fmaxf(scores[tile][2 * half], scores[tile][2 * half + 1]));
            top = fmaxf(highest[half], lanes_max<4>(top) * scale[half]);
            float shift = top == -INFINITY ? 0 : top;
            rescale[half] = fast_exp2(highest[half] - shift);
            highest[half] = top;
            float sum = 0;
#pragma unroll
            for (int i = 0; i < TILES * 2; i++) {
                float &score = scores[i / 2][2 * half + i % 2];
                score = fast_exp2(score * scale[half] - shift);
                sum += score;
            }
            total[half] = total[half] * rescale[half] + sum;
        }
    }

    /* What makes the row's sums a mean; 0 for a row that saw no key. */
    __device__ float normaliser(int half) const
    {
        float sum = lanes_sum<4>(total[half]);
        return sum == 0 ? 0 : 1 / sum;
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

/* Writes a lane's share of its two rows' results. */
template <class T, int TILES>
__device__ inline void write_rows(const attention_params &params, const attention_item &item, int kv_head,
                                  int row, const running_softmax &softmax, const float (&sums)[TILES][4])
{
#pragma unroll
    for (int half = 0; half < 2; half++) {
        float normaliser = softmax.normaliser(half);
        T *output = params.output<T>(item, kv_head, row + 8 * half) + threadIdx.x % 4 * 2;
        if (item.cascades && row + 8 * half < item.row_count && threadIdx.x % 4 == 0)
            params.prefix_weight(item, kv_head, row + 8 * half) = softmax.highest[half] - __log2f(normaliser);
#pragma unroll
        for (int i = 0; i < TILES; i++)
            if (row + 8 * half < item.row_count && i * 8 < params.args.shape.head_size)
                *reinterpret_cast<uint32_t *>(output + i * 8) =
                    pack<T>(sums[i][2 * half] * normaliser, sums[i][2 * half + 1] * normaliser);
    }
}
