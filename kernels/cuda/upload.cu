/* Sends weights to the card. Each uploader has its own stream, and fills one pinned buffer while the other
 * travels. */
#include <new>

#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/tiles.cuh"

constexpr int BUFFER_COUNT = 2;

struct uploader {
    const device *dev;
    cudaStream_t stream;
    char *buffers;
    void *landing; /* on the card, for rows on their way into tiles */
    cudaEvent_t sent[BUFFER_COUNT];
    int current;
    cudaError_t status; /* the first failure */

    void note(cudaError_t next)
    {
        status = status == cudaSuccess ? next : status;
    }
};

size_t cuda_matrix_bytes(const device *dev, const matrix *weight)
{
    if (is_tiled(dev, weight))
        return tile_layout(*weight).offset(std::max(weight->expert_count, 1), 0, 0);
    /* Products read whole pairs of rows, and whole units of each. */
    return round_up(weight->rows, 2) * matrix_upload_row_bytes(weight) +
           (round_up(weight->columns, unit_columns(CODES_NONE)) - weight->columns) *
               dtype_bytes(weight->type);
}

uploader *cuda_uploader_open(device *dev, stk_error *err)
{
    uploader *up = new (std::nothrow) uploader();
    if (!up) {
        error_set(err, STK_NO_MEMORY, "out of host memory");
        return nullptr;
    }
    up->dev = dev;
    up->note(cudaSetDevice(dev->card));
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
    size_t row_bytes = matrix_upload_row_bytes(weight);
    if (!is_tiled(up->dev, weight)) {
        cuda_upload_bytes(up, static_cast<char *>(weight->data) + first_row * row_bytes,
                          row_count * row_bytes);
        return;
    }
    if (!up->landing)
        up->note(cudaMalloc(&up->landing, UPLOAD_BYTES));
    if (!up->landing)
        return;
    cuda_upload_bytes(up, up->landing, row_count * row_bytes);
    launch_pack(up->stream, weight, first_row, row_count, up->landing);
    up->note(cudaGetLastError());
}

void cuda_upload_random(uploader *up, const matrix *weight, int first_row, int row_count, uint64_t seed,
                        float bound)
{
    launch_random_fill(up->dev, up->stream, weight, first_row, row_count, seed, bound);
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
    cudaFree(up->landing);
    cudaError_t status = up->status;
    delete up;
    return cuda_succeeded(status, "send weights to the GPU", err);
}
