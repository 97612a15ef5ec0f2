/* Regions, as reserved addresses with chunks of the card's memory mapped behind them; and pinned host memory.
 */
#include <cstdlib>

#include "kernels/cuda/entries.cuh"

constexpr size_t PAGE_BYTES = 2 << 20;
/* Only whole chunks can be given back. */
constexpr size_t MAX_CHUNK_BYTES = 256 << 20;

/* A region's state is its last chunk. */
struct chunk {
    chunk *before;
    size_t bytes;
};

static CUdeviceptr address_at(const region *memory, size_t offset)
{
    return reinterpret_cast<CUdeviceptr>(memory->base) + offset;
}

static bool driver_succeeded(const device *dev, CUresult status, size_t bytes, stk_error *err)
{
    if (status == CUDA_SUCCESS)
        return true;
    if (status == CUDA_ERROR_OUT_OF_MEMORY)
        return FAIL(err, STK_NO_MEMORY, "the GPU has no room for %zu MiB more", ceil_div(bytes, 1 << 20));
    const char *reason = "unknown error";
    dev->driver.error_string(status, &reason);
    return FAIL(err, STK_DEVICE, "CUDA failed to map memory: %s", reason);
}

bool cuda_region_reserve(device *dev, region *memory, size_t bytes, stk_error *err)
{
    *memory = {};
    CUdeviceptr base = 0;
    bytes = round_up(std::max<size_t>(bytes, 1), PAGE_BYTES);
    if (!use_card(dev, err) ||
        !driver_succeeded(dev, dev->driver.reserve(&base, bytes, PAGE_BYTES, 0, 0), bytes, err))
        return false;
    memory->base = reinterpret_cast<char *>(base);
    memory->reserved_bytes = bytes;
    return true;
}

static CUresult map_chunk(device *dev, region *memory, size_t bytes)
{
    CUmemAllocationProp kind = {.type = CU_MEM_ALLOCATION_TYPE_PINNED};
    kind.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    kind.location.id = dev->card;
    CUmemGenericAllocationHandle handle;
    CUresult status = dev->driver.create(&handle, bytes, &kind, 0);
    if (status != CUDA_SUCCESS)
        return status;
    CUdeviceptr address = address_at(memory, memory->committed_bytes);
    status = dev->driver.map(address, bytes, 0, handle, 0);
    dev->driver.release(handle); /* the mapping keeps it alive */
    if (status != CUDA_SUCCESS)
        return status;
    CUmemAccessDesc access = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    chunk *added = static_cast<chunk *>(malloc(sizeof(chunk)));
    status = added ? dev->driver.set_access(address, bytes, &access, 1) : CUDA_ERROR_OUT_OF_MEMORY;
    if (status != CUDA_SUCCESS) {
        dev->driver.unmap(address, bytes);
        free(added);
        return status;
    }
    *added = {static_cast<chunk *>(memory->state), bytes};
    memory->state = added;
    memory->committed_bytes += bytes;
    return CUDA_SUCCESS;
}

static void shrink(device *dev, region *memory, size_t bytes)
{
    for (chunk *last;
         (last = static_cast<chunk *>(memory->state)) && memory->committed_bytes - last->bytes >= bytes;) {
        memory->committed_bytes -= last->bytes;
        dev->driver.unmap(address_at(memory, memory->committed_bytes), last->bytes);
        memory->state = last->before;
        free(last);
    }
}

bool cuda_region_resize(device *dev, region *memory, size_t bytes, stk_error *err)
{
    if (bytes > memory->reserved_bytes)
        return FAIL(err, STK_NO_MEMORY, "%zu bytes do not fit in a region of %zu", bytes,
                    memory->reserved_bytes);
    if (!use_card(dev, err))
        return false;
    shrink(dev, memory, bytes);
    size_t before = memory->committed_bytes;
    while (memory->committed_bytes < bytes) {
        size_t missing = round_up(bytes - memory->committed_bytes, PAGE_BYTES);
        if (!driver_succeeded(dev, map_chunk(dev, memory, std::min(missing, MAX_CHUNK_BYTES)), bytes - before,
                              err)) {
            shrink(dev, memory, before);
            return false;
        }
    }
    return true;
}

void cuda_region_release(device *dev, region *memory)
{
    if (!memory->base)
        return;
    use_card(dev, nullptr);
    shrink(dev, memory, 0);
    dev->driver.unreserve(address_at(memory, 0), memory->reserved_bytes);
    *memory = {};
}

void *cuda_host_allocate(device *dev, size_t bytes, stk_error *err)
{
    if (!use_card(dev, err))
        return nullptr;
    void *memory = nullptr;
    cudaError_t status = cudaHostAlloc(&memory, std::max<size_t>(bytes, 1), cudaHostAllocMapped);
    return cuda_succeeded(status, "pin host memory", err) ? memory : nullptr;
}

void cuda_host_free(device *, void *memory)
{
    if (memory)
        cudaFreeHost(memory);
}
