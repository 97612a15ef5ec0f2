#include "base/sized.h"

#include <string.h>

bool sized_copy(void *own, const void *given, const char *macro, stk_error *err)
{
    size_t size = *(const size_t *)given;
    if (size < sizeof size)
        return FAIL(err, STK_INVALID, "a struct's size is not set; start it from %s", macro);
    if (size > *(const size_t *)own)
        return FAIL(err, STK_UNSUPPORTED,
                    "a struct did not start from this library's %s; one from a newer stoker.h needs a newer "
                    "libstoker",
                    macro);
    memcpy((size_t *)own + 1, (const size_t *)given + 1, size - sizeof size);
    return true;
}
