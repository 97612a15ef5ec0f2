/* Describing memory to Hopper's copy engine. One warp can ask for a copy only about every 80 cycles, so a
 * stage's weights have to come in one if the newer cards' memory is to be kept busy. */
#pragma once

#include "kernels/cuda/device.cuh"

/* The first dimension is contiguous, and counts words of 8 bytes. */
template <int RANK>
struct box_layout {
    cuuint64_t sizes[RANK];
    cuuint64_t stride_bytes[RANK - 1];
    cuuint32_t box[RANK];
    bool swizzled; /* for a box whose first dimension is 128 bytes */
};

constexpr int MAP_WORD_BYTES = 8;

/* Promotion slows what is read once from memory, by 6% on an H200. */
template <int RANK>
CUtensorMap map_memory(device *dev, const void *data, const box_layout<RANK> &layout,
                       CUtensorMapL2promotion promotion = CU_TENSOR_MAP_L2_PROMOTION_NONE)
{
    const cuuint32_t steps[] = {1, 1, 1, 1};
    CUtensorMap map = {};
    CUresult status = dev->driver.encode_map(
        &map, CU_TENSOR_MAP_DATA_TYPE_UINT64, RANK, const_cast<void *>(data), layout.sizes,
        layout.stride_bytes, layout.box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
        layout.swizzled ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE, promotion,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    note_status(dev, status == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue,
                "describe a matrix to the copy engine");
    return map;
}
