/* All the inner loops. An instruction set's file defines LANES and TILE_ROWS (4 to 8), includes this, defines
 * the few primitives that arithmetic.h declares, and names its table. */
#ifndef STOKER_KERNELS_CPU_VECTOR_KERNELS_H
#define STOKER_KERNELS_CPU_VECTOR_KERNELS_H

#include "kernels/cpu/vector/attend.h"
#include "kernels/cpu/vector/product.h"

#define KERNEL_SET(set_name)                                                                                 \
    {                                                                                                        \
        .name = (set_name), .lanes = LANES, .tile_rows = TILE_ROWS, .normalize = normalize,                  \
        .rotate = rotate, .blend = blend, .pack = pack, .multiply = multiply, .attend = attend,              \
        .maximum = row_maximum, .exponentiate = exponentiate, .stream = stream                               \
    }

#endif
