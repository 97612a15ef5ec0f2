/* Hopper's warpgroup products: four warps multiply 64 rows in their registers by N columns in shared memory.
 */
#pragma once

#include "kernels/cuda/primitives.cuh"

constexpr int WARPGROUP = 4 * WARP;
constexpr int PANEL_ROW_BYTES = 128;
constexpr int SWIZZLE_BYTES = 1024; /* to which panels are aligned */

/* The shuffle shows the compiler that the whole warp agrees, so what depends on it stays in uniform
 * registers. */
__device__ inline int warpgroup_index()
{
    return __shfl_sync(ALL_LANES, threadIdx.x / WARPGROUP, 0);
}

/* The second operand lies in panels: rows of 128 bytes, whose 16-byte chunks are swizzled within 8 rows. */
__device__ inline uint32_t panel_offset(int row, int chunk)
{
    return row * PANEL_ROW_BYTES + (chunk ^ (row & 7)) * 16;
}

/* A panel's place, in units of 16 bytes. What copy_async wrote there may be multiplied once its barrier has
 * been passed. */
__device__ inline uint32_t panel_place(uint32_t address)
{
    return (address & 0x3FFFF) >> 4;
}

/* `next_panel_bytes` matters only to a transposed operand that is wider than a panel. */
__device__ inline uint64_t panel_descriptor(uint32_t place, uint32_t next_panel_bytes = 16)
{
    return (place + (next_panel_bytes >> 4 << 16)) | uint64_t{8 * PANEL_ROW_BYTES >> 4} << 32 |
           uint64_t{1} << 62;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define HOPPER_ASM(...) asm volatile(__VA_ARGS__)
#else
#define HOPPER_ASM(...) __trap()
#endif

/* Shows the products what this thread has stored in shared memory. */
__device__ inline void publish_operands()
{
    HOPPER_ASM("fence.proxy.async.shared::cta;" ::: "memory");
}

/* Comes between writing registers and a product that uses them. */
__device__ inline void wgmma_begin()
{
    HOPPER_ASM("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void wgmma_commit()
{
    HOPPER_ASM("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING_GROUPS>
__device__ inline void wgmma_wait()
{
    HOPPER_ASM("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING_GROUPS) : "memory");
}

/* The reverse of load_matrices<true>. */
__device__ inline void store_transposed([[maybe_unused]] uint32_t address, [[maybe_unused]] uint4 matrices)
{
    HOPPER_ASM("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(address),
               "r"(matrices.x), "r"(matrices.y), "r"(matrices.z), "r"(matrices.w)
               : "memory");
}

/* Keeps the compiler from moving uses of these registers across this point. */
template <class V, int TILES>
__device__ inline void pin_registers(V (&sums)[TILES][4])
{
#pragma unroll
    for (int i = 0; i < TILES * 4; i++) {
        if constexpr (std::is_same_v<V, float>)
            asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
        else
            asm volatile("" : "+r"(sums[i / 4][i % 4])::"memory");
    }
}

template <int COUNT>
__device__ inline void pin_registers(uint4 (&operands)[COUNT])
{
#pragma unroll
    for (uint4 &operand : operands)
        asm volatile("" : "+r"(operand.x), "+r"(operand.y), "+r"(operand.z), "+r"(operand.w)::"memory");
}

template <int COUNT>
__device__ inline void give_up_registers()
{
    HOPPER_ASM("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT>
__device__ inline void take_registers()
{
    HOPPER_ASM("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

/* The instruction names each of its N / 2 sums. */
#define NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define NAMES_32 NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_64 NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_128                                                                                            \
    NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,"                             \
             "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_160 NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define NAMES_192 NAMES_160 ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define NAMES_224 NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111"
#define NAMES_256 NAMES_224 ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define SUMS_8(c, i) c(sums[i][0]), c(sums[i][1]), c(sums[i][2]), c(sums[i][3])
#define SUMS_16(c, i) SUMS_8(c, i), SUMS_8(c, i + 1)
#define SUMS_32(c, i) SUMS_16(c, i), SUMS_16(c, i + 2)
#define SUMS_64(c, i) SUMS_32(c, i), SUMS_32(c, i + 4)
#define SUMS_128(c, i) SUMS_64(c, i), SUMS_64(c, i + 8)
#define SUMS_160(c, i) SUMS_128(c, i), SUMS_32(c, i + 16)
#define SUMS_192(c, i) SUMS_160(c, i), SUMS_32(c, i + 20)
#define SUMS_224(c, i) SUMS_192(c, i), SUMS_32(c, i + 24)
#define SUMS_256(c, i) SUMS_224(c, i), SUMS_32(c, i + 28)
#define WGMMA(N, A, B, ADDS, TYPES, c, TAIL)                                                                 \
    HOPPER_ASM("{ .reg .pred p; setp.ne.b32 p, " ADDS ", 0; wgmma.mma_async.sync.aligned.m64n" #N TYPES      \
               " {" NAMES_##N "}, {" A "}, " B ", p" TAIL "; }"                                              \
               : SUMS_##N(c, 0)                                                                              \
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "r"(static_cast<int>(adds)),                \
                 "n"(TRANSPOSED ? 1 : 0))
#define WGMMA_WIDTH(N, A, B, ADDS, TRANSPOSE)                                                                \
    if constexpr (TILES * 8 == N) {                                                                          \
        if constexpr (std::is_same_v<T, bf16>)                                                               \
            WGMMA(N, A, B, ADDS, "k16.f32.bf16.bf16", "+f", ", 1, 1, " TRANSPOSE);                           \
        else if constexpr (std::is_same_v<T, f16>)                                                           \
            WGMMA(N, A, B, ADDS, "k16.f32.f16.f16", "+f", ", 1, 1, " TRANSPOSE);                             \
        else if constexpr (std::is_same_v<T, fp8>)                                                           \
            WGMMA(N, A, B, ADDS, "k32.f32.e4m3.e4m3", "+f", ", 1, 1");                                       \
        else                                                                                                 \
            WGMMA(N, A, B, ADDS, "k32.s32.s8.s8", "+r", "");                                                 \
    }

/* sums = a * b, or with `adds`, sums += a * b. A warp's registers are laid out as for mma. The rows of b's
 * panel are the result's columns, or if TRANSPOSED, the shared dimension. */
template <class T, bool TRANSPOSED = false, class V, int TILES>
__device__ inline void wgmma([[maybe_unused]] V (&sums)[TILES][4], [[maybe_unused]] uint4 a,
                             [[maybe_unused]] uint64_t b, [[maybe_unused]] bool adds = true)
{
    static_assert(TILES == 2 || TILES == 4 || TILES == 8 || (TILES >= 16 && TILES <= 32 && TILES % 4 == 0));
    WGMMA_WIDTH(16, "%8,%9,%10,%11", "%12", "%13", "%14")
    WGMMA_WIDTH(32, "%16,%17,%18,%19", "%20", "%21", "%22")
    WGMMA_WIDTH(64, "%32,%33,%34,%35", "%36", "%37", "%38")
    WGMMA_WIDTH(128, "%64,%65,%66,%67", "%68", "%69", "%70")
    WGMMA_WIDTH(160, "%80,%81,%82,%83", "%84", "%85", "%86")
    WGMMA_WIDTH(192, "%96,%97,%98,%99", "%100", "%101", "%102")
    WGMMA_WIDTH(224, "%112,%113,%114,%115", "%116", "%117", "%118")
    WGMMA_WIDTH(256, "%128,%129,%130,%131", "%132", "%133", "%134")
}
