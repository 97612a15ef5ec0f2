/* The stamp of a model's folder. */
#include "engine/weights/stamp.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"

static int is_stamped(const struct dirent *item)
{
    return fnmatch("*.@(safetensors|json)", item->d_name, FNM_EXTMATCH) == 0;
}

digest folder_stamp(const char *folder)
{
    digest stamp = {0};
    struct dirent **items = NULL;
    int count = scandir(folder, &items, is_stamped, versionsort);
    if (count < 0)
        digest_make_unique(&stamp);
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX];
        struct stat file;
        if (path_join(path, folder, items[i]->d_name, NULL) && stat(path, &file) == 0) {
            int64_t facts[] = {(int64_t)file.st_ino, file.st_size,        file.st_mtim.tv_sec,
                               file.st_mtim.tv_nsec, file.st_ctim.tv_sec, file.st_ctim.tv_nsec};
            digest_add_text(&stamp, items[i]->d_name);
            digest_add(&stamp, facts, sizeof facts);
        }
        free(items[i]);
    }
    free(items);
    return stamp;
}

void folder_stamp_confirm(digest *stamp, const char *folder)
{
    digest now = folder_stamp(folder);
    if (digest_compare(stamp, &now) != 0)
        digest_make_unique(stamp);
}
