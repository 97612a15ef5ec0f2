/* Running ops by themselves on random data, to time them. It needs the device to itself. The first failure is
 * recorded and later calls do nothing, so a trial is written straight through and checks `failed` before it
 * uses what it was given. */
#ifndef STOKER_ENGINE_TRIALS_TRIAL_H
#define STOKER_ENGINE_TRIALS_TRIAL_H

#include "kernels/backend.h"

typedef struct {
    const op_table *ops;
    device *dev;
    region memory;
    size_t used_bytes; /* may be set back, to free what was taken since */
    fence *mark;
    char *staging;
    double round_seconds; /* the least that trial_time() lets a round take */
    bool failed;
    stk_error *err;
} trial;

/* To be closed even if it fails. */
void trial_open(trial *self, const backend *target, stk_error *err);
void trial_close(trial *self);
/* Which gets smaller cases than a GPU. */
bool trial_is_on_cpu(const trial *self);

void *trial_take(trial *self, size_t bytes);
/* NULL writes zeros. */
void trial_write(trial *self, void *target, const void *source, size_t bytes);
void trial_read(trial *self, void *target, const void *source, size_t bytes);
/* A copy on the device; zeros for NULL. */
void *trial_put(trial *self, const void *source, size_t bytes);
/* Gives the weight memory, and numbers in [-bound, bound]. */
void trial_random_matrix(trial *self, matrix *weight, float bound);
/* Of variance 1. */
activations trial_random_rows(trial *self, int row_count, int width, dtype type);
float *trial_random_floats(trial *self, size_t count, float low, float high);

/* Queues one use of an op. Successive turns should read different data. */
typedef void trial_body(const void *context, int turn);

enum {
    TRIAL_TURNS = 8
};

/* The seconds that one use takes: the median of several rounds, each of TRIAL_TURNS or a multiple. */
double trial_time(trial *self, trial_body *body, const void *context);

#endif
