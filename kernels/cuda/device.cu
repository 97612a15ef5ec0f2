/* Opens a card and chooses its kernel set. */
#include <cstdio>

#include <cstring>
#include <new>

#include "kernels/cuda/blas.cuh"
#include "kernels/cuda/entries.cuh"

bool cuda_succeeded(cudaError_t status, const char *action, stk_error *err)
{
    if (status == cudaSuccess)
        return true;
    cudaGetLastError();
    return FAIL(err, status == cudaErrorMemoryAllocation ? STK_NO_MEMORY : STK_DEVICE,
                "CUDA failed to %s: %s", action, cudaGetErrorString(status));
}

bool use_card(const device *dev, stk_error *err)
{
    return cuda_succeeded(cudaSetDevice(dev->card), "use the GPU", err);
}

template <class Function>
static bool find_function(const char *name, Function *function, stk_error *err)
{
    constexpr unsigned INTERFACE_VERSION = 12000;
    cudaError_t status = cudaGetDriverEntryPointByVersion(name, reinterpret_cast<void **>(function),
                                                          INTERFACE_VERSION, cudaEnableDefault, nullptr);
    return (status == cudaSuccess && *function) ||
           FAIL(err, STK_DEVICE, "the NVIDIA driver lacks %s; update it", name);
}

static bool find_driver(driver_functions *driver, stk_error *err)
{
    return find_function("cuGetErrorString", &driver->error_string, err) &&
           find_function("cuMemAddressReserve", &driver->reserve, err) &&
           find_function("cuMemAddressFree", &driver->unreserve, err) &&
           find_function("cuMemCreate", &driver->create, err) &&
           find_function("cuMemRelease", &driver->release, err) &&
           find_function("cuMemMap", &driver->map, err) && find_function("cuMemUnmap", &driver->unmap, err) &&
           find_function("cuMemSetAccess", &driver->set_access, err) &&
           find_function("cuTensorMapEncodeTiled", &driver->encode_map, err);
}

static bool choose_kernels(device *dev, const char *forced, stk_error *err)
{
    const cudaDeviceProp &card = dev->properties;
    if (card.major < 8)
        return FAIL(err, STK_UNSUPPORTED,
                    "the %s has compute capability %d.%d, and 8.0 is the least that works", card.name,
                    card.major, card.minor);
    dev->hopper = card.major == 9;
    if (!forced || (strcmp(forced, "sm90") == 0 && dev->hopper))
        return true;
    if (strcmp(forced, "sm80") != 0)
        return FAIL(err, STK_UNSUPPORTED, "the %s has no kernel set \"%s\"; use sm80%s", card.name, forced,
                    dev->hopper ? " or sm90" : "");
    dev->hopper = false;
    return true;
}

static bool start(device *dev, const device_options *options, stk_error *err)
{
    dev->deterministic = options->deterministic;
    int card_count = 0;
    if (!cuda_succeeded(cudaGetDeviceCount(&card_count), "open the GPU", err))
        return false;
    dev->card = options->card % std::max(card_count, 1);
    if (!use_card(dev, err) ||
        !cuda_succeeded(cudaGetDeviceProperties(&dev->properties, dev->card), "describe the GPU", err) ||
        !choose_kernels(dev, options->kernels, err) || !find_driver(&dev->driver, err) ||
        !cuda_succeeded(cudaStreamCreateWithFlags(&dev->stream, cudaStreamNonBlocking), "create a stream",
                        err))
        return false;
    if (!cuda_succeeded(cudaMalloc(&dev->split_sums, SPLIT_SUM_BYTES + SPLIT_ARRIVAL_BYTES),
                        "allocate a workspace", err))
        return false;
    dev->split_arrivals = static_cast<uint32_t *>(dev->split_sums) + SPLIT_SUM_BYTES / sizeof(uint32_t);
    note_status(dev, cudaMemsetAsync(dev->split_arrivals, 0, SPLIT_ARRIVAL_BYTES, dev->stream),
                "clear a workspace");

    dev->blas = blas_open(err);
    return dev->blas != nullptr;
}

device *cuda_open(const device_options *options, stk_error *err)
{
    device *dev = new (std::nothrow) device();
    if (dev ? start(dev, options, err) : FAIL_NO_MEMORY(err))
        return dev;
    cuda_close(dev);
    return nullptr;
}

void cuda_close(device *dev)
{
    if (!dev)
        return;
    if (dev->stream) {
        cudaStreamSynchronize(dev->stream);
        cudaStreamDestroy(dev->stream);
    }
    blas_close(dev->blas);
    cudaFree(dev->split_sums);
    delete dev;
}

void cuda_describe(device *dev, device_info *info)
{
    *info = {};
    snprintf(info->name, sizeof info->name, "%.*s", static_cast<int>(sizeof info->name - 1),
             dev->properties.name);
    info->kernels = dev->hopper ? "sm90" : "sm80";
    memcpy(info->identity, dev->properties.uuid.bytes, sizeof info->identity);
    if (!use_card(dev, nullptr) || cudaMemGetInfo(&info->free_bytes, &info->total_bytes) != cudaSuccess)
        info->total_bytes = dev->properties.totalGlobalMem;
}
