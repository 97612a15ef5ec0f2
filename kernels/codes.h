/* What the codes of a quantised weight stand for, on the host. */
#ifndef STOKER_KERNELS_CODES_H
#define STOKER_KERNELS_CODES_H

#include "kernels/matrix.h"

/* "fp8", "int8", "int4" or "fp4"; NULL for CODES_NONE. */
const char *codes_name(weight_codes kind);
/* The values of some codes of one group. */
void codes_expand(weight_codes kind, const uint8_t *codes, int count, float scale, int zero, float *values);

#endif
