/* Turns each tile's patches into a fixed number of rows, as a Q-Former does. The tiles are all of one size.
 */
#ifndef STOKER_ENGINE_MODEL_RESAMPLER_H
#define STOKER_ENGINE_MODEL_RESAMPLER_H

#include "engine/model/state.h"

typedef struct {
    int32_t *queries; /* what embed takes for each row */
    whole_batch rows;
    whole_batch patches;
} resampler_inputs;

typedef struct {
    stack_space layers;
    char *cache;
    char *work;
} resampler_space;

bool resampler_size(model *self, stk_error *err);
resampler_inputs resampler_lay_out_inputs(const model *self, int tile_count, int patch_count, arena *memory);
resampler_space resampler_lay_out_space(const model *self, const resampler_inputs *inputs, arena *memory);
/* On the host. */
void resampler_fill(const model *self, const resampler_inputs *inputs);
/* Gives its rows, tile after tile. */
float *resampler_run(const model *self, const resampler_inputs *inputs, const resampler_space *space,
                     float *patches);

#endif
