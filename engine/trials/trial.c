/* Memory and timing for trials. Where the back end has graphs, a round replays one, as a step does. */
#include "engine/trials/trial.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/sort.h"

enum {
    ALIGNMENT = 256,
    ROUNDS = 5
};

static const double USUAL_ROUND_SECONDS = 0.002;

void trial_open(trial *self, const backend *target, stk_error *err)
{
    *self = (trial){.ops = target->ops, .dev = target->dev, .round_seconds = USUAL_ROUND_SECONDS, .err = err};
    device_info info;
    self->ops->describe(self->dev, &info);
    if (self->ops->region_reserve(self->dev, &self->memory, info.total_bytes, err))
        self->mark = self->ops->fence_create(self->dev, err);
    self->staging = self->mark ? self->ops->host_allocate(self->dev, UPLOAD_BYTES, err) : NULL;
    self->failed = !self->staging;
}

void trial_close(trial *self)
{
    self->ops->host_free(self->dev, self->staging);
    self->ops->fence_free(self->dev, self->mark);
    self->ops->region_release(self->dev, &self->memory);
}

bool trial_is_on_cpu(const trial *self)
{
    return strcmp(self->ops->name, "cpu") == 0;
}

/* Spins, since waking up would count as the op's time. */
static void finish_queue(trial *self)
{
    self->ops->fence_record(self->dev, self->mark);
    while (!self->ops->fence_reached(self->dev, self->mark))
        continue;
    self->failed |= !self->ops->fence_wait(self->dev, self->mark, self->err);
}

void *trial_take(trial *self, size_t bytes)
{
    size_t start = self->used_bytes;
    self->used_bytes += ROUND_UP(bytes, ALIGNMENT);
    if (!self->failed && self->used_bytes > self->memory.committed_bytes)
        self->failed = !self->ops->region_resize(self->dev, &self->memory, self->used_bytes, self->err);
    return self->failed ? NULL : self->memory.base + start;
}

void trial_write(trial *self, void *target, const void *source, size_t bytes)
{
    for (size_t done = 0; done < bytes && !self->failed; done += UPLOAD_BYTES) {
        size_t count = MIN(bytes - done, UPLOAD_BYTES);
        if (source)
            memcpy(self->staging, (const char *)source + done, count);
        else
            memset(self->staging, 0, count);
        self->ops->copy_to_device(self->dev, (char *)target + done, self->staging, count);
        finish_queue(self);
    }
}

void trial_read(trial *self, void *target, const void *source, size_t bytes)
{
    for (size_t done = 0; done < bytes && !self->failed; done += UPLOAD_BYTES) {
        size_t count = MIN(bytes - done, UPLOAD_BYTES);
        self->ops->copy_to_host(self->dev, self->staging, (const char *)source + done, count);
        finish_queue(self);
        memcpy((char *)target + done, self->staging, count);
    }
}

void *trial_put(trial *self, const void *source, size_t bytes)
{
    void *target = trial_take(self, bytes);
    trial_write(self, target, source, bytes);
    return target;
}

void trial_random_matrix(trial *self, matrix *weight, float bound)
{
    weight->data = trial_take(self, self->ops->matrix_bytes(self->dev, weight));
    uploader *up = self->failed ? NULL : self->ops->uploader_open(self->dev, self->err);
    if (up)
        self->ops->upload_random(up, weight, 0, weight->rows * MAX(weight->expert_count, 1), self->used_bytes,
                                 bound);
    self->failed = !up || !self->ops->uploader_close(up, self->err);
}

activations trial_random_rows(trial *self, int row_count, int width, dtype type)
{
    matrix rows = {.rows = row_count, .columns = width, .type = type};
    trial_random_matrix(self, &rows, sqrtf(3));
    return (activations){rows.data, type};
}

float *trial_random_floats(trial *self, size_t count, float low, float high)
{
    float *values = self->failed ? NULL : malloc(count * sizeof *values);
    if (!values) {
        self->failed = self->failed || !FAIL_NO_MEMORY(self->err);
        return NULL;
    }
    for (size_t i = 0; i < count; i++)
        values[i] = low + (high - low) * hash_uniform(self->used_bytes, i);
    float *copy = trial_put(self, values, count * sizeof *values);
    free(values);
    return copy;
}

static void queue_turns(trial_body *body, const void *context)
{
    for (int turn = 0; turn < TRIAL_TURNS; turn++)
        body(context, turn);
}

double trial_time(trial *self, trial_body *body, const void *context)
{
    graph *recorded = NULL;
    if (!self->failed && self->ops->graph_begin) {
        self->ops->graph_begin(self->dev);
        queue_turns(body, context);
        recorded = self->ops->graph_end(self->dev, self->err);
        self->failed = !recorded;
    }
    double seconds[1 + ROUNDS] = {0}; /* the first round warms up, and sizes the others */
    for (int round = 0; round <= ROUNDS && !self->failed; round++) {
        int repeats = round == 0 ? 1 : (int)ceil(self->round_seconds / (seconds[0] * TRIAL_TURNS));
        double start = clock_seconds();
        for (int i = 0; i < repeats; i++) {
            if (recorded)
                self->ops->graph_launch(self->dev, recorded);
            else
                queue_turns(body, context);
        }
        finish_queue(self);
        seconds[round] = (clock_seconds() - start) / (repeats * TRIAL_TURNS);
    }
    if (recorded)
        self->ops->graph_free(self->dev, recorded);
    qsort(seconds + 1, ROUNDS, sizeof *seconds, doubles_ascending);
    return seconds[1 + ROUNDS / 2];
}
