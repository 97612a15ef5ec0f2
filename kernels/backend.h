/* Choosing and opening a back end. */
#ifndef STOKER_KERNELS_BACKEND_H
#define STOKER_KERNELS_BACKEND_H

#include "kernels/ops.h"

typedef struct {
    const op_table *ops;
    device *dev;
} backend;

/* `name` is "cpu", "cuda" or "auto". Auto takes the GPU if there is one, and logs a warning when a card is
 * present and cannot be used. */
bool backend_open(backend *self, const char *name, const device_options *options, stk_error *err);
void backend_close(backend *self);

#endif
