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

    /* One arrival, after all that the warp's lanes have done. */
    __device__ void arrive_as_warp(bool wanted = true)
    {
        __syncwarp();
        if (wanted && threadIdx.x % WARP == 0)
            arrive();
    }

    /* The same at this barrier in each block of a cluster. Only on Hopper. */
    __device__ void arrive_as_warp_in_cluster([[maybe_unused]] int block_count)
    {
        __syncwarp();
#if __CUDA_ARCH__ >= 900
        if (threadIdx.x % WARP < block_count)
            asm volatile("{ .reg .b32 at; mapa.shared::cluster.u32 at, %0, %1; "
                         "mbarrier.arrive.shared::cluster.b64 _, [at]; }" ::"r"(shared_address(this)),
                         "r"(threadIdx.x % WARP)
                         : "memory");
#endif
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

    /* The same without arriving, before an arrival of this thread. */
    __device__ void expect([[maybe_unused]] uint32_t bytes)
    {
#if __CUDA_ARCH__ >= 900
        asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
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

/* Shows the copy engine the barriers that this thread has set up. */
__device__ inline void publish_barriers()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
}

constexpr int MAX_STAGES = 16;

struct ring_barriers {
    barrier full[MAX_STAGES];
    barrier empty[MAX_STAGES];

    /* Every thread of the block calls it, and then they meet. A warp sets up only one barrier at a time, in
     * 60 cycles, so the first eight warps take two stages each. With a loop here, the compiler would
     * not count the barriers for the sanitizers. */
    __device__ void init(int stage_count, int producer_arrivals, int consumer_arrivals)
    {
        if (threadIdx.x % WARP != 0 || threadIdx.x / WARP >= MAX_STAGES / 2)
            return;
        auto init_stage = [&](int stage) {
            if (stage < stage_count) {
                full[stage].init(producer_arrivals);
                empty[stage].init(consumer_arrivals);
            }
        };
        init_stage(threadIdx.x / WARP);
        init_stage(threadIdx.x / WARP + MAX_STAGES / 2);
        publish_barriers();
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

/* The same to each block of a cluster, at the same places. */
__device__ inline void copy_box_to_cluster(uint32_t to, const void *map, int x, int y, barrier &arrival,
                                           int block_count)
{
    if (block_count == 1) {
        copy_box(to, map, x, y, arrival);
        return;
    }
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::"
                 "cluster [%0], [%1, "
                 "{%2, %3}], [%4], %5;" ::"r"(to),
                 "l"(map), "r"(x), "r"(y), "r"(shared_address(&arrival)),
                 "h"(static_cast<uint16_t>((1 << block_count) - 1))
                 : "memory");
#endif
}

/* A box in three dimensions. */
__device__ inline void copy_box([[maybe_unused]] uint32_t to, [[maybe_unused]] const void *map,
                                [[maybe_unused]] int x, [[maybe_unused]] int y, [[maybe_unused]] int z,
                                [[maybe_unused]] barrier &arrival)
{
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, "
                 "{%2, %3, %4}], [%5];" ::"r"(to),
                 "l"(map), "r"(x), "r"(y), "r"(z), "r"(shared_address(&arrival))
                 : "memory");
#endif
}

/* True in one lane of a whole warp. The compiler then issues a bulk copy at once, and not in a loop over the
 * lanes. */
__device__ inline bool is_elected()
{
    uint32_t elected = 0;
#if __CUDA_ARCH__ >= 900
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
#endif
    return elected;
}

/* What one warp copies into a stage. That is one arrival if `bulk`, and otherwise one for each lane. */
struct stage_copies {
    bool bulk;
    barrier &full;
    reuse policy;
    uint32_t total_bytes = 0;

    /* Up to MOST pieces of equal size. All lanes give the same arguments. */
    template <int MOST>
    __device__ void add(uint32_t to, int pitch, const char *from, size_t stride, int count, int bytes)
    {
        count = min(count, MOST);
        total_bytes += count * bytes;
        if (!bulk) {
            for (int i = 0; i < count; i++)
                for (int at = threadIdx.x % WARP * 16; at < bytes; at += WARP * 16)
                    copy_async(to + i * pitch + at, from + i * stride + at);
        } else if (is_elected()) {
#pragma unroll
            for (int i = 0; i < MOST; i++)
                if (i < count)
                    copy_bulk(to + i * pitch, from + i * stride, bytes, full, policy);
        }
    }

    /* The box of a map of four dimensions whose corner is at (0, y, z, 0). Only if `bulk`. */
    __device__ void add_box([[maybe_unused]] uint32_t to, [[maybe_unused]] const void *map,
                            [[maybe_unused]] int y, [[maybe_unused]] int z, int bytes)
    {
        total_bytes += bytes;
#if __CUDA_ARCH__ >= 900
        if (is_elected())
            asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes."
                         "L2::cache_hint [%0], [%1, {0, %2, %3, 0}], [%4], %5;" ::"r"(to),
                         "l"(map), "r"(y), "r"(z), "r"(shared_address(&full)),
                         "l"(static_cast<uint64_t>(policy))
                         : "memory");
#endif
    }

    __device__ void arrive()
    {
        if (!bulk)
            full.arrive_after_copies();
        else if (is_elected())
            full.arrive_expecting(total_bytes);
    }
};
