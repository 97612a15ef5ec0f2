/* A chain has few rows beside the layers before it, so all of its results are float32. */
#include "engine/model/dense.h"

dense_pass dense_lay_out(const stack *owner, const dense_chain *chain, const projection *weights,
                         int row_count, arena *memory)
{
    dense_pass pass = {.chain = chain, .weights = weights, .row_count = row_count};
    size_t scratch = 0;
    for (int i = 0; i < chain->count; i++) {
        pass.outputs[i] = arena_take(memory, sizeof(float) * row_count * chain->layers[i].width);
        size_t bytes = stack_scratch_bytes(owner, &weights[i], row_count);
        scratch = MAX(scratch, bytes);
    }
    pass.scratch = arena_take(memory, scratch);
    return pass;
}

float *dense_run(const backend *target, const dense_pass *self, norm_weights norm, float *input)
{
    for (int i = 0; i < self->chain->count; i++) {
        target->ops->linear(target->dev, &(linear_args){
                                             .row_count = self->row_count,
                                             .input = {input, DTYPE_F32},
                                             .norm = i == 0 ? norm : (norm_weights){0},
                                             .weight = &self->weights[i].weight,
                                             .bias = self->weights[i].bias,
                                             .activation = self->chain->layers[i].activation,
                                             .scale = 1,
                                             .output = {self->outputs[i], DTYPE_F32},
                                             .scratch = self->scratch,
                                         });
        input = self->outputs[i];
    }
    return input;
}
