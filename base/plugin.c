/* Plug-ins are looked for from the folder of the program or the library that has this code. */
#include "base/plugin.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/file.h"

bool plugin_find(char path[PATH_MAX], const char *name, const char *remedy, stk_error *err)
{
    /* A build tree, its tests, an installation. */
    static const char *const places[] = {"", "../", "../lib/stoker/"};
    char folder[PATH_MAX];
    Dl_info symbol;
    struct link_map *object = NULL;
    bool in_library = dladdr1(places, &symbol, (void **)&object, RTLD_DL_LINKMAP) && object->l_name[0];
    if (!realpath(in_library ? object->l_name : "/proc/self/exe", folder))
        return FAIL(err, STK_IO, "cannot find the program's own folder, where %s is", name);
    *strrchr(folder, '/') = '\0';
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (snprintf(path, PATH_MAX, "%s/%s%s", folder, places[i], name) < PATH_MAX && path_is_file(path))
            return true;
    return FAIL(err, STK_NOT_FOUND, "the plug-in %s is not in %s; %s", name, folder, remedy);
}
