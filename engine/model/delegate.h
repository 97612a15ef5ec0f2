/* A model may only stand for one that is elsewhere. The calls of model.h then hand over to these. */
#ifndef STOKER_ENGINE_MODEL_DELEGATE_H
#define STOKER_ENGINE_MODEL_DELEGATE_H

#include "engine/model/model.h"

/* What a model stands for. */
typedef struct replica replica;

typedef struct {
    void (*survey)(replica *self, const char *folder);
    bool (*load)(replica *self, const char *folder, model_progress *progress, void *context, stk_error *err);
    void (*free)(replica *self);
    model_adapter *(*adapter_load)(replica *self, const char *folder, stk_error *err);
    void (*adapter_free)(replica *self, model_adapter *adapter);
    const uint32_t *(*expert_loads)(replica *self);

    bool (*resize_cache)(replica *self, int group, int block_count, stk_error *err);
    bool (*resize_features)(replica *self, int row_count, stk_error *err);
    size_t (*workspace_bytes)(const replica *self);
    bool (*encode)(replica *self, const encoder_item *items, int item_count, stk_error *err);
    bool (*forward)(replica *self, const step_sequence *sequences, int sequence_count, stk_error *err);
    bool (*sample)(replica *self, const step_sampling *sampling, stk_error *err);
    bool (*step_finished)(replica *self);
    bool (*collect)(replica *self, const sample_result **results, stk_error *err);
    const float *(*pooled_rows)(const replica *self);
} model_delegate;

#endif
