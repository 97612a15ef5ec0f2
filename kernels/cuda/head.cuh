/* A head's form in the cache. */
#pragma once

#include <cuda_fp8.h>

#include "kernels/cuda/attention.cuh"

/* 16 bytes of a head's row in a cache of type C. FP8 codes are ordered so that the even and the odd bytes of
 * what a warp loads are tensor-core operands as they stand. */
template <class C, class T>
__device__ uint4 cache_chunk(const T *head, int chunk)
{
    if constexpr (std::is_same_v<C, fp8>) {
        uint32_t words[4] = {};
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const T *low = head + chunk * 16 + i;
            words[i / 2] |=
                __nv_cvt_float2_to_fp8x2({float(low[0]), float(low[8])}, __NV_SATFINITE, __NV_E4M3)
                << i % 2 * 16;
        }
        return {words[0], words[1], words[2], words[3]};
    } else {
        return reinterpret_cast<const uint4 *>(head)[chunk];
    }
}
