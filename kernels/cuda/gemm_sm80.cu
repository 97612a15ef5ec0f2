/* The kernels for cards without warpgroup products. */
#include "kernels/cuda/gemm_kernel.cuh"

gemm_kernel_pointer find_sm80_gemm(operands kind, dtype type, int block_rows)
{
    if (kind == operands::int8_rows)
        return find_gemm<int8, operands::int8_rows, false, 16, 64>(block_rows);
    gemm_kernel_pointer found = nullptr;
    with_element_type(type, [&](auto element) {
        using T = decltype(element);
        found = kind == operands::plain ? find_gemm<T, operands::plain, false, 16, 64>(block_rows)
                                        : find_gemm<T, operands::decoded, false, 16, 64>(block_rows);
    });
    return found;
}
