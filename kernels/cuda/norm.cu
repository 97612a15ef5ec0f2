/* The norm as a kernel of its own: one block for each row. Bound by memory. */
#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/norm.cuh"

struct norm_params {
    const float *input;
    const int32_t *input_rows;
    int width;
    norm_weights norm;
    bool accumulate;
    void *output;
};

template <class Out>
static __global__ void __launch_bounds__(NORM_THREADS) norm_kernel(norm_params params)
{
    let_next_kernel_start();
    row_norm norm(params.norm, params.width);
    size_t row = params.input_rows ? params.input_rows[blockIdx.x] : blockIdx.x;
    Out *output = static_cast<Out *>(params.output) + static_cast<size_t>(blockIdx.x) * params.width;
    wait_for_earlier_kernels();
    norm.apply(params.input + row * params.width, [&](int column, float4 value) {
        store4(output + column, params.accumulate ? value + load4(output + column) : value);
    });
}

void cuda_norm(device *dev, const norm_args *args)
{
    norm_params params = {args->input, nullptr, args->width, args->norm, args->accumulate, args->output};
    launch(dev, norm_kernel<float>, {dim3(args->row_count), NORM_THREADS}, params);
}

void launch_input_norm(device *dev, const linear_args *args, void *output)
{
    norm_params params = {static_cast<const float *>(args->input.data),
                          args->input_rows,
                          args->weight->columns,
                          args->norm,
                          false,
                          output};
    with_element_type(args->weight->type, [&](auto element) {
        launch(dev, norm_kernel<decltype(element)>, {dim3(args->row_count), NORM_THREADS}, params);
    });
}
