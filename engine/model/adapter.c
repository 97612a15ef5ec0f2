/* An adapter's life: read from its folder, given a place in its model, freed. */
#include "engine/model/adapter.h"

#include <stdlib.h>

static bool take_place(model_adapter *self, stk_error *err)
{
    bool *places = self->owner->adapter_places;
    for (int place = 0; place < MAX_ADAPTERS; place++) {
        if (!places[place]) {
            places[place] = true;
            self->place = place;
            return true;
        }
    }
    return FAIL(err, STK_INVALID, "the model has %d adapters, which is the most; unload one first",
                MAX_ADAPTERS);
}

static bool load_prompt(model_adapter *self, peft_folder *source, stk_error *err)
{
    const model *base = self->owner;
    const model_spec *spec = &base->design.text;
    if (base->info.task != MODEL_GENERATES || base->design.vision.patch_size)
        return FAIL(err, STK_UNSUPPORTED,
                    "prompt tuning is supported only for models that generate and take no images");
    const stored_tensor *tensor = peft_find_prompt(source, spec->hidden_size, err);
    if (!tensor || !peft_check_all_used(source, err))
        return false;
    if (tensor->shape[0] >= base->info.max_length)
        return FAIL(err, STK_INVALID, "the adapter's virtual tokens leave no room in a context of %d",
                    base->info.max_length);
    self->virtual_rows = peft_read_matrix(tensor, err);
    if (!self->virtual_rows)
        return false;
    self->info.virtual_token_count = (int)tensor->shape[0];
    for (int64_t i = 0; spec->scales_virtual_tokens && i < tensor->shape[0] * spec->hidden_size; i++)
        self->virtual_rows[i] *= spec->embedding_scale;
    return true;
}

model_adapter *model_adapter_load(model *self, const char *folder, stk_error *err)
{
    if (self->delegate)
        return self->delegate->adapter_load(self->spread, folder, err);
    model_adapter *adapter = malloc(sizeof *adapter);
    if (!adapter) {
        error_set(err, STK_NO_MEMORY, "out of host memory");
        return NULL;
    }
    *adapter = (model_adapter){.owner = self, .place = NO_INDEX};
    peft_folder source = {0};
    bool loaded = peft_open(&source, folder, err) &&
                  (source.tunes_prompt ? load_prompt(adapter, &source, err)
                                       : take_place(adapter, err) && lora_load(adapter, &source, err));
    peft_close(&source);
    if (loaded)
        return adapter;
    model_adapter_free(adapter);
    return NULL;
}

const adapter_info *model_adapter_describe(const model_adapter *adapter)
{
    return &adapter->info;
}

void model_adapter_free(model_adapter *adapter)
{
    if (!adapter)
        return;
    if (adapter->owner->delegate) {
        adapter->owner->delegate->adapter_free(adapter->owner->spread, adapter);
        return;
    }
    const backend *target = &adapter->owner->target;
    if (adapter->place != NO_INDEX)
        adapter->owner->adapter_places[adapter->place] = false;
    target->ops->region_release(target->dev, &adapter->memory);
    free(adapter->virtual_rows);
    free(adapter);
}
