/* The images of a conversation: from their URLs to tiles, and to their places in the prompt. Any thread. */
#ifndef STOKER_ENGINE_CORE_PROMPT_IMAGES_H
#define STOKER_ENGINE_CORE_PROMPT_IMAGES_H

#include "engine/cache/tile_list.h"
#include "engine/core/served.h"

/* Start from {0}, and free it even after a failure. */
typedef struct {
    tile_list tiles;
    int count;
    int tile_ends[STK_MAX_IMAGES]; /* one past each image's last tile */
    buffer texts[STK_MAX_IMAGES];  /* what replaces each placeholder */
} prompt_images;

/* A quick guess, from the messages' text. */
bool prompt_images_are_likely(const served_model *served, const stk_request *params);
/* Reads, decodes and prepares the images of the messages. Only equal `root_key`s give equal keys. */
bool prompt_images_read(prompt_images *self, const served_model *served, const stk_request *params,
                        const json_t *messages, uint64_t root_key, stk_error *err);
/* Copies a rendered prompt, with each placeholder that the template wrote replaced by its image's text. */
bool prompt_images_expand(const prompt_images *self, const served_model *served, const chat_prompt *rendered,
                          chat_prompt *out, stk_error *err);
/* Finds each tile among the tokens of that copy. */
bool prompt_images_locate(prompt_images *self, const served_model *served, const token_list *tokens,
                          stk_error *err);
/* The positions before `end` are to go. Removes their images, and returns `end` moved past the last of these.
 * Once only. */
int prompt_images_drop_before(prompt_images *self, int end);
void prompt_images_free(prompt_images *self);

#endif
