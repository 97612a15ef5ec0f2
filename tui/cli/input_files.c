/* The files that a command's arguments stand for. */
#include "tui/cli/input_files.h"

#include <errno.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/file.h"
#include "tui/image_file.h"

static bool add_file(input_files *self, const char *path, int listing_error, stk_error *err)
{
    char *copy = ARRAY_RESERVE(self->items, self->capacity, self->count + 1) ? strdup(path) : NULL;
    if (!copy)
        return FAIL_NO_MEMORY(err);
    self->items[self->count++] = (input_file){copy, !listing_error && path_is_image(path), listing_error};
    return true;
}

static int by_name(const FTSENT **first, const FTSENT **second)
{
    return strverscmp((*first)->fts_name, (*second)->fts_name);
}

static bool add_tree(input_files *self, const char *path, stk_error *err)
{
    FTS *walk = fts_open((char *const[]){(char *)path, NULL}, FTS_LOGICAL, by_name);
    if (!walk)
        return FAIL(err, STK_IO, "cannot read %s: %s", path, strerror(errno));
    bool ok = true;
    for (FTSENT *entry; ok && (entry = fts_read(walk));) {
        int kind = entry->fts_info;
        if (entry->fts_level > FTS_ROOTLEVEL && entry->fts_name[0] == '.')
            fts_set(walk, entry, FTS_SKIP);
        else if (kind == FTS_DNR || kind == FTS_ERR)
            ok = add_file(self, entry->fts_path, entry->fts_errno, err);
        else if (kind != FTS_D && kind != FTS_DP && kind != FTS_DC)
            ok = add_file(self, entry->fts_path, 0, err);
    }
    fts_close(walk);
    return ok;
}

static void keep_images(input_files *self, size_t first)
{
    size_t kept = first;
    for (size_t i = first; i < self->count; i++) {
        if (self->items[i].is_image || self->items[i].listing_error)
            self->items[kept++] = self->items[i];
        else
            free(self->items[i].path);
    }
    self->passed_over_count += self->count - kept;
    self->count = kept;
}

bool input_files_add(input_files *self, const char *path, stk_error *err)
{
    if (!path_is_folder(path))
        return add_file(self, path, 0, err);
    size_t first = self->count;
    if (!add_tree(self, path, err))
        return false;
    bool has_images = false;
    for (size_t i = first; i < self->count; i++)
        has_images |= self->items[i].is_image;
    if (has_images)
        keep_images(self, first);
    return self->count > first || FAIL(err, STK_NOT_FOUND, "the folder %s has no files", path);
}

void input_files_free(input_files *self)
{
    for (size_t i = 0; i < self->count; i++)
        free(self->items[i].path);
    free(self->items);
    *self = (input_files){0};
}
