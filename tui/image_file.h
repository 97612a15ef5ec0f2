/* Image files, as the parts of a message. */
#ifndef STOKER_TUI_IMAGE_FILE_H
#define STOKER_TUI_IMAGE_FILE_H

#include "base/buffer.h"
#include "base/json.h"

/* By its first bytes or else its name, so a broken image counts too. Only a plain file is opened. */
bool path_is_image(const char *path);
/* Appends the bytes of a plain file, which must start as a PNG, JPEG or WebP does. */
bool image_file_read(const char *path, buffer *out, stk_error *err);
/* The data URL of those bytes; NULL for want of memory. */
json_t *image_data_url(const buffer *bytes);
/* The two together, as a part. */
json_t *image_file_part(const char *path, stk_error *err);
/* OpenAI's part for a URL. Takes the reference. */
json_t *image_part(json_t *url);
/* A user's message: image parts, which may be NULL, and then text. */
json_t *user_message(const json_t *image_parts, const char *text, size_t length);
/* The engine's message without the place of the part that it blames. `part` gets its index, or -1. */
const char *problem_of_part(const char *message, int *part);

#endif
