/* The kinds of block through which a layer's tokens learn of each other. */
#ifndef STOKER_ENGINE_MODEL_MIXERS_MIXER_H
#define STOKER_ENGINE_MODEL_MIXERS_MIXER_H

#include "engine/model/layout.h"
#include "engine/model/stack.h"

typedef struct {
    /* All between the layer's norm and the residual stream, with `qkv` and `attention_output` among them. */
    void (*add_weights)(layout *self, const layer_spec *spec, layer_weights *layer);
    size_t (*work_bytes)(const stack *self, int index, int token_count);
    /* Takes the residual stream to the pass's `attended` rows. */
    void (*run)(const stack_pass *self, int index);
} mixer;

extern const mixer attention_mixer;
extern const mixer latent_mixer;
extern const mixer delta_mixer;

static inline const mixer *mixer_of(const layer_spec *spec)
{
    static const mixer *const mixers[] = {
        [MIXER_ATTENTION] = &attention_mixer, [MIXER_LATENT] = &latent_mixer, [MIXER_DELTA] = &delta_mixer};
    return mixers[spec->mixer];
}

#endif
