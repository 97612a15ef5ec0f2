/* The tensors of a model folder, by name, over however many safetensors files hold them. One thread. */
#ifndef STOKER_ENGINE_WEIGHTS_CHECKPOINT_H
#define STOKER_ENGINE_WEIGHTS_CHECKPOINT_H

#include "engine/weights/safetensors.h"

typedef struct checkpoint checkpoint;

checkpoint *checkpoint_open(const char *folder, stk_error *err);
/* Of one file of the folder, whatever else is there. */
checkpoint *checkpoint_open_file(const char *folder, const char *name, stk_error *err);
void checkpoint_close(checkpoint *self); /* accepts NULL */

/* The tensor, which now counts as used, or NULL. It lasts as long as the checkpoint. */
const stored_tensor *checkpoint_take(checkpoint *self, const char *name);
/* The next tensor that has not been taken, or NULL. `cursor` starts at 0. */
const stored_tensor *checkpoint_next_unused(const checkpoint *self, size_t *cursor);

#endif
