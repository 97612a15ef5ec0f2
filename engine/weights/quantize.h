/* Turns rows of numbers into codes, as --quantization asks. */
#ifndef STOKER_ENGINE_WEIGHTS_QUANTIZE_H
#define STOKER_ENGINE_WEIGHTS_QUANTIZE_H

#include "kernels/matrix.h"

enum {
    QUANTIZE_RUN = 16
};

/* For FP8 and integer codes. `values` has room for a whole last QUANTIZE_RUN, and is overwritten. Returns
 * false if a value is not finite. */
bool quantize_row(const quantization *format, float *values, int columns, coded_rows out);

#endif
