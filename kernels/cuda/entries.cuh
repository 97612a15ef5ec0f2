/* The functions behind the op table, by the file that defines them. kernels/ops.h says what each does. */
#pragma once

#include "kernels/cuda/device.cuh"

/* device.cu */
device *cuda_open(const device_options *options, stk_error *err);
void cuda_close(device *dev);
void cuda_describe(device *dev, device_info *info);

/* queue.cu */
void cuda_copy_to_device(device *dev, void *target, const void *source, size_t bytes);
void cuda_copy_to_host(device *dev, void *target, const void *source, size_t bytes);
void cuda_move(device *dev, const move_args *args);
void cuda_graph_begin(device *dev);
graph *cuda_graph_end(device *dev, stk_error *err);
void cuda_graph_launch(device *dev, graph *recorded);
void cuda_graph_free(device *dev, graph *recorded);
fence *cuda_fence_create(device *dev, stk_error *err);
void cuda_fence_record(device *dev, fence *mark);
bool cuda_fence_reached(device *dev, fence *mark);
bool cuda_fence_wait(device *dev, fence *mark, stk_error *err);
void cuda_fence_free(device *dev, fence *mark);

/* team.cu */
const char *cuda_team_library(stk_error *err);
bool cuda_team_name_make(team_name *name, stk_error *err);
team *cuda_team_join(device *dev, const team_name *name, int index, int count, stk_error *err);
void cuda_exchange(device *dev, team *members, const exchange_args *args);
bool cuda_team_check(team *members, stk_error *err);
void cuda_team_leave(device *dev, team *members, bool abruptly);

/* memory.cu */
bool cuda_region_reserve(device *dev, region *memory, size_t bytes, stk_error *err);
bool cuda_region_resize(device *dev, region *memory, size_t bytes, stk_error *err);
void cuda_region_release(device *dev, region *memory);
void *cuda_host_allocate(device *dev, size_t bytes, stk_error *err);
void cuda_host_free(device *dev, void *memory);

/* bandwidth.cu */
bool cuda_measure_read_bandwidth(device *dev, double *bytes_per_second, stk_error *err);

/* upload.cu */
size_t cuda_matrix_bytes(const device *dev, const matrix *weight);
uploader *cuda_uploader_open(device *dev, stk_error *err);
void *cuda_upload_buffer(uploader *up);
void cuda_upload_rows(uploader *up, const matrix *weight, int first_row, int row_count);
void cuda_upload_bytes(uploader *up, void *target, size_t bytes);
void cuda_upload_random(uploader *up, const matrix *weight, int first_row, int row_count, uint64_t seed,
                        float bound);
bool cuda_uploader_close(uploader *up, stk_error *err);

/* embed.cu */
void cuda_embed(device *dev, const embed_args *args);
void cuda_rope_table(device *dev, const rope_table_args *args);

/* pool.cu */
void cuda_pool(device *dev, const pool_args *args);

/* norm.cu */
void cuda_norm(device *dev, const norm_args *args);

/* linear.cu */
bool cuda_check_matrix(const matrix *weight, stk_error *err);
size_t cuda_linear_scratch_bytes(const device *dev, const matrix *weight, int row_count);
void cuda_linear(device *dev, const linear_args *args);

/* adapters.cu */
size_t cuda_adapter_scratch_bytes(const device *dev, const matrix *weight, int row_count, int most_rank);

/* latent.cu */
size_t cuda_latent_work_bytes(const device *dev, const latent_args *args);
void cuda_latent_attention(device *dev, const latent_args *args);

/* delta.cu */
size_t cuda_delta_scratch_bytes(const device *dev, const delta_shape *shape, int token_count);
void cuda_gated_delta(device *dev, const delta_args *args);

/* experts.cu */
size_t cuda_experts_scratch_bytes(const device *dev, const experts_args *args);
bool cuda_takes_shared_expert(const device *dev, const experts_args *args);
int cuda_expert_tilings(const device *dev, const experts_args *args, expert_tiling *tilings, int capacity);
void cuda_experts(device *dev, const experts_args *args);

/* attention.cu */
bool cuda_check_attention(const attention_shape *shape, stk_error *err);
size_t cuda_attention_scratch_bytes(const device *dev, const attention_shape *shape);
void cuda_attention(device *dev, const attention_args *args);

/* attention_plan.cu */
size_t cuda_attention_plan_bytes(const device *dev, const attention_shape *shape, int token_count,
                                 int sequence_count);
void cuda_attention_plan(const device *dev, const attention_shape *shape, const attention_batch *batch,
                         void *plan);

/* sample.cu */
void cuda_sample(device *dev, const sample_args *args);
