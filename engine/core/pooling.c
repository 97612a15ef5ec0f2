/* The tasks that a model's pooler does. */
#include "engine/core/pooling.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"

/* As in torch.nn.functional.normalize, so that a zero vector stays one. */
static const double least_length = 1e-12;

static bool start_choice(choice *self, const int32_t *tokens, int count, stk_error *err)
{
    const model_info *info = &self->owner->model->info;
    pooling_kind kind = info->pooling.kind;
    if (kind == POOLING_ALL && info->pooling.whole_prompts && count > info->max_output_rows)
        return FAIL(
            err, STK_INVALID,
            "This model gives rows for up to %d tokens, and the input has %d. Please reduce the length "
            "of the input.",
            info->max_output_rows, count);
    if (!choice_set_prompt(self, tokens, count, err))
        return false;
    sequence *item = &self->sequence;
    item->indivisible = info->pooling.whole_prompts;
    item->rows = kind == POOLING_FIRST || kind == POOLING_MEAN ? ROW_PER_CHUNK : ROW_PER_TOKEN;
    if (kind != POOLING_LAST)
        item->next_output = 0;
    return true;
}

bool pooling_prepare(request *self, const prompt *source, stk_error *err)
{
    const pooling_info *pooling = &self->model->info.pooling;
    const token_list *tokens = &source->tokens;
    int first_count = source->second_prompt > 0 ? source->second_prompt : (int)tokens->count;
    if (!request_make_choices(self, source->second_prompt > 0 ? 2 : 1, err) ||
        !start_choice(&self->choices[0], tokens->ids, first_count, err))
        return false;
    if (self->choice_count > 1 &&
        !start_choice(&self->choices[1], tokens->ids + first_count, (int)tokens->count - first_count, err))
        return false;
    self->choices[0].sequence.second_segment = source->second_segment;
    value_table *values = &self->values;
    *values = (value_table){.row_count = pooling->kind == POOLING_ALL ? first_count : self->choice_count,
                            .width = self->params->dimensions > 0 ? self->params->dimensions : pooling->width,
                            .labels = self->params->task == STK_TASK_SCORE ? NULL : pooling->labels};
    values->items = calloc((size_t)values->row_count * (size_t)values->width, sizeof *values->items);
    return values->items || FAIL_NO_MEMORY(err);
}

static float *row_of(const value_table *values, int index)
{
    return values->items + (size_t)index * (size_t)values->width;
}

void pooling_take_rows(choice *self, const step_sequence *chunk, const float *rows)
{
    const pooling_info *pooling = &self->owner->model->info.pooling;
    const value_table *values = &self->owner->values;
    size_t row_bytes = (size_t)values->width * sizeof *rows;
    int end = chunk->computed_count + chunk->token_count;
    if (pooling->kind == POOLING_ALL) {
        for (int i = 0; i < chunk->output_count; i++)
            memcpy(row_of(values, end - chunk->output_count + i), rows + (size_t)i * (size_t)pooling->width,
                   row_bytes);
    } else if (pooling->kind == POOLING_MEAN) {
        float share = (float)chunk->token_count / (float)self->sequence.prompt_count;
        float *sum = row_of(values, self->index);
        for (int i = 0; i < values->width; i++)
            sum[i] += share * rows[i];
    } else if (pooling->kind == POOLING_LAST || chunk->computed_count == 0) {
        memcpy(row_of(values, self->index), rows, row_bytes);
    }
}

static double dot(const float *left, const float *right, int width)
{
    double sum = 0;
    for (int i = 0; i < width; i++)
        sum += (double)left[i] * right[i];
    return sum;
}

static void normalize(float *row, int width)
{
    float scale = (float)(1 / fmax(sqrt(dot(row, row, width)), least_length));
    for (int i = 0; i < width; i++)
        row[i] *= scale;
}

void pooling_softmax(float *row, int width)
{
    float highest = -INFINITY;
    for (int i = 0; i < width; i++)
        highest = fmaxf(highest, row[i]);
    double total = 0;
    for (int i = 0; i < width; i++) {
        row[i] = expf(row[i] - highest);
        total += row[i];
    }
    for (int i = 0; i < width; i++)
        row[i] = (float)(row[i] / total);
}

static void activate(pooled_activation activation, float *row, int width)
{
    if (activation == POOLED_NORMALIZE)
        normalize(row, width);
    else if (activation == POOLED_SOFTMAX)
        pooling_softmax(row, width);
    for (int i = 0; activation == POOLED_SIGMOID && i < width; i++)
        row[i] = 1 / (1 + expf(-row[i]));
}

bool pooling_finish(request *self, stk_error *err)
{
    value_table *values = &self->values;
    bool compares = self->choice_count > 1;
    pooled_activation activation =
        self->params->raw_values ? POOLED_AS_IS : self->model->info.pooling.activation;
    for (int i = 0; i < values->row_count; i++) {
        float *row = row_of(values, i);
        if (!isfinite(dot(row, row, values->width)))
            return FAIL(err, STK_DEVICE,
                        "the model's output is not finite. If it runs in float16, try --dtype bfloat16");
        activate(compares ? POOLED_NORMALIZE : activation, row, values->width);
    }
    if (compares) {
        values->items[0] = (float)dot(row_of(values, 0), row_of(values, 1), values->width);
        values->row_count = 1;
        values->width = 1;
    }
    return true;
}
