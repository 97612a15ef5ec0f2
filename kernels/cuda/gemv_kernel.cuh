/* A weight times up to 8 input rows, with the norm before and the epilogue after. Bound by reading the
 * weight.
 *
 * One block on each multiprocessor takes items in turn: tiles of 16 weight rows. One warp streams them
 * through a ring, 8 or 16 units to a stage. It starts before the earlier kernels end, and a block takes half
 * of the shared memory, so that memory stays busy across kernel boundaries. Eight warps divide the units and
 * multiply on tensor cores, the weight being the 16 x 16 operand. Two more add up their sums and finish them.
 * A small input stays in shared memory. Any other comes through the ring, copied by a warp of its own.
 *
 * For experts an item has one input row. Going up, every block repeats the routing, and an item is a tile of
 * one chosen expert. Those of a shared expert come first, since they need not wait for it. Going down, an
 * item is the same tile of all of a row's experts, end to end, which sums them. */
#pragma once

#include "kernels/cuda/gemv_consumer.cuh"
#include "kernels/cuda/gemv_finisher.cuh"
#include "kernels/cuda/gemv_streamer.cuh"

template <class T, work WORK>
static __global__ void __maxnreg__(72) gemv_kernel(const __grid_constant__ gemv_params params)
{
    extern __shared__ __align__(SWIZZLE_BYTES) char shared[];
    __shared__ ring_barriers barriers[2];
    __shared__ barrier routed;
    __shared__ barrier input_landed;
    __shared__ expert_choice choices[WORK == work::dense ? 1 : GEMV_MAX_ROWS * MAX_CHOSEN_EXPERTS];
    int finishing_warps = ceil_div(params.item_rows * TILE_PAIRS, WARP);
    int copy_arrivals = params.bulk ? 1 : WARP;
    if (threadIdx.x == GEMV_THREADS - WARP) {
        routed.init(params.row_count);
        input_landed.init(copy_arrivals);
    }
    barriers[0].init(params.stage_count, (params.resident ? 1 : 2) * copy_arrivals, CONSUMER_WARPS);
    barriers[1].init(SUM_STAGES, CONSUMER_WARPS, finishing_warps);
    __syncthreads();
    auto *rings =
        static_cast<ring_barriers *>(__cvta_shared_to_generic(kept_in_register(shared_address(barriers))));
    gemv_block block = {
        params,      {rings[0], params.stage_count}, {rings[1], SUM_STAGES}, shared, choices, routed,
        input_landed};
    int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
    if (warp < CONSUMER_WARPS) {
        gemv_consumer<T, WORK>{block}.multiply(warp);
    } else if (warp == WEIGHT_WARP) {
        gemv_streamer<WORK>{block}.stream_weight();
    } else if (warp == INPUT_WARP) {
        if (params.norm.kind == NORM_NONE)
            gemv_streamer<WORK>{block}.stream_input();
    } else if (warp <= INPUT_WARP + finishing_warps) {
        gemv_finisher<T, WORK>{block}.finish();
    } else if (threadIdx.x >= GEMV_THREADS) {
        hold_registers();
    } else if constexpr (WORK != work::dense) {
        block.find_choices<WORK>(0);
    }
    if (!params.bulk)
        asm volatile("cp.async.wait_all;" ::: "memory");
}
