/* A ring of shared-memory stages between warps that copy and warps that compute. */
#pragma once

#include "kernels/cuda/primitives.cuh"

struct barrier {
    uint64_t state;

    __device__ void init(int arrivals)
    {
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals)
                     : "memory");
    }

    __device__ void arrive()
    {
        asm volatile(
            "{ .reg .b64 token; mbarrier.arrive.shared.b64 token, [%0]; }" ::"r"(shared_address(this))
            : "memory");
    }

    /* Arrives once this thread's copy_async calls have landed. */
    __device__ void arrive_after_copies()
    {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(this))
                     : "memory");
    }

    /* Arrives, and holds the phase open until bulk copies have brought so many bytes. */
    __device__ void arrive_expecting([[maybe_unused]] uint32_t bytes)
    {
#if __CUDA_ARCH__ >= 900
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                     "r"(bytes)
                     : "memory");
#endif
    }

    __device__ void wait(uint32_t parity)
    {
#if __CUDA_ARCH__ >= 900
#define BARRIER_TEST "try_wait"
#else
#define BARRIER_TEST "test_wait"
#endif
        for (uint32_t done = 0; !done;)
            asm volatile("{ .reg .pred p; mbarrier." BARRIER_TEST
                         ".parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                         : "=r"(done)
                         : "r"(shared_address(this)), "r"(parity)
                         : "memory");
#undef BARRIER_TEST
    }
};

constexpr int MAX_STAGES = 16;

struct ring_barriers {
    barrier full[MAX_STAGES];
    barrier empty[MAX_STAGES];

    /* Every thread of the block calls it. */
    __device__ void init(int producer_arrivals, int consumer_arrivals)
    {
        if (threadIdx.x < MAX_STAGES) {
            full[threadIdx.x].init(producer_arrivals);
            empty[threadIdx.x].init(consumer_arrivals);
#if __CUDA_ARCH__ >= 900
            asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
        }
        __syncthreads();
    }
};

/* One warp's place in the ring. */
struct ring_cursor {
    ring_barriers &barriers;
    int stage_count;
    int stage = 0;
    uint32_t lap = 0;

    /* Gives the barrier at which the copies into the stage must arrive. */
    __device__ barrier &wait_until_empty()
    {
        barriers.empty[stage].wait(lap ^ 1);
        return barriers.full[stage];
    }

    /* Gives the barrier at which to arrive once the stage has been read. */
    __device__ barrier &wait_until_full()
    {
        barriers.full[stage].wait(lap);
        return barriers.empty[stage];
    }

    __device__ void advance()
    {
        if (++stage == stage_count) {
            stage = 0;
            lap ^= 1;
        }
    }
};

enum class reuse : uint64_t {
    normal = 0x1000000000000000, /* the encodings of createpolicy */
    once = 0x12F0000000000000,   /* first to leave the second-level cache */
};

/* Hopper's copy engine. Addresses and size are multiples of 16. */
__device__ inline void copy_bulk([[maybe_unused]] uint32_t to, [[maybe_unused]] const void *from,
                                 [[maybe_unused]] uint32_t bytes, [[maybe_unused]] barrier &arrival,
                                 [[maybe_unused]] reuse policy)
{
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], "
                 "[%1], %2, [%3], %4;" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(shared_address(&arrival)), "l"(static_cast<uint64_t>(policy))
                 : "memory");
#endif
}

/* A box of a tensor map, whose corner is at `x` in row `y`. */
__device__ inline void copy_box([[maybe_unused]] uint32_t to, [[maybe_unused]] const void *map,
                                [[maybe_unused]] int x, [[maybe_unused]] int y,
                                [[maybe_unused]] barrier &arrival)
{
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, "
                 "{%2, %3}], [%4];" ::"r"(to),
                 "l"(map), "r"(x), "r"(y), "r"(shared_address(&arrival))
                 : "memory");
#endif
}

/* One warp copies pieces of equal size, lane i giving the address of piece i. That is one arrival if `bulk`,
 * and otherwise one for each lane. */
__device__ inline void copy_pieces(bool bulk, uint32_t to, int pitch, const char *piece, int count, int bytes,
                                   barrier &full, reuse policy)
{
    int lane = threadIdx.x % WARP;
    if (bulk) {
        if (lane == 0)
            full.arrive_expecting(count * bytes);
        __syncwarp();
        if (lane < count)
            copy_bulk(to + lane * pitch, piece, bytes, full, policy);
        return;
    }
    for (int i = 0; i < count; i++) {
        auto from =
            reinterpret_cast<const char *>(__shfl_sync(ALL_LANES, reinterpret_cast<uintptr_t>(piece), i));
        for (int at = lane * 16; at < bytes; at += WARP * 16)
            copy_async(to + i * pitch + at, from + at);
    }
    full.arrive_after_copies();
}
