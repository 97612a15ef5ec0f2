/* All the inner loops. An instruction set's file defines LANES, TILE_ROWS (4 to 8), INTEGER_ROWS (2, 4 or 8)
 * and WIDENS_BYTES, includes this, defines the few primitives that arithmetic.h declares, and names its
 * table. */
#ifndef STOKER_KERNELS_CPU_VECTOR_KERNELS_H
#define STOKER_KERNELS_CPU_VECTOR_KERNELS_H

#include "kernels/cpu/vector/adapt.h"
#include "kernels/cpu/vector/attend.h"
#include "kernels/cpu/vector/delta.h"
#include "kernels/cpu/vector/integer.h"
#include "kernels/cpu/vector/product.h"

#define KERNEL_SET(set_name, set_unit)                                                                       \
    {                                                                                                        \
        .name = (set_name), .lanes = LANES, .widens_bytes = WIDENS_BYTES,                                    \
        .floats = {TILE_ROWS, pack, multiply}, .integers = {INTEGER_ROWS, pack_rounded, multiply_rounded},   \
        .attend = attend, .unit = (set_unit), .normalize = normalize, .rotate = rotate, .blend = blend,      \
        .adapt = adapt, .advance_delta = advance_delta, .gate = gate, .maximum = row_maximum,                \
        .exponentiate = exponentiate, .stream = stream                                                       \
    }

#endif
