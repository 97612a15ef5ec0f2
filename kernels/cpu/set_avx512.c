/* The kernels for AVX-512, in float32. */
#include "kernels/cpu/vector/avx512.h"

const kernel_set avx512_kernels = KERNEL_SET("avx512");
