/* Hopper's kernels for 16-bit weights. */
#include "kernels/cuda/gemm_kernel.cuh"

gemm_kernel_pointer find_plain_gemm(dtype type, int block_rows)
{
    return type == DTYPE_BF16 ? find_gemm<bf16, operands::plain, true, 16, 32, 64, 128, 288>(block_rows)
                              : find_gemm<f16, operands::plain, true, 16, 64, 128>(block_rows);
}

gemm_kernel_pointer find_thin_gemm(dtype type, int block_rows)
{
    return type == DTYPE_BF16 ? find_gemm<bf16, operands::thin, true, 16>(block_rows)
                              : find_gemm<f16, operands::thin, true, 16>(block_rows);
}
