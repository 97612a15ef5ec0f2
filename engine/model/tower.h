/* A vision tower and its connector, which turn tiles into the embeddings of their tokens. */
#ifndef STOKER_ENGINE_MODEL_TOWER_H
#define STOKER_ENGINE_MODEL_TOWER_H

#include "engine/model/state.h"

/* Once the language model is sized. */
bool tower_size(model *self, stk_error *err);
/* What max_encoded_tokens take. */
size_t tower_workspace_bytes(const model *self);

#endif
