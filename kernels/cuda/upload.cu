/* Sends weights to the card. Each uploader has its own stream, and fills one pinned buffer while the other
 * travels. Matrices are row-major. */
#include <new>

#include "base/hash.h"
#include "kernels/cuda/entries.cuh"

constexpr int BUFFER_COUNT = 2;

struct uploader {
    cudaStream_t stream;
    char *buffers;
    cudaEvent_t sent[BUFFER_COUNT];
    int current;
    cudaError_t status; /* the first failure */

    void note(cudaError_t next)
    {
        status = status == cudaSuccess ? next : status;
    }
};

static size_t row_bytes(const matrix *weight)
{
    return weight->columns * dtype_bytes(weight->type);
}

size_t cuda_matrix_bytes(const device *, const matrix *weight)
{
    return weight->rows * row_bytes(weight);
}

uploader *cuda_uploader_open(device *, stk_error *err)
{
    uploader *up = new (std::nothrow) uploader();
    if (!up) {
        error_set(err, STK_NO_MEMORY, "out of host memory");
        return nullptr;
    }
    up->note(cudaStreamCreateWithFlags(&up->stream, cudaStreamNonBlocking));
    up->note(cudaHostAlloc(&up->buffers, BUFFER_COUNT * UPLOAD_BYTES, cudaHostAllocDefault));
    for (cudaEvent_t &event : up->sent)
        up->note(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    if (up->status == cudaSuccess)
        return up;
    cuda_uploader_close(up, err);
    return nullptr;
}

void *cuda_upload_buffer(uploader *up)
{
    up->note(cudaEventSynchronize(up->sent[up->current]));
    return up->buffers + up->current * UPLOAD_BYTES;
}

void cuda_upload_bytes(uploader *up, void *target, size_t bytes)
{
    up->note(cudaMemcpyAsync(target, up->buffers + up->current * UPLOAD_BYTES, bytes, cudaMemcpyHostToDevice,
                             up->stream));
    up->note(cudaEventRecord(up->sent[up->current], up->stream));
    up->current = (up->current + 1) % BUFFER_COUNT;
}

void cuda_upload_rows(uploader *up, const matrix *weight, int first_row, int row_count)
{
    cuda_upload_bytes(up, static_cast<char *>(weight->data) + first_row * row_bytes(weight),
                      row_count * row_bytes(weight));
}

template <class T>
static __global__ void random_kernel(T *elements, size_t count, uint64_t seed, float bound)
{
    size_t index = static_cast<size_t>(blockIdx.x) * blockDim.x + threadIdx.x;
    if (index < count)
        elements[index] = T((2 * hash_uniform(seed, index) - 1) * bound);
}

void cuda_upload_random(uploader *up, const matrix *weight, int first_row, int row_count, uint64_t seed,
                        float bound)
{
    constexpr int THREADS = 256;
    size_t count = static_cast<size_t>(row_count) * weight->columns;
    with_element_type(weight->type, [&](auto element) {
        auto *rows =
            static_cast<decltype(element) *>(weight->data) + static_cast<size_t>(first_row) * weight->columns;
        random_kernel<<<ceil_div(count, THREADS), THREADS, 0, up->stream>>>(rows, count,
                                                                            hash_mix(seed, first_row), bound);
    });
    up->note(cudaGetLastError());
}

bool cuda_uploader_close(uploader *up, stk_error *err)
{
    if (up->stream) {
        up->note(cudaStreamSynchronize(up->stream));
        cudaStreamDestroy(up->stream);
    }
    for (cudaEvent_t event : up->sent)
        if (event)
            cudaEventDestroy(event);
    cudaFreeHost(up->buffers);
    cudaError_t status = up->status;
    delete up;
    return cuda_succeeded(status, "send weights to the GPU", err);
}
