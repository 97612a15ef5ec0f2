/* The rig for tests of the op table. */
#include "tests/unit/ops_rig.h"

#include <math.h>
#include <stdio.h>

#include "base/hash.h"
#include "tests/unit/check.h"

enum {
    GUARD_BYTES = 256,
    STAGING_BYTES = 8 << 20,
    TEST_THREADS = 3 /* divides nothing evenly */
};

static const size_t RESERVED_BYTES = (size_t)8 << 30;

bool rig_tests_gpu(void)
{
    const char *name = getenv("STOKER_TEST_DEVICE");
    return name && *name && strcmp(name, "cpu") != 0;
}

static void run_set(backend *opened, bool deterministic, void (*cases)(ops_rig *rig), int *failed_count)
{
    stk_error err;
    device_info info;
    opened->ops->describe(opened->dev, &info);
    ops_rig rig = {.ops = opened->ops, .dev = opened->dev, .kernels = info.kernels};
    rig.is_gpu = strcmp(rig.ops->name, "cpu") != 0;
    rig.deterministic = deterministic;
    require(rig.ops->region_reserve(rig.dev, &rig.memory, RESERVED_BYTES, &err), "%s", err.message);
    rig.staging = rig.ops->host_allocate(rig.dev, STAGING_BYTES, &err);
    require(rig.staging, "%s", err.message);
    rig.mark = rig.ops->fence_create(rig.dev, &err);
    require(rig.mark, "%s", err.message);

    cases(&rig);
    print_message("%s%s: %d cases, %d failed\n", rig.kernels, deterministic ? ", deterministic" : "",
                  rig.case_count, rig.failed_count);
    *failed_count += rig.failed_count;
    rig.ops->fence_free(rig.dev, rig.mark);
    rig.ops->host_free(rig.dev, rig.staging);
    rig.ops->region_release(rig.dev, &rig.memory);
    require(rig.case_count > 0, "the kernel set %s refused every case", rig.kernels);
}

void rig_run(void (*cases)(ops_rig *rig))
{
    static const device_options cpu_sets[] = {{.kernels = "portable", .deterministic = true},
                                              {.kernels = "avx2", .deterministic = true},
                                              {.kernels = "avx512", .deterministic = true},
                                              {.kernels = "avx512bf16", .deterministic = true},
                                              {.kernels = "amx", .deterministic = true},
                                              {.kernels = "amx"},
                                              {0}};
    static const device_options cuda_sets[] = {{.kernels = "sm80"},
                                               {.kernels = "sm90"},
                                               {.kernels = "sm80", .deterministic = true},
                                               {.kernels = "sm90", .deterministic = true},
                                               {0}};
    const char *name = rig_tests_gpu() ? getenv("STOKER_TEST_DEVICE") : "cpu";
    const device_options *sets = rig_tests_gpu() ? cuda_sets : cpu_sets;
    const char *only = getenv("STOKER_TEST_KERNELS");
    int failed_count = 0;
    int run_count = 0;
    for (int i = 0; sets[i].kernels; i++) {
        if (only && strcmp(only, sets[i].kernels) != 0)
            continue;
        stk_error err;
        backend opened;
        device_options options = sets[i];
        options.thread_count = TEST_THREADS;
        if (!backend_open(&opened, name, &options, &err)) {
            require(i > 0 && err.status == STK_UNSUPPORTED, "%s", err.message);
            print_message("%s: passed over: %s\n", options.kernels, err.message);
            continue;
        }
        run_set(&opened, options.deterministic, cases, &failed_count);
        run_count++;
        backend_close(&opened);
    }
    require(run_count > 0, "no kernel set ran");
    require(failed_count == 0, "%d cases failed", failed_count);
}

void rig_run_on_gpu(void (*cases)(ops_rig *rig))
{
    if (!rig_tests_gpu())
        skip_because("needs a GPU; run `make test-gpu`");
    rig_run(cases);
}

rig_level rig_begin(ops_rig *rig, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(rig->description, sizeof rig->description, format, arguments);
    va_end(arguments);
    rig->case_failed = false;
    rig->case_count++;
    return (rig_level){rig->used_bytes, rig->guard_count, rig->host_count};
}

void rig_end(ops_rig *rig, rig_level level)
{
    for (int i = 0; i < rig->guard_count; i++)
        rig->ops->copy_to_host(rig->dev, rig->staging + i * GUARD_BYTES, rig->guards[i], GUARD_BYTES);
    rig_wait(rig);
    for (int i = 0; i < rig->guard_count * GUARD_BYTES; i++)
        if ((unsigned char)rig->staging[i] != RIG_POISON)
            rig_expect(rig, false, "a write %s allocation %d", i / GUARD_BYTES % 2 ? "past" : "before",
                       i / GUARD_BYTES / 2);
    while (rig->host_count > level.host_count)
        rig->ops->host_free(rig->dev, rig->host_blocks[--rig->host_count]);
    rig->used_bytes = level.used_bytes;
    rig->guard_count = level.guard_count;
}

bool rig_expect(ops_rig *rig, bool condition, const char *format, ...)
{
    if (condition || rig->case_failed)
        return condition;
    char message[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    print_error("FAILED on %s: %s: %s\n", rig->kernels, rig->description, message);
    rig->case_failed = true;
    rig->failed_count++;
    return false;
}

bool rig_expect_near(ops_rig *rig, double actual, double expected, double tolerance, int row, int column)
{
    return fabs(actual - expected) <= tolerance ||
           rig_expect(rig, false, "row %d, column %d is %.7g, not %.7g within %.2g", row, column, actual,
                      expected, tolerance);
}

void *rig_host(ops_rig *rig, size_t bytes)
{
    stk_error err;
    require(rig->host_count < RIG_MAX_ALLOCATIONS, "too many host allocations");
    void *memory = rig->ops->host_allocate(rig->dev, MAX(bytes, 1), &err);
    require(memory, "%s", err.message);
    rig->host_blocks[rig->host_count++] = memory;
    return memset(memory, 0, bytes);
}

uint32_t rig_draw(ops_rig *rig, uint32_t limit)
{
    return (uint32_t)(hash_mix(1, rig->draws++) % limit);
}

float *rig_random(ops_rig *rig, size_t count, float bound, dtype type)
{
    enum {
        RUN = 256
    };
    float *values = rig_host(rig, count * sizeof *values);
    uint64_t seed = hash_mix(1, rig->draws++);
    for (size_t i = 0; i < count; i++)
        values[i] = bound * (2 * hash_uniform(seed, i) - 1);
    for (size_t i = 0; type != DTYPE_F32 && i < count; i += RUN) {
        uint16_t halves[RUN];
        dtype_convert(halves, type, values + i, DTYPE_F32, MIN(RUN, count - i));
        dtype_convert(values + i, DTYPE_F32, halves, type, MIN(RUN, count - i));
    }
    return values;
}

void rig_wait(ops_rig *rig)
{
    stk_error err;
    rig->ops->fence_record(rig->dev, rig->mark);
    require(rig->ops->fence_wait(rig->dev, rig->mark, &err), "%s: %s: %s", rig->kernels, rig->description,
            err.message);
}

static void fill(ops_rig *rig, char *target, size_t bytes, int byte)
{
    memset(rig->staging, byte, MIN(bytes, STAGING_BYTES));
    for (size_t done = 0; done < bytes; done += STAGING_BYTES)
        rig->ops->copy_to_device(rig->dev, target + done, rig->staging, MIN(bytes - done, STAGING_BYTES));
    rig_wait(rig);
}

void *rig_filled(ops_rig *rig, size_t bytes, int byte)
{
    stk_error err;
    require(rig->guard_count < 2 * RIG_MAX_ALLOCATIONS, "too many device allocations");
    char *start = rig->memory.base + rig->used_bytes;
    size_t span = ROUND_UP(bytes, GUARD_BYTES) + 2 * GUARD_BYTES;
    rig->used_bytes += span;
    if (rig->used_bytes > rig->memory.committed_bytes)
        require(rig->ops->region_resize(rig->dev, &rig->memory, rig->used_bytes, &err), "%s", err.message);
    fill(rig, start, span, RIG_POISON);
    if (byte != RIG_POISON)
        fill(rig, start + GUARD_BYTES, bytes, byte);
    rig->guards[rig->guard_count++] = start;
    rig->guards[rig->guard_count++] = start + GUARD_BYTES + bytes;
    return start + GUARD_BYTES;
}

void rig_write(ops_rig *rig, void *target, const void *source, size_t bytes)
{
    for (size_t done = 0; done < bytes; done += STAGING_BYTES) {
        size_t count = MIN(bytes - done, STAGING_BYTES);
        memcpy(rig->staging, (const char *)source + done, count);
        rig->ops->copy_to_device(rig->dev, (char *)target + done, rig->staging, count);
        rig_wait(rig);
    }
}

void *rig_put(ops_rig *rig, const void *source, size_t bytes)
{
    void *target = rig_filled(rig, bytes, RIG_POISON);
    rig_write(rig, target, source, bytes);
    return target;
}

void *rig_put_floats(ops_rig *rig, const float *values, size_t count, dtype type)
{
    void *converted = rig_host(rig, count * dtype_bytes(type));
    dtype_convert(converted, type, values, DTYPE_F32, count);
    return rig_put(rig, converted, count * dtype_bytes(type));
}

void *rig_get(ops_rig *rig, const void *source, size_t bytes)
{
    void *copy = rig_host(rig, bytes);
    rig->ops->copy_to_host(rig->dev, copy, source, bytes);
    rig_wait(rig);
    return copy;
}

float *rig_get_floats(ops_rig *rig, const void *source, size_t count, dtype type)
{
    float *values = rig_host(rig, count * sizeof *values);
    dtype_convert(values, DTYPE_F32, rig_get(rig, source, count * dtype_bytes(type)), type, count);
    return values;
}

const float *rig_put_matrix(ops_rig *rig, matrix *weight, float bound)
{
    stk_error err;
    size_t columns = (size_t)weight->columns;
    const float *values = rig_random(rig, weight->rows * columns, bound, weight->type);
    weight->data = rig_filled(rig, rig->ops->matrix_bytes(rig->dev, weight), RIG_POISON);
    uploader *up = rig->ops->uploader_open(rig->dev, &err);
    require(up, "%s", err.message);
    int most_rows =
        (int)MIN(UPLOAD_BYTES / (columns * dtype_bytes(weight->type)), (size_t)weight->rows / 2 + 1);
    for (int end = weight->rows; end > 0;) {
        int count = 1 + (int)rig_draw(rig, (uint32_t)MIN(most_rows, end));
        end -= count;
        dtype_convert(rig->ops->upload_buffer(up), weight->type, values + end * columns, DTYPE_F32,
                      count * columns);
        rig->ops->upload_rows(up, weight, end, count);
    }
    require(rig->ops->uploader_close(up, &err), "%s", err.message);
    return values;
}

rig_norm rig_put_norm(ops_rig *rig, norm_kind kind, int width, bool has_bias)
{
    /* Large enough that leaving it out shows. */
    rig_norm norm = {.host = {.kind = kind, .epsilon = 0.05f}};
    norm.device = norm.host;
    if (kind == NORM_NONE)
        return norm;
    float *weight = rig_random(rig, (size_t)width, 0.5f, DTYPE_F32);
    for (int i = 0; i < width; i++)
        weight[i] += 1;
    norm.host.weight = weight;
    norm.device.weight = rig_put(rig, weight, (size_t)width * sizeof(float));
    if (has_bias) {
        norm.host.bias = rig_random(rig, (size_t)width, 0.5f, DTYPE_F32);
        norm.device.bias = rig_put(rig, norm.host.bias, (size_t)width * sizeof(float));
    }
    return norm;
}

void reference_norm(const norm_weights *norm, const float *input, int width, double *output)
{
    double mean = 0;
    for (int i = 0; norm->kind == NORM_LAYER && i < width; i++)
        mean += input[i] / (double)width;
    double variance = 0;
    for (int i = 0; i < width; i++)
        variance += (input[i] - mean) * (input[i] - mean) / width;
    double deviation = sqrt(variance + norm->epsilon);
    for (int i = 0; i < width; i++) {
        output[i] = norm->kind == NORM_NONE ? input[i] : (input[i] - mean) / deviation * norm->weight[i];
        output[i] += norm->bias ? norm->bias[i] : 0;
    }
}

uint64_t hash_floats(const float *values, size_t count)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        hash = hash_mix(hash, bits);
    }
    return hash;
}

double rounding_error(dtype type)
{
    static const double errors[] = {
        [DTYPE_F32] = 0x1p-18, [DTYPE_BF16] = 0x1p-8, [DTYPE_F16] = 0x1p-11, [DTYPE_FP8] = 0x1p-4};
    return errors[type];
}
