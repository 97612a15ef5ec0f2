/* The step thread's stream: launches, copies, graphs and fences. */
#include "kernels/cuda/entries.cuh"

void note_status(device *dev, cudaError_t status, const char *action)
{
    cuda_succeeded(status, action, dev->failure.status == STK_OK ? &dev->failure : nullptr);
}

static bool report_failure(device *dev, stk_error *err)
{
    if (dev->failure.status == STK_OK)
        return true;
    if (err)
        *err = dev->failure;
    dev->failure.status = STK_OK;
    /* The launch that would have cleared some may be the one that failed. */
    cudaMemsetAsync(dev->split_arrivals, 0, SPLIT_ARRIVAL_BYTES, dev->stream);
    dev->may_overlap = false;
    return false;
}

/* Kernels share a multiprocessor only if they agree on how its memory is split, so all ask for the same. */
static cudaFuncAttributes prepare_kernel(device *dev, const void *kernel)
{
    cudaFuncAttributes attributes = {};
    note_status(dev, cudaFuncGetAttributes(&attributes, kernel), "load a kernel");
    int most = static_cast<int>(dev->properties.sharedMemPerBlockOptin - attributes.sharedSizeBytes);
    note_status(dev, cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most),
                "set up a kernel");
    note_status(dev,
                cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                                     cudaSharedmemCarveoutMaxShared),
                "set up a kernel");
    return attributes;
}

/* Left alone, the card puts two blocks of one launch wherever two places are free, and the whole launch then
 * waits for those. So launches take turns at having over half of the shared memory, and over half of the
 * registers. */
static void spread(device *dev, const cudaFuncAttributes &kernel, launch_shape &shape)
{
    constexpr int ROUND_THREADS = 4 * WARP; /* a warp for each scheduler, which has registers of its own */
    dev->odd_turn = !dev->odd_turn;
    int rounds =
        dev->properties.regsPerMultiprocessor / ROUND_THREADS / round_up(std::max(kernel.numRegs, 1), 8);
    if (dev->odd_turn)
        shape.threads = std::clamp((rounds / 2 + 1) * ROUND_THREADS, shape.threads,
                                   std::max(kernel.maxThreadsPerBlock, shape.threads));
    else
        shape.shared_bytes = shared_bytes_for(dev, 2) + SHARED_UNIT_BYTES - kernel.sharedSizeBytes;
}

void launch_untyped(device *dev, const void *kernel, launch_shape shape, void *argument)
{
    auto [prepared, is_new] = dev->prepared_kernels.try_emplace(kernel);
    if (is_new)
        prepared->second = prepare_kernel(dev, kernel);
    if (shape.spreads)
        spread(dev, prepared->second, shape);
    cudaLaunchAttribute attributes[2] = {};
    unsigned count = 0;
    if (dev->hopper && dev->may_overlap) {
        attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
        attributes[count++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (shape.clusters) {
        attributes[count].id = cudaLaunchAttributeClusterDimension;
        attributes[count++].val.clusterDim = {1, 1, shape.grid.z};
    }
    cudaLaunchConfig_t config = {
        .gridDim = shape.grid,
        .blockDim = dim3(shape.threads),
        .dynamicSmemBytes = shape.shared_bytes,
        .stream = dev->stream,
        .attrs = attributes,
        .numAttrs = count,
    };
    note_status(dev, cudaLaunchKernelExC(&config, kernel, &argument), "launch a kernel");
    dev->may_overlap = true;
}

struct copy_args {
    uint4 *target;
    const uint4 *source;
    size_t count;
};

static __global__ void copy_kernel(copy_args args)
{
    size_t index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < args.count)
        args.target[index] = args.source[index];
}

/* A small copy is a kernel, which spares the stream two hand-overs to the copy engine. Nothing overlaps it,
 * so the kernels that follow may read a step's inputs before they wait. */
void cuda_copy_to_device(device *dev, void *target, const void *source, size_t bytes)
{
    constexpr size_t MAX_KERNEL_BYTES = 256 << 10;
    constexpr int THREADS = 256;
    bool aligned =
        (reinterpret_cast<size_t>(target) | reinterpret_cast<size_t>(source) | bytes) % sizeof(uint4) == 0;
    dev->may_overlap = false;
    if (aligned && bytes > 0 && bytes <= MAX_KERNEL_BYTES) {
        copy_args args = {static_cast<uint4 *>(target), static_cast<const uint4 *>(source),
                          bytes / sizeof(uint4)};
        launch(dev, copy_kernel, {dim3(ceil_div(args.count, THREADS)), THREADS}, args);
    } else {
        note_status(dev, cudaMemcpyAsync(target, source, bytes, cudaMemcpyHostToDevice, dev->stream), "copy");
    }
    dev->may_overlap = false;
}

void cuda_copy_to_host(device *dev, void *target, const void *source, size_t bytes)
{
    note_status(dev, cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToHost, dev->stream), "copy");
    dev->may_overlap = false;
}

void cuda_move(device *dev, const move_args *args)
{
    if (args->row_count == 0 || args->row_bytes == 0)
        return;
    note_status(dev,
                args->source ? cudaMemcpy2DAsync(args->target, args->target_stride_bytes, args->source,
                                                 args->source_stride_bytes, args->row_bytes, args->row_count,
                                                 cudaMemcpyDeviceToDevice, dev->stream)
                             : cudaMemset2DAsync(args->target, args->target_stride_bytes, 0, args->row_bytes,
                                                 args->row_count, dev->stream),
                "move rows");
    dev->may_overlap = false;
}

void cuda_graph_begin(device *dev)
{
    note_status(dev, cudaStreamBeginCapture(dev->stream, cudaStreamCaptureModeThreadLocal), "record a graph");
    dev->may_overlap = false;
}

graph *cuda_graph_end(device *dev, stk_error *err)
{
    cudaGraph_t recording = nullptr;
    cudaGraphExec_t executable = nullptr;
    dev->may_overlap = false;
    note_status(dev, cudaStreamEndCapture(dev->stream, &recording), "record a graph");
    if (dev->failure.status == STK_OK)
        note_status(dev, cudaGraphInstantiate(&executable, recording), "build a graph");
    if (recording)
        cudaGraphDestroy(recording);
    return report_failure(dev, err) ? reinterpret_cast<graph *>(executable) : nullptr;
}

void cuda_graph_launch(device *dev, graph *recorded)
{
    note_status(dev, cudaGraphLaunch(reinterpret_cast<cudaGraphExec_t>(recorded), dev->stream),
                "launch a graph");
    dev->may_overlap = false;
}

void cuda_graph_free(device *, graph *recorded)
{
    cudaGraphExecDestroy(reinterpret_cast<cudaGraphExec_t>(recorded));
}

fence *cuda_fence_create(device *dev, stk_error *err)
{
    if (!use_card(dev, err))
        return nullptr;
    cudaEvent_t event = nullptr;
    cudaError_t status = cudaEventCreateWithFlags(&event, cudaEventBlockingSync | cudaEventDisableTiming);
    return cuda_succeeded(status, "create an event", err) ? reinterpret_cast<fence *>(event) : nullptr;
}

void cuda_fence_record(device *dev, fence *mark)
{
    note_status(dev, cudaEventRecord(reinterpret_cast<cudaEvent_t>(mark), dev->stream), "record an event");
    dev->may_overlap = false;
}

bool cuda_fence_reached(device *, fence *mark)
{
    return cudaEventQuery(reinterpret_cast<cudaEvent_t>(mark)) != cudaErrorNotReady;
}

bool cuda_fence_wait(device *dev, fence *mark, stk_error *err)
{
    note_status(dev, cudaEventSynchronize(reinterpret_cast<cudaEvent_t>(mark)), "run a step");
    return report_failure(dev, err);
}

void cuda_fence_free(device *, fence *mark)
{
    if (mark)
        cudaEventDestroy(reinterpret_cast<cudaEvent_t>(mark));
}
