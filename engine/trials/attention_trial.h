/* Attention over a paged cache of random keys and values, at a model's shape. */
#ifndef STOKER_ENGINE_TRIALS_ATTENTION_TRIAL_H
#define STOKER_ENGINE_TRIALS_ATTENTION_TRIAL_H

#include "engine/trials/trial.h"

typedef struct {
    attention_shape shape;
    latent_args latent; /* from model_latent_shape(), if the shape has a latent */
    dtype activation_type;
    int sequence_count;
    int context_length;
    bool decodes;      /* each sequence brings its last token; otherwise all of them */
    int shared_length; /* of a prefix, in whole blocks, that they decode from */
    bool tells_of_sharing;
} attention_case;

/* The time includes writing the new keys and values to the cache, and for latent attention the heads' two
 * products and RoPE, which other attention goes without. */
double attention_trial_time(trial *on, const attention_case *wanted);

#endif
