/* The data files compiled into the program: the JSON under configs/ and the fallback chat templates. */
#ifndef STOKER_BASE_EMBEDDED_H
#define STOKER_BASE_EMBEDDED_H

typedef struct {
    const char *path; /* from the root of the source tree, such as "configs/aliases.json" */
    const char *text;
} embedded_file;

/* Sorted by path and ended by a NULL path. The build generates it. */
extern const embedded_file embedded_files[];

/* The file's text, or NULL. */
const char *embedded_find(const char *path);

#endif
