/* The card's read bandwidth: the best of several passes of a kernel that only reads, over random bytes. */
#include "base/clock.h"
#include "base/hash.h"
#include "kernels/cuda/entries.cuh"

constexpr int THREADS = 512;
constexpr int LOADS = 8;
constexpr size_t BLOCK_BYTES = THREADS * LOADS * sizeof(uint4);

static __global__ void fill_kernel(uint64_t *words)
{
    constexpr size_t BLOCK_WORDS = BLOCK_BYTES / sizeof(uint64_t);
    for (size_t i = blockIdx.x * BLOCK_WORDS + threadIdx.x; i < (blockIdx.x + 1) * BLOCK_WORDS; i += THREADS)
        words[i] = hash_mix(0, i);
}

static __global__ void read_kernel(uint4 *data)
{
    uint32_t mixed = 0;
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
        uint4 value = __ldcs(data + (static_cast<size_t>(blockIdx.x) * LOADS + i) * THREADS + threadIdx.x);
        mixed ^= value.x ^ value.y ^ value.z ^ value.w;
    }
    if (mixed == 0) /* rare, and keeps the loads alive */
        data->x = blockIdx.x;
}

bool cuda_measure_read_bandwidth(device *dev, double *bytes_per_second, stk_error *err)
{
    constexpr size_t MOST_BYTES = size_t{16} << 30;
    constexpr int PASSES = 8;
    device_info info;
    cuda_describe(dev, &info);
    unsigned blocks = std::max<size_t>(std::min(MOST_BYTES, info.free_bytes / 2) / BLOCK_BYTES, 1);
    void *data = nullptr;
    if (!cuda_succeeded(cudaMalloc(&data, blocks * BLOCK_BYTES), "allocate memory to read", err))
        return false;
    fill_kernel<<<blocks, THREADS>>>(static_cast<uint64_t *>(data));
    cudaError_t status = cudaStreamSynchronize(nullptr);
    *bytes_per_second = 0;
    for (int pass = 0; pass < PASSES && status == cudaSuccess; pass++) {
        double start = clock_seconds();
        read_kernel<<<blocks, THREADS>>>(static_cast<uint4 *>(data));
        status = cudaStreamSynchronize(nullptr);
        *bytes_per_second = std::max(*bytes_per_second, blocks * BLOCK_BYTES / (clock_seconds() - start));
    }
    cudaFree(data);
    return cuda_succeeded(status == cudaSuccess ? cudaGetLastError() : status, "read memory", err);
}
