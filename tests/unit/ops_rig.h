/* Runs cases through the op table, on every kernel set of the device that STOKER_TEST_DEVICE names ("cpu"
 * unless set), or on the one that STOKER_TEST_KERNELS names. On a GPU each also runs in its deterministic
 * mode. A case that fails is printed, and the rest still run. */
#ifndef STOKER_TESTS_UNIT_OPS_RIG_H
#define STOKER_TESTS_UNIT_OPS_RIG_H

#include "base/array.h"
#include "kernels/backend.h"

enum {
    RIG_MAX_ALLOCATIONS = 128,
    RIG_POISON = 0xFF /* a NaN in every floating-point type */
};

typedef struct {
    const op_table *ops;
    device *dev;
    const char *kernels;
    bool is_gpu;
    bool deterministic; /* a row's results do not depend on its batch */

    region memory;
    size_t used_bytes;
    char *guards[2 * RIG_MAX_ALLOCATIONS];
    int guard_count;
    void *host_blocks[RIG_MAX_ALLOCATIONS];
    int host_count;
    char *staging;
    fence *mark;
    uint64_t draws;

    char description[512];
    bool case_failed;
    int case_count;
    int failed_count;
} ops_rig;

/* What has been allocated so far, to go back to. */
typedef struct {
    size_t used_bytes;
    int guard_count;
    int host_count;
} rig_level;

bool rig_tests_gpu(void);
/* Calls `cases` once for each kernel set. Fails the test if a case failed, or a set ran none. */
void rig_run(void (*cases)(ops_rig *rig));
/* The same, or it skips the test. */
void rig_run_on_gpu(void (*cases)(ops_rig *rig));
rig_level rig_begin(ops_rig *rig, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Checks the guard bytes, and frees what was allocated since the case began. */
void rig_end(ops_rig *rig, rig_level level);
/* Only a case's first failure is printed. Both return the condition. */
bool rig_expect(ops_rig *rig, bool condition, const char *format, ...) __attribute__((format(printf, 3, 4)));
bool rig_expect_near(ops_rig *rig, double actual, double expected, double tolerance, int row, int column);

/* Zeroed memory that both sides can reach. */
void *rig_host(ops_rig *rig, size_t bytes);
/* Uniform in [-bound, bound], and exact in `type`. */
float *rig_random(ops_rig *rig, size_t count, float bound, dtype type);
uint32_t rig_draw(ops_rig *rig, uint32_t limit);

/* Device memory, between guard bytes. */
void *rig_filled(ops_rig *rig, size_t bytes, int byte);
void *rig_put(ops_rig *rig, const void *source, size_t bytes);
void *rig_put_floats(ops_rig *rig, const float *values, size_t count, dtype type);
void rig_write(ops_rig *rig, void *target, const void *source, size_t bytes);
void *rig_get(ops_rig *rig, const void *source, size_t bytes);
float *rig_get_floats(ops_rig *rig, const void *source, size_t count, dtype type);
void rig_wait(ops_rig *rig);

/* Gives `weight` random rows, sent out of order in runs of uneven length. Returns them as floats. */
const float *rig_put_matrix(ops_rig *rig, matrix *weight, float bound);

/* A random norm, on both sides. */
typedef struct {
    norm_weights host;
    norm_weights device;
} rig_norm;

rig_norm rig_put_norm(ops_rig *rig, norm_kind kind, int width, bool has_bias);
void reference_norm(const norm_weights *norm, const float *input, int width, double *output);
uint64_t hash_floats(const float *values, size_t count);
/* The relative error of one rounding to `type`; for float32, of a long sum. */
double rounding_error(dtype type);

#endif
