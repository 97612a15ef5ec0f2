/* Finding a data file that is compiled into the program. */
#include "base/embedded.h"

#include <string.h>

const char *embedded_find(const char *path)
{
    for (const embedded_file *file = embedded_files; file->path; file++)
        if (strcmp(file->path, path) == 0)
            return file->text;
    return NULL;
}
