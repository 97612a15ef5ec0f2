/* The attention op takes a query with each key. So it runs over the source's rows, of which the first few in
 * each sequence carry the real queries, and the others zeros whose results are dropped. */
#include "engine/model/cross.h"

typedef struct {
    char *keys_and_values;
    char *qkv;
    char *attended;
} cross_space;

void cross_add_weights(layout *self, const layer_spec *spec, cross_weights *weights)
{
    int hidden_size = self->spec->hidden_size;
    int width = spec->attention.head_count * spec->attention.head_size;
    bool bias = spec->attention.qkv_bias;
    layout_projection(
        self, &weights->query,
        (projection_shape){.columns = hidden_size, .bias = bias, .pieces = {{ROLE_CROSS_QUERY, width}}});
    layout_projection(self, &weights->keys_and_values,
                      (projection_shape){
                          .columns = spec->cross_width,
                          .bias = bias,
                          .pieces = {{ROLE_CROSS_KEY, width}, {ROLE_CROSS_VALUE, width}},
                      });
    layout_projection(self, &weights->output,
                      (projection_shape){
                          .columns = width,
                          .bias = spec->attention.output_bias,
                          .pieces = {{ROLE_CROSS_OUTPUT, hidden_size}},
                      });
    weights->norm = layout_norm(self, ROLE_CROSS_NORM, hidden_size);
}

/* A row's queries, or its keys. All of the stack's layers have one shape. */
static size_t heads_bytes(const stack *self)
{
    const attention_spec *attention = &self->spec->layers[0].attention;
    return dtype_bytes(self->activation_type) * attention->head_count * attention->head_size;
}

static cross_space lay_out(const stack *self, int row_count, arena *memory)
{
    size_t bytes = row_count * heads_bytes(self);
    cross_space space;
    space.keys_and_values = arena_take(memory, 2 * bytes);
    space.qkv = arena_take(memory, 3 * bytes);
    space.attended = arena_take(memory, bytes);
    return space;
}

size_t cross_work_bytes(const stack *self, int row_count)
{
    arena memory = {0};
    lay_out(self, row_count, &memory);
    return memory.used_bytes;
}

size_t cross_scratch_bytes(const stack *self, int row_count)
{
    size_t most = 0;
    for (int i = 0; i < self->spec->layer_count; i++) {
        size_t bytes = stack_scratch_bytes(self, &self->weights->layers[i].cross.keys_and_values, row_count);
        most = MAX(most, bytes);
    }
    return most;
}

static void fill_qkv(const stack_pass *self, const cross_weights *weights, const cross_space *space)
{
    const backend *target = self->stack->target;
    const attention_batch *batch = &self->cross.site.batch;
    size_t bytes = heads_bytes(self->stack);
    activations projected = {space->keys_and_values, self->stack->activation_type};
    linear_args keys = stack_from_residual(self, (norm_weights){0}, &weights->keys_and_values, projected);
    keys.row_count = batch->token_count;
    keys.input.data = self->cross.rows;
    target->ops->linear(target->dev, &keys);
    linear_args queries = stack_from_residual(self, weights->norm, &weights->query, self->space.expanded);
    target->ops->linear(target->dev, &queries);

    target->ops->move(target->dev, &(move_args){batch->token_count, 2 * bytes, space->keys_and_values,
                                                2 * bytes, space->qkv + bytes, 3 * bytes});
    target->ops->move(target->dev, &(move_args){batch->token_count, bytes, NULL, 0, space->qkv, 3 * bytes});
    int query_count = self->token_count / batch->sequence_count;
    size_t key_count = batch->token_count / batch->sequence_count;
    for (size_t i = 0; i < (size_t)batch->sequence_count; i++)
        target->ops->move(target->dev,
                          &(move_args){
                              .row_count = query_count,
                              .row_bytes = bytes,
                              .source = (char *)self->space.expanded.data + i * query_count * bytes,
                              .source_stride_bytes = bytes,
                              .target = space->qkv + i * key_count * 3 * bytes,
                              .target_stride_bytes = 3 * bytes,
                          });
}

void cross_run(const stack_pass *self, int index)
{
    const backend *target = self->stack->target;
    const attention_site *site = &self->cross.site;
    dtype type = self->stack->activation_type;
    cross_space space = lay_out(self->stack, site->batch.token_count, &(arena){.base = self->cross.work});
    fill_qkv(self, &self->stack->weights->layers[index].cross, &space);
    target->ops->attention(target->dev, &(attention_args){
                                            .shape = site->shape,
                                            .batch = site->batch,
                                            .plan = site->plan,
                                            .qkv = {space.qkv, type},
                                            .scale = self->stack->spec->layers[index].attention.scale,
                                            .cache = site->cache,
                                            .block_stride_bytes = site->block_stride_bytes,
                                            .output = {space.attended, type},
                                            .scratch = site->scratch,
                                        });
    int count = site->batch.sequence_count;
    size_t kept_bytes = self->token_count / count * heads_bytes(self->stack);
    target->ops->move(target->dev,
                      &(move_args){
                          .row_count = count,
                          .row_bytes = kept_bytes,
                          .source = space.attended,
                          .source_stride_bytes = site->batch.token_count / count * heads_bytes(self->stack),
                          .target = self->space.attended.data,
                          .target_stride_bytes = kept_bytes,
                      });
}
