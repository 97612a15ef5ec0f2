/* The inside of an adapter, and what a step's adapters add to its inputs. */
#ifndef STOKER_ENGINE_MODEL_ADAPTER_H
#define STOKER_ENGINE_MODEL_ADAPTER_H

#include "engine/model/state.h"
#include "engine/weights/peft.h"

enum {
    MAX_STACKED_RANK = 4 * MAX_LORA_RANK /* of the modules that make up one projection */
};

struct model_adapter {
    model *owner;
    adapter_info info;
    int place; /* in the model's table, or NO_INDEX for prompt tuning */
    int ranks[ADAPTED_KINDS];
    region memory;
    float *virtual_rows; /* on the host: only a prompt's first step reads them, so they go with its inputs */
};

/* Fills an adapter that has a place, and that place's entries in the model's table. */
bool lora_load(model_adapter *self, peft_folder *source, stk_error *err);

typedef struct {
    int segment_count;
    adapter_segment *segments;
    float *virtual_rows;
} adapter_inputs;

adapter_shape adapters_measure(const step_sequence *sequences, int sequence_count);
adapter_shape adapters_largest_shape(int token_count);
/* The scratch that the step's projections share. */
size_t adapters_scratch_bytes(const model *self, const step_shape *shape);
adapter_inputs adapters_lay_out(const model *self, const step_shape *shape, arena *memory);
/* Fills inputs on the host, and points those of `tokens` that are virtual at their rows. */
void adapters_fill(const model *self, const step_shape *shape, const adapter_inputs *inputs,
                   const step_sequence *sequences, int sequence_count, int32_t *tokens);

#endif
