/* The warps of the matrix-vector kernel that add up the others' sums and write the output. */
#pragma once

#include "kernels/cuda/gemv_block.cuh"
#include "kernels/cuda/predicated.cuh"

template <class T, work WORK>
struct gemv_finisher : gemv_block {
    /* A finisher's pair of an item, whose sums come on top of `offsets`. */
    __device__ float2 add_up(float2 offsets)
    {
        int pair = min(static_cast<int>(threadIdx.x) - FIRST_FINISHER, params.item_rows * TILE_PAIRS - 1);
        barrier &empty = sums_ring.wait_until_full();
#pragma unroll
        for (int warp = 0; warp < CONSUMER_WARPS; warp++) {
            float2 part = warp_sums(warp)[pair];
            offsets = {offsets.x + part.x, offsets.y + part.y};
        }
        empty.arrive_as_warp();
        sums_ring.advance();
        return offsets;
    }

    __device__ float2 offsets(int row, int column) const
    {
        const epilogue &out = params.out;
        if constexpr (WORK == work::dense)
            return out.offsets(static_cast<size_t>(row) * out.width, column);
        float total = 0;
        int count = out.bias ? params.routing.chosen_count : 0;
        for (const expert_choice *choice = choices + row * count; choice < choices + (row + 1) * count;
             choice++)
            total += choice->weight * out.biases(column, choice->expert).x;
        return {total, 0};
    }

    /* The next kernel waits for this, and code that runs once comes slowly from a busy memory. So the usual
     * end is a few instructions without a branch. */
    __device__ void finish_pair(size_t at, float2 offsets, float factor, bool exists)
    {
        const epilogue &out = params.out;
        bool is_wide = out.output.type == DTYPE_F32;
        auto *floats = reinterpret_cast<float2 *>(static_cast<float *>(out.output.data) + at);
        auto *halves = reinterpret_cast<uint32_t *>(static_cast<T *>(out.output.data) + at);
        float2 total = add_up(offsets);
        total = {total.x * factor, total.y * factor};
        add_if(exists && is_wide && out.accumulate, floats, total);
        store_if(exists && is_wide && !out.accumulate, floats, total);
        store_if(exists && !is_wide, halves, pack<T>(total.x, total.y));
    }

    /* `place` is the input row within the item. */
    __device__ __forceinline__ void finish_outputs(int index, int place)
    {
        const epilogue &out = params.out;
        gemv_item item = find_item<WORK>(index);
        int row = item.row + place;
        int column = item.tile * params.weight.tile_outputs + threadIdx.x % TILE_PAIRS * (out.gated ? 1 : 2);
        int left = place >= params.item_rows ? 0
                   : is_weigher<WORK>(index) ? item.tile * TILE_ROWS + 1 - column
                                             : out.width - column;
        bool has_second = left > 1 && !out.gated;
        float2 total = left > 0 ? offsets(row, column) : float2{};
        if (has_second)
            total.y = offsets(row, column + 1).x;
        float factor = left > 0 ? out.row_factor(row) : 0;
        size_t at = static_cast<size_t>(row) * out.width + column;
        if (out.is_linear()) {
            finish_pair(at, total, factor, left > 0);
            return;
        }
        float2 last = {1, 1};
        if (WORK == work::dense && params.factors && left > 0) {
            const T *factors = static_cast<const T *>(params.factors) + at;
            last = {__ldcg(factors), __ldcg(factors + has_second)};
        }
        total = add_up(total);
        if (left > 0)
            out.store(at, out.finish(total.x, total.y, factor) * last.x);
        if (has_second)
            out.store(at + 1, out.finish(total.y, 0, factor) * last.y);
    }

    /* Inner rows are weighted, and padded with zeros to whole units. */
    __device__ void finish_inner(int index, int place, float shared_weight)
    {
        const epilogue &out = params.out;
        gemv_item item = find_item<WORK>(index);
        bool is_shared = item.choice == NO_INDEX;
        int column = item.tile * TILE_PAIRS + threadIdx.x % TILE_PAIRS;
        float factor = is_shared ? shared_weight : choices[item.choice].weight;
        float2 total = add_up(is_shared ? float2{} : out.biases(column, choices[item.choice].expert));
        if (params.weighs_input && !is_shared) {
            total = {total.x * factor, total.y * factor};
            factor = 1;
        }
        bool exists = column < (is_shared ? params.shared_expert.width : out.width);
        if (place == 0)
            out.store(index * TILE_PAIRS + threadIdx.x % TILE_PAIRS,
                      exists ? out.finish(total.x, total.y, factor) : 0);
    }

    __device__ __forceinline__ void finish()
    {
        int place = (threadIdx.x - FIRST_FINISHER) / TILE_PAIRS;
        if constexpr (WORK == work::expert_down)
            routed.wait(0);
        wait_for_earlier_kernels();
        if constexpr (WORK == work::expert_up) {
            const shared_part &common = params.shared_expert;
            float shared_weight = common.scale * (common.logit ? sigmoid(__ldcg(common.logit)) : 1);
            for (int index = blockIdx.x; index < params.item_count; index += gridDim.x) {
                if (index >= common.count)
                    routed.wait(0);
                finish_inner(index, place, shared_weight);
            }
        } else {
            if (WORK == work::dense && params.choices && blockIdx.x == 0)
                for (int i = threadIdx.x - FIRST_FINISHER; i < params.row_count * params.routing.chosen_count;
                     i += WARP)
                    publish_choice(params.choices + i, {NO_INDEX});
            for (int index = blockIdx.x; index < params.item_count; index += gridDim.x)
                finish_outputs(index, place);
        }
    }
};
