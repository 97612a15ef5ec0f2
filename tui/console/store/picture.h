/* The images of a message. They are shared by counting references, on the console's thread alone. */
#ifndef STOKER_TUI_CONSOLE_STORE_PICTURE_H
#define STOKER_TUI_CONSOLE_STORE_PICTURE_H

#include "base/json.h"
#include "engine/stoker.h"
#include "mm/image.h"

typedef struct {
    int reference_count;
    json_t *name;
    json_t *url;  /* a data URL */
    bool is_seen; /* the rest is filled, unless it could not be decoded */
    int width;
    int height;
    image thumbnail;
} picture;

/* Start from {0}. */
typedef struct {
    picture *items[STK_MAX_IMAGES];
    int count;
} picture_list;

/* Adds a file, if all of it decodes. */
bool pictures_add_file(picture_list *self, const char *path, stk_error *err);
/* Adds OpenAI's part, if it holds a data URL. `name` may be NULL. */
bool pictures_add_part(picture_list *self, const json_t *part, json_t *name);
/* Adds those of `others` that it does not have, as far as they fit. */
void pictures_share(picture_list *self, const picture_list *others);
void pictures_free(picture_list *self);

/* Appends OpenAI's parts to an array. */
bool pictures_to_parts(const picture_list *self, json_t *parts);
json_t *pictures_names(const picture_list *self);
/* Decodes it for its size and thumbnail, the first time. */
void picture_look(picture *self);

#endif
