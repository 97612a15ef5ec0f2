/* Rotary position embeddings: from a config's parameters to frequencies. */
#ifndef STOKER_ENGINE_MODEL_ROPE_H
#define STOKER_ENGINE_MODEL_ROPE_H

#include "engine/model/config.h"
#include "engine/model/spec.h"

/* The config's rope_scaling or rope_parameters, or NULL. */
const json_t *rope_parameters(const model_config *config);
/* The factor by which DeepSeek's scaling raises all of attention's scores, rotated or not. */
double rope_score_factor(model_config *config, const json_t *parameters);
/* Adds a rope to the spec and gives its index. `parameters` may be NULL, and `theta` serves if they name
 * none. Scaling that stretches the context raises the spec's max_length. */
int rope_add(model_config *config, model_spec *spec, const json_t *parameters, double theta, int head_size);

#endif
