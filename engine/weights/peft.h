/* An adapter's folder, as the PEFT library writes it: its config, and its tensors. One thread. */
#ifndef STOKER_ENGINE_WEIGHTS_PEFT_H
#define STOKER_ENGINE_WEIGHTS_PEFT_H

#include "engine/weights/checkpoint.h"

enum {
    MAX_LORA_RANK = 512
};

/* Starts as zeros. */
typedef struct {
    json_t *config;
    checkpoint *stored;
    bool tunes_prompt; /* otherwise it is a LoRA */
} peft_folder;

/* One module's change: scale * expand * shrink. */
typedef struct {
    const stored_tensor *shrink; /* [rank][columns]; NULL if the adapter leaves the module alone */
    const stored_tensor *expand; /* [rows][rank] */
    int rank;
    float scale;
} lora_module;

/* Refuses, with the reason, whatever would not run as PEFT runs it. `self` is to be closed even then. */
bool peft_open(peft_folder *self, const char *folder, stk_error *err);
void peft_close(peft_folder *self);

/* Takes the tensors, if there are any, of the base's module `name`, whose weight is rows x columns. */
bool peft_find_module(peft_folder *self, const char *name, int rows, int columns, lora_module *found,
                      stk_error *err);
/* Whether the config chooses modules by their names alone, and so in every layer. */
bool peft_targets_all_layers(const peft_folder *self);
/* The virtual tokens' embeddings, a row of `width` for each; or NULL. */
const stored_tensor *peft_find_prompt(peft_folder *self, int width, stk_error *err);
/* Fails for a tensor that nothing has taken, and says what it is. */
bool peft_check_all_used(const peft_folder *self, stk_error *err);
/* A matrix's values, for the caller to free; or NULL. */
float *peft_read_matrix(const stored_tensor *tensor, stk_error *err);

#endif
