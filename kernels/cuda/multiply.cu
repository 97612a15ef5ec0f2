/* Multiplies element by element. Bound by memory. */
#include "kernels/cuda/entries.cuh"

constexpr int THREADS = 256;

template <class T>
static __global__ void multiply_kernel(multiply_args args)
{
    size_t at = (static_cast<size_t>(blockIdx.x) * THREADS + threadIdx.x) * 4;
    T *target = static_cast<T *>(args.target.data) + at;
    let_next_kernel_start();
    wait_for_earlier_kernels();
    if (at < args.count)
        store4(target, load4(target) * load4(static_cast<const T *>(args.factors) + at));
}

void cuda_multiply(device *dev, const multiply_args *args)
{
    with_element_type(args->target.type, [&](auto element) {
        launch(dev, multiply_kernel<decltype(element)>, {dim3(ceil_div(args->count / 4, THREADS)), THREADS},
               *args);
    });
}
