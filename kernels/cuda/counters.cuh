/* Counting the blocks of one launch that share a result. */
#pragma once

#include "kernels/cuda/primitives.cuh"

/* Whether this is the last of `count` warps, of any blocks, to call it with the counter, which is then back
 * at zero. That warp sees what the others wrote before. */
__device__ inline bool arrives_last(uint32_t *counter, uint32_t count)
{
    uint32_t earlier = 0;
    __syncwarp();
    asm volatile("{ .reg .pred p; setp.eq.b32 p, %1, 0; @p atom.acq_rel.gpu.global.inc.u32 %0, [%2], %3; }"
                 : "+r"(earlier)
                 : "r"(threadIdx.x % WARP), "l"(counter), "r"(count - 1)
                 : "memory");
    __syncwarp();
    return __shfl_sync(ALL_LANES, earlier, 0) == count - 1;
}
