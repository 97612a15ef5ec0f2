/* Paths and whole files. */
#ifndef STOKER_BASE_FILE_H
#define STOKER_BASE_FILE_H

#include <limits.h>
#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"

bool path_join(char out[PATH_MAX], const char *folder, const char *name, stk_error *err);
bool path_is_file(const char *path);
bool path_is_folder(const char *path);
/* Fails, saying why, for anything but a plain file: opening a pipe or a device could wait for ever. */
bool file_check_plain(const char *path, stk_error *err);
/* Like mkdir -p. */
bool folder_create(const char *path, mode_t mode, stk_error *err);

/* Appends the file's bytes. A missing file is STK_NOT_FOUND; one over `max_bytes` is STK_INVALID. */
bool file_read(const char *path, size_t max_bytes, buffer *out, stk_error *err);
/* The same for text, into an empty buffer: see text_decode. */
bool file_read_text(const char *path, size_t max_bytes, buffer *out, stk_error *err);
/* Turns text as editors save it into plain UTF-8, in place: a byte-order mark is dropped, and UTF-16 that
 * has one is converted. Anything else that is not UTF-8 is an error. CRLF becomes LF. */
bool text_decode(buffer *text, stk_error *err);

#endif
