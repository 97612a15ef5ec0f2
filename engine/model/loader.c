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
#include "engine/weights/quantize.h"
#include "engine/weights/row_reader.h"

enum {
    MAX_THREADS = 12,
    BYTES_PER_THREAD = 64 << 20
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
    size_t total_bytes; /* to upload, which is more than codes take once they are packed */

    pthread_mutex_t lock; /* for the rest */
    slice next;
    size_t done_bytes;
    stk_error failure;
} load_job;

typedef struct {
    load_job *job;
    const op_table *ops;
    uploader *up;
    row_reader reader;
    float *numbers; /* a row on its way to being quantised or turned */
    size_t number_capacity;
    stk_error err;
} worker;

static size_t row_bytes(const weight_part *part)
{
    return part->target ? matrix_upload_row_bytes(part->target) : sizeof(float);
}

static bool take_slice(load_job *job, slice *taken, size_t *done_bytes)
{
    pthread_mutex_lock(&job->lock);
    while (job->next.part < job->weights->part_count && job->weights->parts[job->next.part].absent)
        job->next.part++;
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

static bool load_rows(worker *self, const slice *rows)
{
    const part_source *source = &self->job->sources[rows->part];
    return row_reader_load(&self->reader, &source->stored,
                           source->first_row + rows->first_row * source->row_step,
                           (rows->row_count - 1) * source->row_step + 1, &self->err);
}

static bool read_numbers(worker *self, const slice *rows, dtype type, char *out)
{
    const part_source *source = &self->job->sources[rows->part];
    const stored_plane *values = &source->stored.values;
    size_t bytes = source->stored.columns * dtype_bytes(type);
    if (values->elements == ELEMENTS_FLOAT && values->type == type && !values->transposed &&
        values->unit_count == values->stored_unit_count && !source->stored.mask.tensor &&
        source->row_step == 1) {
        uint64_t first_row =
            (uint64_t)values->slab * values->line_count + source->first_row + rows->first_row;
        return safetensors_read(values->tensor, first_row * bytes, rows->row_count * bytes, out, &self->err);
    }
    if (!load_rows(self, rows))
        return false;
    for (int i = 0; i < rows->row_count; i++)
        row_reader_numbers(&self->reader, self->reader.first_row + i * source->row_step, type,
                           out + i * bytes);
    return true;
}

/* For a matrix whose rows can only be unpacked whole. */
static bool read_some_columns(worker *self, const weight_part *part, const slice *rows, char *out)
{
    const part_source *source = &self->job->sources[rows->part];
    size_t bytes = dtype_bytes(part->target->type);
    if (!ARRAY_RESERVE(self->numbers, self->number_capacity, (size_t)source->stored.columns))
        return FAIL_NO_MEMORY(&self->err);
    if (!load_rows(self, rows))
        return false;
    for (int i = 0; i < rows->row_count; i++, out += part->column_count * bytes) {
        row_reader_numbers(&self->reader, self->reader.first_row + i * source->row_step, part->target->type,
                           self->numbers);
        memcpy(out, (const char *)self->numbers + source->first_column * bytes, part->column_count * bytes);
    }
    return true;
}

/* Each stored row gives one element to each of the slice's. */
static bool read_turned(worker *self, const weight_part *part, const slice *rows, char *out)
{
    const part_source *source = &self->job->sources[rows->part];
    size_t bytes = dtype_bytes(part->target->type);
    if (!ARRAY_RESERVE(self->numbers, self->number_capacity, (size_t)part->row_count))
        return FAIL_NO_MEMORY(&self->err);
    if (!row_reader_load(&self->reader, &source->stored, source->first_row, part->column_count, &self->err))
        return false;
    for (int column = 0; column < part->column_count; column++) {
        row_reader_numbers(&self->reader, source->first_row + column, part->target->type, self->numbers);
        const char *values = (const char *)self->numbers + rows->first_row * bytes;
        for (size_t row = 0; row < (size_t)rows->row_count; row++)
            memcpy(out + (row * part->column_count + column) * bytes, values + row * bytes, bytes);
    }
    return true;
}

static bool read_codes(worker *self, const slice *rows, const matrix *target, void *buffer)
{
    const part_source *source = &self->job->sources[rows->part];
    if (!ARRAY_RESERVE(self->numbers, self->number_capacity, (size_t)target->columns + QUANTIZE_RUN))
        return FAIL_NO_MEMORY(&self->err);
    if (!load_rows(self, rows))
        return false;
    coded_rows out = matrix_coded_rows(target, buffer, rows->row_count);
    for (int i = 0; i < rows->row_count; i++) {
        int row = self->reader.first_row + i * source->row_step;
        if (source->stored.quantized.codes != CODES_NONE) {
            row_reader_codes(&self->reader, row, out);
        } else {
            row_reader_numbers(&self->reader, row, DTYPE_F32, self->numbers);
            if (!quantize_row(&target->quantized, self->numbers, target->columns, out))
                return FAIL(&self->err, STK_INVALID,
                            "the tensor %s has a weight that is infinite, huge or not a number",
                            source->stored.values.tensor->name);
        }
        out.scales += matrix_group_count(target);
        out.zeros += matrix_group_count(target);
        out.codes += target->columns;
    }
    return true;
}

/* Moves rows that were read one after another to the target's width, with zeros after each. */
static void widen_rows(const weight_part *part, int row_count, char *rows)
{
    size_t stored_bytes = part->column_count * dtype_bytes(part->target->type);
    size_t bytes = row_bytes(part);
    for (int row = row_count - 1; row >= 0; row--) {
        memmove(rows + row * bytes, rows + row * stored_bytes, stored_bytes);
        memset(rows + row * bytes + stored_bytes, 0, bytes - stored_bytes);
    }
}

static void send_padding(worker *self, const weight_part *part, const slice *rows)
{
    size_t bytes = rows->row_count * row_bytes(part);
    float *values = memset(self->ops->upload_buffer(self->up), 0, bytes);
    for (int i = 0; !part->target && i < rows->row_count; i++)
        values[i] = part->offset;
    if (part->target)
        self->ops->upload_rows(self->up, part->target, part->first_row + rows->first_row, rows->row_count);
    else
        self->ops->upload_bytes(self->up, part->vector + rows->first_row, bytes);
}

static bool send_matrix(worker *self, const weight_part *part, const slice *rows)
{
    const matrix *target = part->target;
    int first_row = part->first_row + rows->first_row;
    if (!self->job->sources) {
        /* This bound keeps the variance of a row that passes through. */
        float bound = sqrtf(3.0f / (float)MAX(target->columns, part->stored_columns));
        self->ops->upload_random(self->up, target, first_row, rows->row_count,
                                 hash_mix(rows->part, first_row), bound);
        return true;
    }
    if (target->column_order && first_row == 0) {
        size_t bytes = target->columns * sizeof *target->column_order;
        memcpy(self->ops->upload_buffer(self->up), self->job->sources[rows->part].stored.order, bytes);
        self->ops->upload_bytes(self->up, (void *)target->column_order, bytes);
    }
    void *buffer = self->ops->upload_buffer(self->up);
    bool is_wider = self->job->sources[rows->part].stored.columns > part->column_count;
    bool read = target->quantized.codes ? read_codes(self, rows, target, buffer)
                : part->turned          ? read_turned(self, part, rows, buffer)
                : is_wider              ? read_some_columns(self, part, rows, buffer)
                                        : read_numbers(self, rows, target->type, buffer);
    if (!read)
        return false;
    if (part->column_count < target->columns)
        widen_rows(part, rows->row_count, buffer);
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
        if (!read_numbers(self, rows, DTYPE_F32, (char *)values))
            return false;
        for (int i = 0; is_norm && i < rows->row_count; i++)
            values[i] += part->offset;
    }
    self->ops->upload_bytes(self->up, part->vector + rows->first_row, rows->row_count * sizeof(float));
    return true;
}

static void send_ropes(worker *self, const model_spec *spec, const stack_weights *weights)
{
    size_t bytes = spec->rope_count * sizeof *spec->ropes;
    if (bytes == 0)
        return;
    memcpy(self->ops->upload_buffer(self->up), spec->ropes, bytes);
    self->ops->upload_bytes(self->up, weights->ropes, bytes);
}

static bool send_slices(worker *self, bool leads)
{
    load_job *job = self->job;
    if (leads) {
        send_ropes(self, &job->plan->design->text, &job->weights->text);
        send_ropes(self, &job->plan->design->vision.tower, &job->weights->tower);
    }
    slice rows;
    for (size_t done_bytes; take_slice(job, &rows, &done_bytes);) {
        double share = (double)done_bytes / (double)job->total_bytes;
        size_t bytes = job->weights->bytes;
        if (leads && job->progress && !job->progress(job->context, (size_t)(share * (double)bytes), bytes))
            return FAIL(&self->err, STK_CANCELLED, "the load was cancelled");
        const weight_part *part = &job->weights->parts[rows.part];
        if (part->kind == PART_PADDING)
            send_padding(self, part, &rows);
        else if (!(part->target ? send_matrix(self, part, &rows) : send_vector(self, part, &rows)))
            return false;
    }
    return true;
}

/* The thread that leads is the caller's, and reports the progress. */
static void work(load_job *job, bool leads)
{
    const backend *target = job->plan->target;
    worker self = {.job = job, .ops = target->ops};
    self.up = target->ops->uploader_open(target->dev, &self.err);
    bool sent = self.up && send_slices(&self, leads);
    if (self.up)
        sent = target->ops->uploader_close(self.up, sent ? &self.err : NULL) && sent;
    row_reader_free(&self.reader);
    free(self.numbers);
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
    wanted = MIN(wanted, CEIL_DIV(job->total_bytes, BYTES_PER_THREAD));
    pthread_t followers[MAX_THREADS];
    size_t started = 0;
    while (started + 1 < wanted && pthread_create(&followers[started], NULL, follow, job) == 0)
        started++;
    work(job, true);
    for (size_t i = 0; i < started; i++)
        pthread_join(followers[i], NULL);
    return job->failure.status == STK_OK || FAIL(err, job->failure.status, "%s", job->failure.message);
}

bool load_weights(const model_weights *weights, const weights_plan *plan, const part_source *sources,
                  model_progress *progress, void *context, stk_error *err)
{
    load_job job = {
        .weights = weights,
        .plan = plan,
        .sources = sources,
        .progress = progress,
        .context = context,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    for (size_t i = 0; i < weights->part_count; i++)
        if (!weights->parts[i].absent)
            job.total_bytes += weights->parts[i].row_count * row_bytes(&weights->parts[i]);
    return run_job(&job, err);
}
