/* Finding the libraries that stoker loads only when they are needed. */
#ifndef STOKER_BASE_PLUGIN_H
#define STOKER_BASE_PLUGIN_H

#include <limits.h>

#include "base/error.h"

/* `name` is a file's, and `remedy` ends the message if it is not there. */
bool plugin_find(char path[PATH_MAX], const char *name, const char *remedy, stk_error *err);

#endif
