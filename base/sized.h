/* Takes in a public struct that begins with its size, from a program of any age. */
#ifndef STOKER_BASE_SIZED_H
#define STOKER_BASE_SIZED_H

#include <stddef.h>

#include "base/error.h"

/* `own` comes from the struct's INIT macro, whose name is `macro`. Fields that `given` lacks stay as they
 * are, and so does the size. */
bool sized_copy(void *own, const void *given, const char *macro, stk_error *err);

#endif
