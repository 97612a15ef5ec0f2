/* Stores under a predicate, where the compiler would branch around each and so run them one at a time. */
#pragma once

#include "kernels/cuda/primitives.cuh"

#define PREDICATED(INSTRUCTION, ...)                                                                         \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p " INSTRUCTION                                     \
                 "; }" ::"r"(static_cast<int>(wanted)),                                                      \
                 "l"(target), __VA_ARGS__)

__device__ inline void store_if(bool wanted, uint16_t *target, uint16_t value)
{
    PREDICATED("st.global.b16 [%1], %2", "h"(value));
}

__device__ inline void store_if(bool wanted, uint32_t *target, uint32_t value)
{
    PREDICATED("st.global.b32 [%1], %2", "r"(value));
}

__device__ inline void store_if(bool wanted, float2 *target, float2 pair)
{
    PREDICATED("st.global.v2.f32 [%1], {%2, %3}", "f"(pair.x), "f"(pair.y));
}

__device__ inline void store_if(bool wanted, uint4 *target, uint4 words)
{
    PREDICATED("st.global.v4.b32 [%1], {%2, %3, %4, %5}", "r"(words.x), "r"(words.y), "r"(words.z),
               "r"(words.w));
}

__device__ inline void add_if(bool wanted, float2 *target, float2 pair)
{
#if __CUDA_ARCH__ >= 900
    PREDICATED("red.global.add.v2.f32 [%1], {%2, %3}", "f"(pair.x), "f"(pair.y));
#else
    PREDICATED("red.global.add.f32 [%1], %2; @p red.global.add.f32 [%1 + 4], %3", "f"(pair.x), "f"(pair.y));
#endif
}

/* Only on Hopper. */
__device__ inline void add_if([[maybe_unused]] bool wanted, [[maybe_unused]] float4 *target,
                              [[maybe_unused]] float4 four)
{
#if __CUDA_ARCH__ >= 900
    PREDICATED("red.global.add.v4.f32 [%1], {%2, %3, %4, %5}", "f"(four.x), "f"(four.y), "f"(four.z),
               "f"(four.w));
#endif
}
