/* Opening the CPU device, choosing its kernel set, and its op table. */
#include "kernels/cpu/cpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/device.h"
#include "kernels/cpu/host.h"

enum {
    MAX_THREADS = 1024,
    MAX_KERNEL_SETS = 5
};

struct fence {
    bool out_of_memory;
};

/* Gives `count` if none has that name. */
static int find_kernel_set(const kernel_set *const *sets, int count, const char *name)
{
    int index = 0;
    while (index < count && strcmp(sets[index]->name, name) != 0)
        index++;
    return index;
}

/* The sets that this processor runs, from the slowest to the fastest. Asking for AMX cannot be undone, so it
 * is left out if `wanted` names another. */
static int usable_kernel_sets(const char *wanted, const kernel_set *sets[MAX_KERNEL_SETS])
{
    int count = 0;
    sets[count++] = &portable_kernels;
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return count;
    sets[count++] = &avx2_kernels;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl"))
        return count;
    sets[count++] = &avx512_kernels;
    if (!__builtin_cpu_supports("avx512bf16") || !__builtin_cpu_supports("avx512vnni"))
        return count;
    sets[count++] = &avx512bf16_kernels;
    if ((!wanted || find_kernel_set(sets, count, wanted) == count) && host_grants_amx())
        sets[count++] = &amx_kernels;
#else
    (void)wanted;
#endif
    return count;
}

static const kernel_set *choose_kernel_set(const char *name, stk_error *err)
{
    const kernel_set *sets[MAX_KERNEL_SETS];
    int count = usable_kernel_sets(name, sets);
    int index = name ? find_kernel_set(sets, count, name) : count - 1;
    if (index < count)
        return sets[index];
    char names[64] = "";
    for (int i = 0; i < count; i++) {
        size_t length = strlen(names);
        snprintf(names + length, sizeof names - length, "%s%s", i ? ", " : "", sets[i]->name);
    }
    error_set(err, STK_UNSUPPORTED, "this processor has no kernel set \"%s\"; it runs %s", name, names);
    return NULL;
}

static void close_device(device *dev)
{
    if (!dev)
        return;
    thread_pool_close(dev->pool);
    free(dev->sampling_rows);
    free(dev);
}

static device *open_device(const device_options *options, stk_error *err)
{
    if (options->thread_count < 0 || options->thread_count > MAX_THREADS) {
        error_set(err, STK_INVALID, "--threads is %d; give 1 to %d", options->thread_count, MAX_THREADS);
        return NULL;
    }
    const kernel_set *kernels = choose_kernel_set(options->kernels, err);
    if (!kernels)
        return NULL;
    device *dev = calloc(1, sizeof *dev);
    if (!dev) {
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    dev->kernels = kernels;
    dev->deterministic = options->deterministic;
    dev->thread_count = options->thread_count ? options->thread_count : host_core_count();
    host_processor_name(dev->name, sizeof dev->name);
    dev->pool = thread_pool_open(dev->thread_count, err);
    if (!dev->pool) {
        close_device(dev);
        return NULL;
    }
    return dev;
}

static void describe(device *dev, device_info *info)
{
    *info = (device_info){.kernels = dev->kernels->name, .thread_count = dev->thread_count};
    memcpy(info->name, dev->name, sizeof info->name);
    host_memory(&info->total_bytes, &info->free_bytes);
}

static bool activation_type(dtype weight_type, dtype *type, stk_error *err)
{
    (void)weight_type;
    (void)err;
    *type = DTYPE_F32;
    return true;
}

static fence *fence_create(device *dev, stk_error *err)
{
    return cpu_host_allocate(dev, sizeof(fence), err);
}

static void fence_record(device *dev, fence *mark)
{
    mark->out_of_memory = dev->out_of_memory;
    dev->out_of_memory = false;
}

static bool fence_reached(device *dev, fence *mark)
{
    (void)dev;
    (void)mark;
    return true;
}

static bool fence_wait(device *dev, fence *mark, stk_error *err)
{
    (void)dev;
    return mark->out_of_memory ? FAIL_NO_MEMORY(err) : true;
}

static void fence_free(device *dev, fence *mark)
{
    cpu_host_free(dev, mark);
}

const op_table cpu_ops = {
    .build_id = OPS_BUILD_ID,
    .name = "cpu",
    .open = open_device,
    .close = close_device,
    .describe = describe,
    .measure_read_bandwidth = cpu_measure_read_bandwidth,
    .activation_type = activation_type,
    .check_matrix = cpu_check_matrix,
    .check_attention = cpu_check_attention,
    .region_reserve = cpu_region_reserve,
    .region_resize = cpu_region_resize,
    .region_release = cpu_region_release,
    .host_allocate = cpu_host_allocate,
    .host_free = cpu_host_free,
    .matrix_bytes = cpu_matrix_bytes,
    .uploader_open = cpu_uploader_open,
    .upload_buffer = cpu_upload_buffer,
    .upload_rows = cpu_upload_rows,
    .upload_bytes = cpu_upload_bytes,
    .upload_random = cpu_upload_random,
    .uploader_close = cpu_uploader_close,
    .copy_to_device = cpu_copy,
    .copy_to_host = cpu_copy,
    .linear_scratch_bytes = cpu_linear_scratch_bytes,
    .adapter_scratch_bytes = cpu_adapter_scratch_bytes,
    .latent_work_bytes = cpu_latent_work_bytes,
    .delta_scratch_bytes = cpu_delta_scratch_bytes,
    .experts_scratch_bytes = cpu_experts_scratch_bytes,
    .attention_scratch_bytes = cpu_attention_scratch_bytes,
    .attention_plan_bytes = cpu_attention_plan_bytes,
    .attention_plan = cpu_attention_plan,
    .embed = cpu_embed,
    .pool = cpu_pool,
    .move = cpu_move,
    .norm = cpu_norm,
    .linear = cpu_linear,
    .experts = cpu_experts,
    .rope_table = cpu_rope_table,
    .attention = cpu_attention,
    .latent_attention = cpu_latent_attention,
    .gated_delta = cpu_gated_delta,
    .sample = cpu_sample,
    .fence_create = fence_create,
    .fence_record = fence_record,
    .fence_reached = fence_reached,
    .fence_wait = fence_wait,
    .fence_free = fence_free,
};
