/* Device-side building blocks: element types, reductions, tensor-core fragments and asynchronous copies. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

using bf16 = __nv_bfloat16;
using f16 = __half;
/* Types that only tensor cores take. A product of any type spans 32 bytes of the shared dimension. */
struct fp8 {
};
struct int8 {
};

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xFFFFFFFF;
constexpr float LOG2_E = 1.4426950408889634f;

template <class A, class B>
constexpr __host__ __device__ A ceil_div(A value, B unit)
{
    return (value + unit - 1) / unit;
}

template <class A, class B>
constexpr __host__ __device__ A round_up(A value, B unit)
{
    return ceil_div(value, unit) * unit;
}

/* ---- Dependent launch. On Hopper a kernel may start while the ones before it still run. Until it has
 * waited, it may read only what was complete when the step began, and may write nothing. At least one block
 * of every kernel waits, so that the order carries along the chain. The expert products alone read sooner:
 * see gemv_block.cuh and await_choice(). ---- */

__device__ inline void wait_for_earlier_kernels()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline void let_next_kernel_start()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* For the spare warps of a launch that spreads. By the time they end, all of its blocks have a place. */
__device__ inline void hold_registers()
{
    wait_for_earlier_kernels();
}

/* ---- Pairs of 16-bit elements in one register ---- */

template <class T>
__device__ inline uint32_t pack(float low, float high)
{
    if constexpr (std::is_same_v<T, bf16>) {
        __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
        return reinterpret_cast<uint32_t &>(pair);
    } else {
        __half2 pair = __floats2half2_rn(low, high);
        return reinterpret_cast<uint32_t &>(pair);
    }
}

template <class T>
__device__ inline float2 unpack(uint32_t bits)
{
    if constexpr (std::is_same_v<T, bf16>)
        return {__uint_as_float(bits << 16), __uint_as_float(bits & 0xFFFF0000)};
    else
        return __half22float2(reinterpret_cast<__half2 &>(bits));
}

/* Four elements at an address aligned to their size. Loads pass the first-level cache by. */
template <class T>
__device__ inline float4 load4(const T *from)
{
    if constexpr (std::is_same_v<T, float>) {
        return __ldcg(reinterpret_cast<const float4 *>(from));
    } else {
        uint2 bits = __ldcg(reinterpret_cast<const uint2 *>(from));
        float2 low = unpack<T>(bits.x);
        float2 high = unpack<T>(bits.y);
        return {low.x, low.y, high.x, high.y};
    }
}

template <class T>
__device__ inline void store4(T *to, float4 value)
{
    if constexpr (std::is_same_v<T, float>)
        *reinterpret_cast<float4 *>(to) = value;
    else
        *reinterpret_cast<uint2 *>(to) = {pack<T>(value.x, value.y), pack<T>(value.z, value.w)};
}

template <class T>
__device__ inline void store2(T *to, float2 value)
{
    if constexpr (std::is_same_v<T, float>)
        *reinterpret_cast<float2 *>(to) = value;
    else
        *reinterpret_cast<uint32_t *>(to) = pack<T>(value.x, value.y);
}

/* Adds to four elements, without waiting for a load where the card can. */
template <class T>
__device__ inline void add4(T *to, float4 value)
{
#if __CUDA_ARCH__ >= 900
    if constexpr (std::is_same_v<T, float>)
        atomicAdd(reinterpret_cast<float4 *>(to), value);
    else
#endif
    {
        float4 held = load4(to);
        store4(to, {held.x + value.x, held.y + value.y, held.z + value.z, held.w + value.w});
    }
}

__device__ inline float4 operator+(float4 a, float4 b)
{
    return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

__device__ inline float4 operator*(float4 a, float4 b)
{
    return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
}

__device__ inline float4 splat(float value)
{
    return {value, value, value, value};
}

__device__ inline float sum_of(float4 value)
{
    return (value.x + value.y) + (value.z + value.w);
}

__device__ inline float fast_exp2(float x)
{
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

/* Within 2e-7, where the hardware's own is within 5e-4. */
__device__ inline float fast_tanh(float x)
{
    return 1 - __fdividef(2, fast_exp2(2 * LOG2_E * x) + 1);
}

/* ---- Reductions over the lanes that are STRIDE apart in an aligned run of LANES. Each gets the result. ----
 */

template <int LANES = WARP, int STRIDE = 1, class V>
__device__ inline V lanes_sum(V value)
{
#pragma unroll
    for (int distance = LANES / 2; distance >= STRIDE; distance /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

template <int LANES = WARP, int STRIDE = 1, class V>
__device__ inline V lanes_max(V value)
{
#pragma unroll
    for (int distance = LANES / 2; distance >= STRIDE; distance /= 2)
        value = max(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

__device__ inline uint4 shuffle_chunk(uint4 chunk, int lane)
{
    return {__shfl_sync(ALL_LANES, chunk.x, lane), __shfl_sync(ALL_LANES, chunk.y, lane),
            __shfl_sync(ALL_LANES, chunk.z, lane), __shfl_sync(ALL_LANES, chunk.w, lane)};
}

/* A barrier for some of a block's warps. Number 0 is __syncthreads. */
template <int THREADS>
__device__ inline void sync_team(int number = 1)
{
    asm volatile("bar.sync %0, %1;" ::"r"(number), "n"(THREADS) : "memory");
}

/* ---- Tensor cores, one warp at a time ---- */

__device__ inline uint32_t shared_address(const void *pointer)
{
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/* Keeps the compiler from working the value out again inside a loop. */
__device__ inline uint32_t kept_in_register(uint32_t value)
{
    asm volatile("" : "+r"(value));
    return value;
}

/* sums (16 x 8) += a (16 x 16) times b (16 x 8) */
template <class T>
__device__ inline void mma(float (&sums)[4], uint4 a, uint32_t b0, uint32_t b1)
{
#define MMA(TYPE)                                                                                            \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE                                               \
        ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                                         \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                         \
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))
    if constexpr (std::is_same_v<T, bf16>)
        MMA("bf16");
    else
        MMA("f16");
#undef MMA
}

template <class T>
__device__ inline void mma(int (&sums)[4], uint4 a, uint32_t b0, uint32_t b1)
{
    static_assert(std::is_same_v<T, int8>);
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

/* Four 8 x 8 matrices from shared memory. Lane i gives the address of row i % 8 of matrix i / 8. */
template <bool TRANSPOSED>
__device__ inline uint4 load_matrices(uint32_t address)
{
    uint4 out;
    if constexpr (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(out.x), "=r"(out.y), "=r"(out.z), "=r"(out.w)
                     : "r"(address)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(out.x), "=r"(out.y), "=r"(out.z), "=r"(out.w)
                     : "r"(address)
                     : "memory");
    return out;
}

/* An 8 x 8 matrix, of which each lane has a pair. */
__device__ inline uint32_t transpose_matrix(uint32_t pair)
{
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}

/* 16 bytes from shared memory. The compiler keeps it in its place among the loads above. */
__device__ inline uint4 load_chunk(uint32_t address)
{
    uint4 out;
    asm volatile("ld.shared.v4.b32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(out.x), "=r"(out.y), "=r"(out.z), "=r"(out.w)
                 : "r"(address)
                 : "memory");
    return out;
}

/* ---- Copies to shared memory, 16 bytes from each thread ---- */

/* Writes zeros, and reads nothing, unless `valid`. */
__device__ inline void copy_async(uint32_t to, const void *from, bool valid = true)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid ? 16 : 0)
                 : "memory");
}

enum class reuse : uint64_t {
    normal = 0x1000000000000000, /* the encodings of createpolicy */
    once = 0x12F0000000000000,   /* first to leave the second-level cache */
};

/* Cards before Hopper ignore the policy. */
__device__ inline void copy_async(uint32_t to, const void *from, bool valid, [[maybe_unused]] reuse policy)
{
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(to), "l"(from),
                 "r"(valid ? 16 : 0), "l"(static_cast<uint64_t>(policy))
                 : "memory");
#else
    copy_async(to, from, valid);
#endif
}

__device__ inline void commit_copies()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int PENDING_GROUPS>
__device__ inline void wait_for_copies()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING_GROUPS) : "memory");
}

__device__ inline void prefetch_line(const void *address)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}
