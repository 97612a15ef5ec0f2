/* Writing jansson's values, for replies. */
#ifndef STOKER_BASE_JSON_WRITE_H
#define STOKER_BASE_JSON_WRITE_H

#include <jansson.h>

#include "base/buffer.h"

/* Appends it compactly, with reals as exact as a float. Its strings are UTF-8. */
void json_write(json_t *value, buffer *out);

#endif
