/* Reads the sizes from a model's laid-out weights, which need not be loaded. */
#include "engine/model/op_shapes.h"

#include "engine/model/state.h"

attention_shape model_attention_shape(const model *self)
{
    attention_shape shape =
        self->design.text.bidirectional ? self->encoder_attention.shape : self->groups[0].shape;
    shape.chunked = false;
    return shape;
}

latent_args model_latent_shape(const model *self)
{
    const latent_weights *latent = &self->weights.text.layers[0].latent;
    return (latent_args){.latent_norm = {.kind = NORM_RMS, .epsilon = latent->norm.epsilon},
                         .key_up = &latent->key_up,
                         .value_up = &latent->value_up};
}

bool model_experts_shape(const model *self, experts_args *shape)
{
    for (int i = 0; i < self->info.layer_count; i++) {
        if (self->design.text.layers[i].experts.count) {
            *shape = stack_experts(&self->text, i, 0);
            return true;
        }
    }
    return false;
}

static double operations_of(const matrix *weight)
{
    return 2.0 * weight->rows * weight->columns;
}

double model_layer_operations(const model *self)
{
    double sum = 0;
    for (int i = 0; i < self->info.layer_count; i++) {
        const layer_weights *layer = &self->weights.text.layers[i];
        const latent_weights *latent = &layer->latent;
        const projection *used[] = {&layer->qkv,      &layer->attention_gate,   &latent->query_down,
                                    &latent->latents, &layer->attention_output, &layer->up,
                                    &layer->down,     &layer->router,           &layer->shared_weight};
        for (size_t j = 0; j < COUNT_OF(used); j++)
            sum += operations_of(&used[j]->weight);
        sum +=
            latent->key_up.expert_count * (operations_of(&latent->key_up) + operations_of(&latent->value_up));
        sum += self->design.text.layers[i].experts.routing.chosen_count *
               (operations_of(&layer->expert_up.weight) + operations_of(&layer->expert_down.weight));
    }
    return sum;
}

double model_head_operations(const model *self)
{
    return 2.0 * self->info.vocabulary_size * self->design.text.hidden_size;
}
