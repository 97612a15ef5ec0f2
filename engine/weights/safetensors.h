/* One safetensors file: its table of tensors, checked against the file, and reads of their bytes. */
#ifndef STOKER_ENGINE_WEIGHTS_SAFETENSORS_H
#define STOKER_ENGINE_WEIGHTS_SAFETENSORS_H

#include <stdint.h>

#include "base/json.h"

enum {
    MAX_TENSOR_RANK = 6
};

typedef struct safetensors_file safetensors_file;

typedef struct {
    const char *name;
    const char *type; /* as the format spells it: "BF16", "F32", "I32" */
    int rank;
    int64_t shape[MAX_TENSOR_RANK];
    uint64_t offset; /* in the file */
    uint64_t bytes;
    const safetensors_file *file;
} stored_tensor;

struct safetensors_file {
    char *path;
    int descriptor;
    json_t *header; /* owns the names */
    stored_tensor *tensors;
    size_t tensor_count;
};

safetensors_file *safetensors_open(const char *path, stk_error *err);
void safetensors_close(safetensors_file *self); /* accepts NULL */
/* Any thread. `offset` counts from the tensor's start. */
bool safetensors_read(const stored_tensor *tensor, uint64_t offset, size_t bytes, void *out, stk_error *err);

#endif
