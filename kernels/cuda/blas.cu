/* cuBLASLt is column-major, so it is asked for the transposed output: the weight times the input. */
#include "kernels/cuda/blas.cuh"

#include <cublasLt.h>

#include <new>

struct blas_library {
    cublasLtHandle_t handle;
};

blas_library *blas_open(stk_error *err)
{
    blas_library *blas = new (std::nothrow) blas_library();
    cublasStatus_t status = blas ? cublasLtCreate(&blas->handle) : CUBLAS_STATUS_ALLOC_FAILED;
    if (status == CUBLAS_STATUS_SUCCESS)
        return blas;
    error_set(err, STK_DEVICE, "cuBLAS failed to start: %s", cublasLtGetStatusString(status));
    blas_close(blas);
    return nullptr;
}

void blas_close(blas_library *blas)
{
    if (!blas)
        return;
    if (blas->handle)
        cublasLtDestroy(blas->handle);

    delete blas;
}

static cublasLtMatrixLayoutOpaque_t dense_layout(dtype type, int rows, int columns)
{
    cublasLtMatrixLayoutOpaque_t layout;
    cudaDataType element = type == DTYPE_F32 ? CUDA_R_32F : type == DTYPE_BF16 ? CUDA_R_16BF : CUDA_R_16F;
    cublasLtMatrixLayoutInit(&layout, element, rows, columns, rows);
    return layout;
}

static cublasLtMatmulPreferenceOpaque_t preferences()
{
    cublasLtMatmulPreferenceOpaque_t wishes;
    cublasLtMatmulPreferenceInit(&wishes);
    cublasLtMatmulPreferenceSetAttribute(&wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &SPLIT_SUM_BYTES,
                                         sizeof SPLIT_SUM_BYTES);
    /* Partial sums stay in float32. */
    uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    cublasLtMatmulPreferenceSetAttribute(&wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &schemes,
                                         sizeof schemes);
    return wishes;
}

void blas_multiply(device *dev, const blas_product &product)
{
    const matrix &weight = *product.weight;
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasOperation_t transposed = CUBLAS_OP_T;
    cublasLtMatmulDescSetAttribute(&operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed);
    auto weight_layout = dense_layout(weight.type, weight.columns, weight.rows);
    auto input_layout = dense_layout(weight.type, weight.columns, product.row_count);
    auto output_layout = dense_layout(product.output.type, weight.rows, product.row_count);
    auto wishes = preferences();

    cublasLtMatmulHeuristicResult_t best;
    int found = 0;
    cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(dev->blas->handle, &operation, &weight_layout, &input_layout,
                                       &output_layout, &output_layout, &wishes, 1, &best, &found);
    float keep = product.accumulate ? 1 : 0;
    if (status == CUBLAS_STATUS_SUCCESS)
        status = found == 0 ? CUBLAS_STATUS_NOT_SUPPORTED
                            : cublasLtMatmul(dev->blas->handle, &operation, &product.scale, weight.data,
                                             &weight_layout, product.input, &input_layout, &keep,
                                             product.output.data, &output_layout, product.output.data,
                                             &output_layout, &best.algo, dev->split_sums, SPLIT_SUM_BYTES,
                                             dev->stream);
    if (status != CUBLAS_STATUS_SUCCESS && dev->failure.status == STK_OK)
        error_set(&dev->failure, STK_DEVICE, "cuBLAS failed to multiply %d rows by a %d x %d matrix: %s",
                  product.row_count, weight.rows, weight.columns, cublasLtGetStatusString(status));
}
