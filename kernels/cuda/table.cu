/* The op table that the plug-in exports. */
#include "kernels/cuda/entries.cuh"

static bool activation_type(dtype weight_type, dtype *type, stk_error *err)
{
    if (weight_type == DTYPE_F32)
        return FAIL(err, STK_UNSUPPORTED, "the GPU runs bfloat16 and float16; for float32 use --device cpu");
    *type = weight_type;
    return true;
}

extern "C" __attribute__((visibility("default"))) const op_table stoker_cuda_ops = {
    .build_id = OPS_BUILD_ID,
    .name = "cuda",
    .open = cuda_open,
    .close = cuda_close,
    .describe = cuda_describe,
    .measure_read_bandwidth = cuda_measure_read_bandwidth,
    .activation_type = activation_type,
    .check_matrix = cuda_check_matrix,
    .check_attention = cuda_check_attention,
    .region_reserve = cuda_region_reserve,
    .region_resize = cuda_region_resize,
    .region_release = cuda_region_release,
    .host_allocate = cuda_host_allocate,
    .host_free = cuda_host_free,
    .matrix_bytes = cuda_matrix_bytes,
    .uploader_open = cuda_uploader_open,
    .upload_buffer = cuda_upload_buffer,
    .upload_rows = cuda_upload_rows,
    .upload_bytes = cuda_upload_bytes,
    .upload_random = cuda_upload_random,
    .uploader_close = cuda_uploader_close,
    .copy_to_device = cuda_copy_to_device,
    .copy_to_host = cuda_copy_to_host,
    .linear_scratch_bytes = cuda_linear_scratch_bytes,
    .adapter_scratch_bytes = cuda_adapter_scratch_bytes,
    .latent_work_bytes = cuda_latent_work_bytes,
    .delta_scratch_bytes = cuda_delta_scratch_bytes,
    .experts_scratch_bytes = cuda_experts_scratch_bytes,
    .attention_scratch_bytes = cuda_attention_scratch_bytes,
    .attention_plan_bytes = cuda_attention_plan_bytes,
    .attention_plan = cuda_attention_plan,
    .embed = cuda_embed,
    .pool = cuda_pool,
    .move = cuda_move,
    .norm = cuda_norm,
    .linear = cuda_linear,
    .experts = cuda_experts,
    .rope_table = cuda_rope_table,
    .attention = cuda_attention,
    .latent_attention = cuda_latent_attention,
    .gated_delta = cuda_gated_delta,
    .sample = cuda_sample,
    .takes_shared_expert = cuda_takes_shared_expert,
    .expert_tilings = cuda_expert_tilings,
    .graph_begin = cuda_graph_begin,
    .graph_end = cuda_graph_end,
    .graph_launch = cuda_graph_launch,
    .graph_free = cuda_graph_free,
#if __has_include(<nccl.h>)
    .team_library = cuda_team_library,
    .team_name_make = cuda_team_name_make,
    .team_join = cuda_team_join,
    .exchange = cuda_exchange,
    .team_check = cuda_team_check,
    .team_leave = cuda_team_leave,
#endif
    .fence_create = cuda_fence_create,
    .fence_record = cuda_fence_record,
    .fence_reached = cuda_fence_reached,
    .fence_wait = cuda_fence_wait,
    .fence_free = cuda_fence_free,
};
