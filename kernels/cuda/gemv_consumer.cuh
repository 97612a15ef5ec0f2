/* The warps of the matrix-vector kernel that norm its input and multiply. */
#pragma once

#include "kernels/cuda/gemv_block.cuh"
#include "kernels/cuda/gemv_nibbles.cuh"

template <weight_codes OWN_CODES, bool IS_TILED = true, bool HAS_ONE_GROUP = true, int WARP_UNITS = 1>
struct weight_format {
    static constexpr weight_codes CODES = OWN_CODES;
    static constexpr bool TILED = IS_TILED;
    static constexpr bool ONE_GROUP = HAS_ONE_GROUP; /* in a unit */
    static constexpr int UNITS = WARP_UNITS; /* that a warp takes of a stage; 2 only for one input row */
};

template <class T, work WORK>
struct gemv_consumer : gemv_block {
    __device__ const float *float_row(int index) const
    {
        size_t row = params.input_rows ? params.input_rows[index] : index;
        return static_cast<const float *>(params.input) + row * params.columns;
    }

    __device__ __forceinline__ void norm_rows(const row_norm &norm)
    {
        wait_for_earlier_kernels();
#pragma unroll 1
        for (int i = 0; i < params.row_count; i++) {
            T *normed = reinterpret_cast<T *>(input_row(i));
            norm.apply(float_row(i), [&](int column, float4 value) { store4(normed + column, value); });
            sync_team<CONSUMERS>();
        }
    }

    /* Each line of code that runs for the first time costs a trip to a busy memory. So the usual inputs are
     * awaited only after the way to a format's loop has been taken, directly before it. */
    __device__ __forceinline__ void await_input(const row_norm &norm)
    {
        if (WORK != work::expert_down && params.norms_late) {
            const float *row = float_row(0);
            T *normed = reinterpret_cast<T *>(input_row(0));
            wait_for_earlier_kernels();
            norm.apply_held_rms(row, [&](int column, float4 value) { store4(normed + column, value); });
            sync_team<CONSUMERS>();
        } else if (params.resident && params.norm.kind == NORM_NONE) {
            input_landed.wait(0);
        }
    }

    /* `left` columns remain from the start of these 32. What lies past them may be anything. */
    template <bool WHOLE>
    static __device__ void multiply_piece(uint4 first, uint4 second, uint4 values, int left,
                                          float (&sums)[2][4])
    {
        if (!WHOLE && left < PIECE_COLUMNS) {
            values.w = second.z = second.w = 0;
            if (left <= 16)
                values.z = second.x = second.y = 0;
            if (left <= 8)
                values.y = first.z = first.w = 0;
            if (left <= 0)
                return;
        }
        mma<T>(sums[0], first, values.x, values.y);
        mma<T>(sums[1], second, values.z, values.w);
    }

    /* Where FP8 codes share a scale, it takes fewer instructions to scale their sums. They stay FP8_REBIAS
     * times too small, so in bfloat16 the sums may be subnormal. Those still resolve 2^-29 of a code of 1
     * times an input of 1. */
    static __device__ void multiply_bytes(uint32_t unit, uint32_t input, float (&sums)[4])
    {
        constexpr int PIECES = unit_runs(CODES_FP8);
        float early[4] = {};
        float late[4] = {};
        uint4 runs[PIECES];
        uint4 values[PIECES];
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
            runs[i] = load_chunk(unit + i * RUN_BYTES + threadIdx.x % WARP * sizeof(uint4));
            values[i] = load_matrices<false>(input + i * PIECE_COLUMNS * ELEMENT_BYTES);
        }
        auto operand = [](uint32_t upper, uint32_t lower) {
            return uint4{shift_fp8<T>(upper, false), shift_fp8<T>(lower, false), shift_fp8<T>(upper, true),
                         shift_fp8<T>(lower, true)};
        };
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
            mma<T>(early, operand(runs[i].x, runs[i].y), values[i].x, values[i].y);
            mma<T>(late, operand(runs[i].z, runs[i].w), values[i].z, values[i].w);
        }
        uint2 words =
            read_scale_words(static_cast<const char *>(__cvta_shared_to_generic(unit)), CODES_FP8, 0);
#pragma unroll
        for (int i = 0; i < 4; i++)
            sums[i] = fmaf(early[i] + late[i],
                           __uint_as_float((i < 2 ? words.x : words.y) & ~0xFFu) * FP8_REBIAS<T>, sums[i]);
    }

    template <class Format, bool WHOLE>
    __device__ __forceinline__ void multiply_unit(uint32_t unit, uint32_t input, int left,
                                                  float (&sums)[2][4]) const
    {
        constexpr int PIECES = unit_columns(Format::CODES) / PIECE_COLUMNS;
        const char *codes = static_cast<const char *>(__cvta_shared_to_generic(unit));
        unsigned groups = Format::ONE_GROUP ? 1 : params.weight.unit_groups;
        if constexpr (WHOLE && Format::CODES == CODES_FP8 && Format::ONE_GROUP) {
            multiply_bytes(unit, input, sums[0]);
        } else {
            uint4 values[PIECES];
#pragma unroll
            for (int i = 0; i < PIECES; i++)
                values[i] = load_matrices<false>(input + i * PIECE_COLUMNS * ELEMENT_BYTES);
#pragma unroll
            for (int half = 0; half < PIECES / 2; half++) {
                uint4 weights[4];
                if constexpr (Format::TILED)
                    decode_operands<T, Format::CODES>(codes, groups, half, weights);
                else
                    for (int i = 0; i < 4; i++)
                        weights[i] = load_matrices<false>(unit ^ i * 16 * ELEMENT_BYTES);
#pragma unroll
                for (int i = 0; i < 2; i++)
                    multiply_piece<WHOLE>(weights[2 * i], weights[2 * i + 1], values[2 * half + i],
                                          left - (2 * half + i) * PIECE_COLUMNS, sums);
            }
        }
    }

    /* Takes two mma results: weight rows down, input rows across. */
    __device__ void hand_over(const float (&sums)[2][4], bool real)
    {
        barrier &full = sums_ring.wait_until_empty();
#pragma unroll
        for (int i = 0; i < 2; i++)
            if (int row = threadIdx.x % 4 * 2 + i; row < params.item_rows)
                warp_sums(threadIdx.x / WARP)[row * TILE_PAIRS + threadIdx.x % WARP / 4] = {
                    sums[0][i] + sums[1][i], sums[0][2 + i] + sums[1][2 + i]};
        full.arrive_as_warp(real);
        sums_ring.advance();
    }

    /* Two warps share a scheduler, so every instruction in a stage's loop counts. */
    template <class Format>
    __device__ __forceinline__ void multiply_items(const row_norm &norm)
    {
        constexpr int COLUMNS = Format::UNITS * unit_columns(Format::CODES); /* of a warp */
        constexpr int STAGE_COLUMNS = CONSUMER_WARPS * COLUMNS;
        constexpr bool TAKES_NIBBLES = Format::CODES == CODES_INT4 && Format::UNITS == 2;
        /* Found again, or a format that is short of registers would put it in local memory for all. */
        int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
        int lane = threadIdx.x % WARP;
        uint32_t first_unit =
            kept_in_register(shared_address(shared) +
                             (Format::TILED ? warp * Format::UNITS * params.weight.unit_bytes
                                            : lane / 8 % 2 * PLAIN_HALF_BYTES + warp * PLAIN_UNIT_BYTES +
                                                  panel_offset(lane % 8, lane / 16)));
        uint32_t first_input =
            kept_in_register(shared_address(input_row(min(lane % 8, params.item_rows - 1))) + lane / 8 * 16 +
                             warp * COLUMNS * ELEMENT_BYTES);
        uint32_t input_step = kept_in_register(params.resident ? STAGE_COLUMNS * ELEMENT_BYTES : 0);
        uint32_t input_stage_bytes =
            kept_in_register(params.resident ? 0 : params.item_rows * params.input_row_bytes);
        /* The shortest kernel also runs the loop once beforehand, on whatever is there, and tells no barrier.
         */
        constexpr bool REHEARSES = WORK == work::expert_down;
        if (!REHEARSES)
            await_input(norm);
#pragma unroll 1
        for (int index = blockIdx.x - (REHEARSES ? gridDim.x : 0); index < params.item_count;
             index += gridDim.x) {
            bool real = !REHEARSES || index >= 0;
            if (REHEARSES && index == blockIdx.x) {
                ring.stage = ring.lap = sums_ring.stage = 0;
                await_input(norm);
            }
            uint32_t input = first_input;
            if (WORK != work::dense && params.row_count > 1 && params.resident)
                input += find_item<WORK>(max(index, 0)).row * params.input_row_bytes;
            float sums[2][4] = {};
            float2 shares = {};
            int left = (real ? params.columns : min(params.columns, STAGE_COLUMNS)) - warp * COLUMNS;
            auto take_stage = [&](auto whole) {
                constexpr bool WHOLE = decltype(whole)::value;
                barrier &empty = ring.barriers.empty[ring.stage];
                if (real)
                    ring.wait_until_full();
                uint32_t units = first_unit + ring.stage * params.stage_weight_bytes;
                uint32_t values = input + ring.stage * input_stage_bytes;
                if constexpr (WHOLE && TAKES_NIBBLES) {
                    float2 added = nibble_product<T>::multiply(
                        units, params.weight.unit_bytes, Format::ONE_GROUP ? 1 : params.weight.unit_groups,
                        values);
                    shares = {shares.x + added.x, shares.y + added.y};
                } else {
#pragma unroll
                    for (int i = 0; i < Format::UNITS; i++)
                        if (int column = i * unit_columns(Format::CODES); WHOLE || left > column)
                            multiply_unit<Format, WHOLE>(units + i * params.weight.unit_bytes,
                                                         values + column * ELEMENT_BYTES, left - column,
                                                         sums);
                }
                empty.arrive_as_warp(real);
                ring.advance();
                input += input_step;
                left -= STAGE_COLUMNS;
            };
            while (left >= COLUMNS)
                take_stage(std::true_type{});
            if (left + warp * COLUMNS > 0)
                take_stage(std::false_type{});
            if constexpr (TAKES_NIBBLES) {
                sums[0][0] += lanes_sum<4>(shares.x);
                sums[0][2] += lanes_sum<4>(shares.y);
            }
            hand_over(sums, real);
        }
    }

    template <weight_codes CODES, int UNITS>
    __device__ __forceinline__ void multiply_codes(const row_norm &norm)
    {
        if (CODES == CODES_FP4 || params.weight.unit_groups == 1)
            multiply_items<weight_format<CODES, true, true, UNITS>>(norm);
        else
            multiply_items<weight_format<CODES, true, false, UNITS>>(norm);
    }

    __device__ __forceinline__ void multiply(int warp)
    {
        if (warp > 0 && warp < params.row_count)
            find_choices<WORK>(warp);
        row_norm norm(WORK == work::expert_down ? norm_weights{} : params.norm, params.columns);
        if (norm.norm.kind != NORM_NONE && !params.norms_late)
            norm_rows(norm);
        if (WORK == work::dense && !params.tiled)
            multiply_items<weight_format<CODES_NONE, false>>(norm);
        else if (params.weight.codes == CODES_NONE)
            multiply_items<weight_format<CODES_NONE>>(norm);
        else
            with_codes(params.weight.codes, [&](auto codes) {
                constexpr weight_codes CODES = decltype(codes)::value;
                if (has_small_units(CODES) && params.stage_units > CONSUMER_WARPS)
                    multiply_codes<CODES, has_small_units(CODES) ? 2 : 1>(norm);
                else
                    multiply_codes<CODES, 1>(norm);
            });
    }
};
