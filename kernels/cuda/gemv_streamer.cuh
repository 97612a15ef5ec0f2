/* The warps of the matrix-vector kernel that fill its ring. */
#pragma once

#include "kernels/cuda/gemv_block.cuh"

struct unit_run {
    const char *start;
    int count;
};

/* A warp's way through an item's units. Lane i has found run i. */
struct unit_walk {
    unit_run own;
    unit_run rest = {};
    int next = 0;

    __device__ unit_run take(int most, int unit_bytes)
    {
        if (rest.count == 0) {
            rest.start = reinterpret_cast<const char *>(
                __shfl_sync(ALL_LANES, reinterpret_cast<uintptr_t>(own.start), next));
            rest.count = __shfl_sync(ALL_LANES, own.count, next++);
        }
        unit_run taken = {rest.start, min(rest.count, most)};
        rest = {rest.start + taken.count * unit_bytes, rest.count - taken.count};
        return taken;
    }
};

template <work WORK>
struct gemv_streamer : gemv_block {
    /* A stage of a row-major weight is [half][unit][g][64 columns], swizzled. What lies past the weight's
     * last row or column reaches only sums that are not used. */
    __device__ void copy_rows(stage_copies &copies, uint32_t stage, int tile, int unit) const
    {
        const epilogue &out = params.out;
        if (is_weigher<WORK>(tile)) {
            copies.add<CONSUMER_WARPS>(stage, PLAIN_UNIT_BYTES,
                                       params.shared_expert.data + unit * PANEL_ROW_BYTES, PANEL_ROW_BYTES,
                                       params.unit_count - unit, PANEL_ROW_BYTES);
            return;
        }
        if (params.bulk) {
            copies.add_box(stage, &params.weight_map, tile * TILE_PAIRS, unit, 2 * PLAIN_HALF_BYTES);
            return;
        }
        for (int slot = 0; slot < TILE_ROWS; slot++) {
            int g = slot % TILE_PAIRS;
            int half = slot / TILE_PAIRS;
            size_t row = out.gated ? min(tile * TILE_PAIRS + g, out.width - 1) + half * out.width
                                   : min(tile * TILE_ROWS + 2 * g + half, out.width - 1);
            const char *start =
                params.weight.data + row * params.columns * ELEMENT_BYTES + unit * PANEL_ROW_BYTES;
            for (int chunk = threadIdx.x % WARP; chunk * 8 < stage_columns(unit); chunk += WARP)
                copy_async(stage + half * PLAIN_HALF_BYTES + chunk / 8 * PLAIN_UNIT_BYTES +
                               panel_offset(g, chunk % 8),
                           start + chunk * 16);
        }
    }

    /* The units of an item that lie together: all, or going down, those of one expert. */
    __device__ unit_run find_run(const gemv_item &item, int run) const
    {
        const tile_layout &weight = params.weight;
        const shared_part &common = params.shared_expert;
        if constexpr (WORK == work::dense)
            return {weight.data + weight.offset(0, item.tile, 0), weight.unit_count};
        if constexpr (WORK == work::expert_up) {
            bool is_shared = item.choice == NO_INDEX;
            int tile = min(item.tile, ((is_shared ? common.width : params.out.width) - 1) / TILE_PAIRS);
            return {is_shared ? common.data + weight.offset(0, tile, 0)
                              : weight.data + weight.offset(choices[item.choice].expert, tile, 0),
                    weight.unit_count};
        }
        int choice = run - (common.count > 0);
        if (choice < 0)
            return {common.data + static_cast<size_t>(item.tile * common.count) * weight.unit_bytes,
                    common.count};
        int expert =
            choices[item.row * params.routing.chosen_count + min(choice, params.routing.chosen_count - 1)]
                .expert;
        return {weight.data + weight.offset(expert, item.tile, 0), weight.unit_count};
    }

    __device__ void copy_units(stage_copies &copies, uint32_t stage, unit_walk &walk, int first) const
    {
        int unit_bytes = params.weight.unit_bytes;
        for (int left = min(params.unit_count - first, params.stage_units); left > 0;) {
            unit_run run = walk.take(left, unit_bytes);
            copies.add<1>(stage, 0, run.start, 0, 1, run.count * unit_bytes);
            stage += run.count * unit_bytes;
            left -= run.count;
        }
    }

    __device__ __forceinline__ void stream_weight()
    {
        int item_stages = ceil_div(params.unit_count, params.stage_units);
        int total = ceil_div(params.item_count - static_cast<int>(blockIdx.x), static_cast<int>(gridDim.x)) *
                    item_stages;
        /* Going up, the next kernel must start after the wait, which comes once the ring is full. */
        int handing_over = max(total - 1 - LEAD_STAGES * CONSUMER_WARPS / params.stage_units,
                               WORK == work::expert_up ? min(total, params.stage_count) - 1 : 0);
        int issued = 0;
        for (int index = blockIdx.x; index < params.item_count; index += gridDim.x) {
            gemv_item item = find_item<WORK>(index);
            if (WORK != work::dense && item.choice != NO_INDEX)
                routed.wait(0);
            unit_walk walk = {find_run(item, threadIdx.x % WARP)};
            for (int unit = 0; unit < params.unit_count;
                 unit += params.stage_units, ring.advance(), issued++) {
                stage_copies copies = {params.bulk, ring.wait_until_empty(), reuse::once};
                uint32_t stage = shared_address(weight_stage());
                if (WORK != work::dense || params.tiled)
                    copy_units(copies, stage, walk, unit);
                else
                    copy_rows(copies, stage, index, unit);
                copies.arrive();
                if (issued == handing_over) {
                    if constexpr (WORK == work::expert_up)
                        wait_for_earlier_kernels();
                    let_next_kernel_start();
                }
            }
        }
    }

    __device__ __forceinline__ void stream_input()
    {
        wait_for_earlier_kernels();
        size_t row_bytes = params.columns * ELEMENT_BYTES;
        if (params.resident) {
            stage_copies copies = {params.bulk, input_landed, reuse::normal};
            copies.add<GEMV_MAX_ROWS>(shared_address(input_row(0)), params.input_row_bytes,
                                      static_cast<const char *>(params.input), row_bytes, params.row_count,
                                      row_bytes);
            copies.arrive();
            return;
        }
        for (int index = blockIdx.x; index < params.item_count; index += gridDim.x) {
            const char *row =
                static_cast<const char *>(params.input) + find_item<WORK>(index).row * row_bytes;
            for (int unit = 0; unit < params.unit_count; unit += params.stage_units, ring.advance()) {
                stage_copies copies = {params.bulk, ring.wait_until_empty(), reuse::normal};
                copies.add<GEMV_MAX_ROWS>(shared_address(input_row(ring.stage * params.item_rows)),
                                          params.input_row_bytes,
                                          row + unit * unit_columns(params.weight.codes) * ELEMENT_BYTES,
                                          row_bytes, params.item_rows, stage_columns(unit) * ELEMENT_BYTES);
                copies.arrive();
            }
        }
    }
};
