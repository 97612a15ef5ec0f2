/* The CPU device's memory, and how fast it can be read. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/host.h"

enum {
    COMMIT_BYTES = 64 << 10, /* a multiple of every page size */
    HUGE_PAGE_BYTES = 2 << 20,
    ALIGNMENT = 256,
    PROBE_PIECE_BYTES = 4 << 20,
    PROBE_PASSES = 8
};

static const size_t PROBE_BYTES = (size_t)1 << 30;
static const double MEBIBYTE = 1 << 20;

bool cpu_region_reserve(device *dev, region *memory, size_t bytes, stk_error *err)
{
    (void)dev;
    size_t reserved = ROUND_UP(MAX(bytes, 1), COMMIT_BYTES);
    /* The slack lets the region start on a huge page. */
    char *mapping = mmap(NULL, reserved + HUGE_PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return FAIL(err, STK_NO_MEMORY, "cannot reserve %.0f MiB of addresses: %s", (double)bytes / MEBIBYTE,
                    strerror(errno));
    char *base = mapping + (-(uintptr_t)mapping & (HUGE_PAGE_BYTES - 1));
    madvise(base, reserved, MADV_HUGEPAGE);
    *memory = (region){.base = base, .reserved_bytes = reserved, .state = mapping};
    return true;
}

bool cpu_region_resize(device *dev, region *memory, size_t bytes, stk_error *err)
{
    (void)dev;
    if (bytes > memory->reserved_bytes)
        return FAIL(err, STK_NO_MEMORY, "%zu bytes do not fit in a region of %zu", bytes,
                    memory->reserved_bytes);
    size_t wanted = ROUND_UP(bytes, COMMIT_BYTES);
    size_t held = memory->committed_bytes;
    if (wanted > held && mprotect(memory->base + held, wanted - held, PROT_READ | PROT_WRITE) != 0)
        return FAIL(err, STK_NO_MEMORY, "cannot allocate %.0f MiB of host memory: %s",
                    (double)(wanted - held) / MEBIBYTE, strerror(errno));
    if (wanted < held) {
        madvise(memory->base + wanted, held - wanted, MADV_DONTNEED);
        mprotect(memory->base + wanted, held - wanted, PROT_NONE);
    }
    memory->committed_bytes = wanted;
    return true;
}

void cpu_region_release(device *dev, region *memory)
{
    (void)dev;
    if (memory->state)
        munmap(memory->state, memory->reserved_bytes + HUGE_PAGE_BYTES);
    *memory = (region){0};
}

void *cpu_host_allocate(device *dev, size_t bytes, stk_error *err)
{
    (void)dev;
    size_t rounded = ROUND_UP(MAX(bytes, 1), ALIGNMENT);
    void *memory = aligned_alloc(ALIGNMENT, rounded);
    if (!memory) {
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    return memset(memory, 0, rounded);
}

void cpu_host_free(device *dev, void *memory)
{
    (void)dev;
    free(memory);
}

void cpu_copy(device *dev, void *target, const void *source, size_t bytes)
{
    (void)dev;
    if (bytes > 0)
        memcpy(target, source, bytes);
}

typedef struct {
    const kernel_set *kernels;
    char *memory;
} probe;

static void fill_piece(const void *context, int task, int thread)
{
    (void)thread;
    const probe *job = context;
    memset(job->memory + (size_t)task * PROBE_PIECE_BYTES, task | 1, PROBE_PIECE_BYTES);
}

static void read_piece(const void *context, int task, int thread)
{
    (void)thread;
    const probe *job = context;
    job->kernels->stream(job->memory + (size_t)task * PROBE_PIECE_BYTES, PROBE_PIECE_BYTES);
}

bool cpu_measure_read_bandwidth(device *dev, double *bytes_per_second, stk_error *err)
{
    size_t total_bytes;
    size_t free_bytes;
    host_memory(&total_bytes, &free_bytes);
    int piece_count = (int)MAX(MIN(PROBE_BYTES, free_bytes / 2) / PROBE_PIECE_BYTES, 1);
    size_t bytes = (size_t)piece_count * PROBE_PIECE_BYTES;
    region memory = {0};
    if (!cpu_region_reserve(dev, &memory, bytes, err) || !cpu_region_resize(dev, &memory, bytes, err)) {
        cpu_region_release(dev, &memory);
        return false;
    }
    probe job = {dev->kernels, memory.base};
    thread_pool_run(dev->pool, fill_piece, &job, piece_count);
    *bytes_per_second = 0;
    for (int pass = 0; pass < PROBE_PASSES; pass++) {
        double start = clock_seconds();
        thread_pool_run(dev->pool, read_piece, &job, piece_count);
        double rate = (double)bytes / (clock_seconds() - start);
        *bytes_per_second = MAX(*bytes_per_second, rate);
    }
    cpu_region_release(dev, &memory);
    return true;
}
