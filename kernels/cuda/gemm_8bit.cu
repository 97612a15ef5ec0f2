/* Hopper's kernels for weights and inputs that are both 8-bit codes. */
#include "kernels/cuda/gemm_kernel.cuh"

gemm_kernel_pointer find_8bit_gemm(operands kind, int block_rows)
{
    if (kind == operands::fp8_rows)
        return find_gemm<fp8, operands::fp8_rows, true, 16, 32, 64, 128, 256>(block_rows);
    if (kind == operands::fp8_groups)
        return find_gemm<fp8, operands::fp8_groups, true, 16, 32, 64, 128>(block_rows);
    return find_gemm<int8, operands::int8_rows, true, 16, 64, 256>(block_rows);
}
