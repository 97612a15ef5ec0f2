/* The state of the CUDA back end, and how its kernels are launched. */
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <unordered_map>

#include "kernels/cuda/primitives.cuh"
#include "kernels/ops.h"

/* Found at run time, so that the plug-in loads where there is no driver. */
struct driver_functions {
    decltype(&cuGetErrorString) error_string;
    decltype(&cuMemAddressReserve) reserve;
    decltype(&cuMemAddressFree) unreserve;
    decltype(&cuMemCreate) create;
    decltype(&cuMemRelease) release;
    decltype(&cuMemMap) map;
    decltype(&cuMemUnmap) unmap;
    decltype(&cuMemSetAccess) set_access;
    decltype(&cuTensorMapEncodeTiled) encode_map;
};

struct blas_library;

constexpr size_t SPLIT_SUM_BYTES = 32 << 20;
constexpr size_t SPLIT_ARRIVAL_BYTES = SPLIT_SUM_BYTES / 256;

struct device {
    int card;
    cudaDeviceProp properties;
    driver_functions driver;
    bool hopper;        /* the sm90 kernel set is in use */
    bool deterministic; /* each op has one kernel, which sums in one order */
    blas_library *blas;
    /* For the blocks of a launch that share a result, such as a product that is split along its columns. */
    void *split_sums;
    uint32_t *split_arrivals; /* back at zero after each op */

    /* The step thread's. */
    cudaStream_t stream;
    bool may_overlap;  /* the last thing queued was a kernel that the next may start beside */
    bool odd_turn;     /* of the launches that spread */
    stk_error failure; /* the first since a fence reported one */
    std::unordered_map<const void *, cudaFuncAttributes> prepared_kernels;
};

bool cuda_succeeded(cudaError_t status, const char *action, stk_error *err);
/* Each thread has its own current card, so whatever any thread may call starts with this. */
bool use_card(const device *dev, stk_error *err);
/* For queued work: keeps a failure for the next fence. */
void note_status(device *dev, cudaError_t status, const char *action);

struct launch_shape {
    dim3 grid;
    int threads;
    size_t shared_bytes = 0;
    /* At most one block goes to a multiprocessor, with room beside it for one of the next such launch. The
     * kernel keeps within overlapping_shared_bytes(), and any threads past `threads` call hold_registers().
     */
    bool spreads = false;
    bool clusters = false; /* on Hopper: the blocks that differ only in z are a cluster */
};

void launch_untyped(device *dev, const void *kernel, launch_shape shape, void *argument);

template <class Argument>
void launch(device *dev, void (*kernel)(Argument), const launch_shape &shape, Argument argument)
{
    launch_untyped(dev, reinterpret_cast<const void *>(kernel), shape, &argument);
}

/* The most shared memory that a block can have while `blocks` of them share a multiprocessor. */
inline size_t shared_bytes_for(const device *dev, int blocks)
{
    const cudaDeviceProp &card = dev->properties;
    return card.sharedMemPerMultiprocessor / blocks - card.reservedSharedMemPerBlock;
}

constexpr size_t SHARED_UNIT_BYTES = 128; /* in which it is given out */

inline size_t overlapping_shared_bytes(const device *dev)
{
    return shared_bytes_for(dev, 2) - SHARED_UNIT_BYTES;
}

/* Calls `body` with a value of the 16-bit element type. */
template <class Body>
void with_element_type(dtype type, Body body)
{
    if (type == DTYPE_BF16)
        body(bf16{});
    else
        body(f16{});
}
