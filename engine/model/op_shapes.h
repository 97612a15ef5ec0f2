/* The sizes of a model's ops, for trials of them by themselves. Of the args, only the matrices' shapes and
 * the plain values count. */
#ifndef STOKER_ENGINE_MODEL_OP_SHAPES_H
#define STOKER_ENGINE_MODEL_OP_SHAPES_H

#include "engine/model/model.h"

/* The first layer's. */
attention_shape model_attention_shape(const model *self);
/* The first layer's, if its attention's shape has a latent. */
latent_args model_latent_shape(const model *self);
/* The first experts'. False for a dense model. */
bool model_experts_shape(const model *self, experts_args *shape);

/* The floating-point operations of one row's products with weights. */
double model_layer_operations(const model *self);
double model_head_operations(const model *self);

#endif
