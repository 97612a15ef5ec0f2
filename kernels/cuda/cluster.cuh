/* Hopper's clusters: a few blocks that run at once, and reach each other's shared memory. */
#pragma once

#include "kernels/cuda/primitives.cuh"

/* Every thread of the cluster arrives and then waits. It then sees what all did before they arrived. */
__device__ inline void arrive_in_cluster()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("barrier.cluster.arrive.release;" ::: "memory");
#endif
}

__device__ inline void wait_for_cluster()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("barrier.cluster.wait.acquire;" ::: "memory");
#endif
}

/* To the same place in the shared memory of another block, which must be known to have started. */
template <class V>
__device__ inline void store_in_block([[maybe_unused]] int block, [[maybe_unused]] V *place,
                                      [[maybe_unused]] V value)
{
#if __CUDA_ARCH__ >= 900
    *static_cast<V *>(__cluster_map_shared_rank(place, block)) = value;
#endif
}
