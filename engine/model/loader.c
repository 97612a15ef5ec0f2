/* Cuts the parts into slices of one upload each, which threads take in turn. A slice that needs no conversion
 * is read straight into the upload buffer. */
#include "engine/model/loader.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/hash.h"
#include "engine/model/binding.h"

enum {
    MAX_THREADS = 12,
    BYTES_PER_THREAD = 64 << 20,
    STAGING_BYTES = 2 * UPLOAD_BYTES /* a slice may be stored twice as wide as it is sent */
};

typedef struct {
    size_t part;
    int first_row;
    int row_count;
} slice;

typedef struct {
    const model_weights *weights;
    const weights_plan *plan;
    const part_source *sources; /* NULL for random weights */
    model_progress *progress;
    void *context;

    pthread_mutex_t lock; /* for the rest */
    slice next;
    size_t done_bytes;
    stk_error failure;
} load_job;

typedef struct {
    load_job *job;
    const op_table *ops;
    uploader *up;
    char *staging;
    stk_error err;
} worker;

static size_t row_bytes(const weight_part *part)
{
    return part->target ? matrix_upload_row_bytes(part->target) : sizeof(float);
}

static bool take_slice(load_job *job, slice *taken, size_t *done_bytes)
{
    pthread_mutex_lock(&job->lock);
    bool more = job->failure.status == STK_OK && job->next.part < job->weights->part_count;
    if (more) {
        const weight_part *part = &job->weights->parts[job->next.part];
        *taken = job->next;
        taken->row_count = MIN(part->row_count - taken->first_row, (int)(UPLOAD_BYTES / row_bytes(part)));
        job->next.first_row += taken->row_count;
        if (job->next.first_row == part->row_count)
            job->next = (slice){.part = taken->part + 1};
        *done_bytes = job->done_bytes;
        job->done_bytes += taken->row_count * row_bytes(part);
    }
    pthread_mutex_unlock(&job->lock);
    return more;
}

static bool read_transposed(worker *self, const part_source *source, const slice *rows, dtype type, char *out)
{
    int64_t column_count = source->tensor->shape[0];
    size_t stored_bytes = dtype_bytes(source->type);
    size_t bytes = dtype_bytes(type);
    for (int64_t column = 0; column < column_count; column++) {
        uint64_t offset = (column * source->tensor->shape[1] + rows->first_row) * stored_bytes;
        if (!safetensors_read(source->tensor, offset, rows->row_count * stored_bytes, self->staging,
                              &self->err))
            return false;
        for (int row = 0; row < rows->row_count; row++)
            dtype_convert(out + (row * column_count + column) * bytes, type,
                          self->staging + row * stored_bytes, source->type, 1);
    }
    return true;
}

static bool read_rows(worker *self, const slice *rows, size_t columns, dtype type, void *out)
{
    const part_source *source = &self->job->sources[rows->part];
    if (source->transposed)
        return read_transposed(self, source, rows, type, out);
    size_t stored_row_bytes = columns * dtype_bytes(source->type);
    void *first_stop = source->type == type ? out : self->staging;
    if (!safetensors_read(source->tensor, rows->first_row * stored_row_bytes,
                          rows->row_count * stored_row_bytes, first_stop, &self->err))
        return false;
    if (first_stop != out)
        dtype_convert(out, type, first_stop, source->type, rows->row_count * columns);
    return true;
}

static bool send_matrix(worker *self, const weight_part *part, const slice *rows)
{
    const matrix *target = part->target;
    int first_row = part->first_row + rows->first_row;
    if (!self->job->sources) {
        /* This bound keeps the variance of a row that passes through. */
        float bound = sqrtf(3.0f / (float)target->columns);
        self->ops->upload_random(self->up, target, first_row, rows->row_count,
                                 hash_mix(rows->part, first_row), bound);
        return true;
    }
    if (!read_rows(self, rows, target->columns, target->type, self->ops->upload_buffer(self->up)))
        return false;
    self->ops->upload_rows(self->up, target, first_row, rows->row_count);
    return true;
}

static bool send_vector(worker *self, const weight_part *part, const slice *rows)
{
    float *values = self->ops->upload_buffer(self->up);
    bool is_norm = part->kind == PART_NORM_WEIGHT;
    if (!self->job->sources) {
        for (int i = 0; i < rows->row_count; i++)
            values[i] = (is_norm ? 0.9f : -0.1f) + 0.2f * hash_uniform(rows->part, i);
    } else {
        if (!read_rows(self, rows, 1, DTYPE_F32, values))
            return false;
        for (int i = 0; is_norm && i < rows->row_count; i++)
            values[i] += self->job->plan->spec->norm_weight_offset;
    }
    self->ops->upload_bytes(self->up, part->vector + rows->first_row, rows->row_count * sizeof(float));
    return true;
}

static void send_ropes(worker *self)
{
    const model_spec *spec = self->job->plan->spec;
    for (int i = 0; i < spec->rope_count; i++) {
        size_t bytes = sizeof spec->ropes[i].frequencies;
        memcpy(self->ops->upload_buffer(self->up), spec->ropes[i].frequencies, bytes);
        self->ops->upload_bytes(self->up, self->job->weights->rope_frequencies[i], bytes);
    }
}

static bool send_slices(worker *self, bool leads)
{
    load_job *job = self->job;
    if (leads)
        send_ropes(self);
    slice rows;
    for (size_t done_bytes; take_slice(job, &rows, &done_bytes);) {
        if (leads && job->progress &&
            !job->progress(job->context, MIN(done_bytes, job->weights->bytes), job->weights->bytes))
            return FAIL(&self->err, STK_CANCELLED, "the load was cancelled");
        const weight_part *part = &job->weights->parts[rows.part];
        if (!(part->target ? send_matrix(self, part, &rows) : send_vector(self, part, &rows)))
            return false;
    }
    return true;
}

/* The thread that leads is the caller's, and reports the progress. */
static void work(load_job *job, bool leads)
{
    const backend *target = job->plan->target;
    worker self = {.job = job, .ops = target->ops, .staging = malloc(STAGING_BYTES)};
    self.up = target->ops->uploader_open(target->dev, &self.err);
    bool sent = self.up && (self.staging ? send_slices(&self, leads) : FAIL_NO_MEMORY(&self.err));
    if (self.up)
        sent = target->ops->uploader_close(self.up, sent ? &self.err : NULL) && sent;
    free(self.staging);
    pthread_mutex_lock(&job->lock);
    if (!sent && job->failure.status == STK_OK)
        job->failure = self.err;
    pthread_mutex_unlock(&job->lock);
}

static void *follow(void *job)
{
    work(job, false);
    return NULL;
}

static bool run_job(load_job *job, stk_error *err)
{
    cpu_set_t cores;
    size_t wanted = sched_getaffinity(0, sizeof cores, &cores) == 0 ? MIN(CPU_COUNT(&cores), MAX_THREADS) : 1;
    wanted = MIN(wanted, CEIL_DIV(job->weights->bytes, BYTES_PER_THREAD));
    pthread_t followers[MAX_THREADS];
    size_t started = 0;
    while (started + 1 < wanted && pthread_create(&followers[started], NULL, follow, job) == 0)
        started++;
    work(job, true);
    for (size_t i = 0; i < started; i++)
        pthread_join(followers[i], NULL);
    return job->failure.status == STK_OK || FAIL(err, job->failure.status, "%s", job->failure.message);
}

bool load_weights(const model_weights *weights, const weights_plan *plan, const char *folder,
                  model_progress *progress, void *context, stk_error *err)
{
    load_job job = {
        .weights = weights,
        .plan = plan,
        .progress = progress,
        .context = context,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    if (!folder)
        return run_job(&job, err);
    checkpoint *stored = checkpoint_open(folder, err);
    if (!stored)
        return false;
    part_source *sources = calloc(weights->part_count, sizeof *sources);
    job.sources = sources;
    bool loaded = sources ? bind_weights(weights, plan, stored, sources, err) && run_job(&job, err)
                          : FAIL_NO_MEMORY(err);
    free(sources);
    checkpoint_close(stored);
    return loaded;
}
