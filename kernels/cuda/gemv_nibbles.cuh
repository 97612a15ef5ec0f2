/* Two units of 4-bit codes times one input row, in the fewest instructions, since those bound it.
 *
 * Masked codes go to the tensor cores as subnormal numbers, and their zeros and scales apply to the sums. The
 * eight pieces of the input are the eight columns of one operand. A piece of the weight is multiplied by all
 * of them, and only the lanes that get its own column keep the result. */
#pragma once

#include "kernels/cuda/tiles.cuh"

template <class T>
struct nibble_product {
    static constexpr int PIECES = 8;
    static constexpr bool IS_BF16 = std::is_same_v<T, bf16>;
    /* A bfloat16 input can be raised, which keeps the sums normal. By raising half of it less, the upper
     * code of a byte can stay where it is. */
    static constexpr float RAISE = 0x1p64f;
    static constexpr float RESTORE = IS_BF16 ? 0x1p69f : 0x1p24f;

    static __device__ uint32_t pair(uint32_t codes, int i)
    {
        return IS_BF16 ? codes >> i / 2 * 8 & 0x000F000F << i % 2 * 4 : codes >> 4 * i & 0x000F000F;
    }

    static __device__ uint32_t raised(uint32_t values, float factor)
    {
        return IS_BF16 ? multiply_pairs<T>(values, pack<T>(factor, factor)) : values;
    }

    /* The zero in a scale's lowest byte moves it by under 2e-6. */
    static __device__ float scaled(float sum, float input_sum, uint32_t scale_word)
    {
        float zero = __uint_as_float(__byte_perm(scale_word, 0x4B000000, 0x7440)) - 0x1p23f;
        return (sum * RESTORE - zero * input_sum) * __uint_as_float(scale_word);
    }

    /* Gives a lane's share of its two rows' sums. Four neighbouring lanes have all the shares. `input` is as
     * for the matrices of the first piece. */
    static __device__ float2 multiply(uint32_t units, int unit_bytes, unsigned unit_groups, uint32_t input)
    {
        int own_run = threadIdx.x % 4;
        uint4 values = load_matrices<false>(input + threadIdx.x % PIECES * PIECE_COLUMNS * sizeof(T));
        uint4 runs[PIECES / 2];
#pragma unroll
        for (int i = 0; i < PIECES / 2; i++)
            runs[i] = load_chunk(units + i / 2 * unit_bytes + i % 2 * RUN_BYTES +
                                 threadIdx.x % WARP * sizeof(uint4));
        uint32_t one = pack<T>(1, 1);
        float input_sums[4] = {};
        mma<T>(input_sums, {one, one, one, one}, values.x, values.y);
        mma<T>(input_sums, {one, one, one, one}, values.z, values.w);
        values = {raised(values.x, RAISE), raised(values.y, RAISE / 16), raised(values.z, RAISE),
                  raised(values.w, RAISE / 16)};
        float2 kept[2] = {};
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
            uint32_t upper = i % 2 ? runs[i / 2].z : runs[i / 2].x;
            uint32_t lower = i % 2 ? runs[i / 2].w : runs[i / 2].y;
            float sums[4] = {};
            mma<T>(sums, {pair(upper, 0), pair(lower, 0), pair(upper, 1), pair(lower, 1)}, values.x,
                   values.y);
            mma<T>(sums, {pair(upper, 2), pair(lower, 2), pair(upper, 3), pair(lower, 3)}, values.z,
                   values.w);
            float wanted = own_run == i / 2;
            kept[i % 2] = {fmaf(sums[i % 2], wanted, kept[i % 2].x),
                           fmaf(sums[2 + i % 2], wanted, kept[i % 2].y)};
        }
        const char *own_unit =
            static_cast<const char *>(__cvta_shared_to_generic(units + own_run / 2 * unit_bytes));
        auto finish = [&](int side, float2 sums, float input_sum) {
            uint2 words = read_scale_words(own_unit, CODES_INT4, (own_run % 2 * 2 + side) * unit_groups / 4);
            return float2{scaled(sums.x, input_sum, words.x), scaled(sums.y, input_sum, words.y)};
        };
        if (unit_groups == 1)
            return finish(0, {kept[0].x + kept[1].x, kept[0].y + kept[1].y}, input_sums[0] + input_sums[1]);
        float2 first = finish(0, kept[0], input_sums[0]);
        float2 second = finish(1, kept[1], input_sums[1]);
        return {first.x + second.x, first.y + second.y};
    }
};
