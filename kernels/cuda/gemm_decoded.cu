/* Hopper's kernels for quantised weights and 16-bit inputs. */
#include "kernels/cuda/gemm_kernel.cuh"

gemm_kernel_pointer find_decoded_gemm(dtype type, int block_rows)
{
    return type == DTYPE_BF16 ? find_gemm<bf16, operands::decoded, true, 16, 32, 64, 128>(block_rows)
                              : find_gemm<f16, operands::decoded, true, 16, 64, 128>(block_rows);
}
