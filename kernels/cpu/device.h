/* The CPU device, and the ops that the files of this folder give to its table. */
#ifndef STOKER_KERNELS_CPU_DEVICE_H
#define STOKER_KERNELS_CPU_DEVICE_H

#include "kernels/cpu/kernel_set.h"
#include "kernels/cpu/pool.h"
#include "kernels/ops.h"

struct device {
    const kernel_set *kernels;
    thread_pool *pool;
    int thread_count;
    bool deterministic;
    char name[sizeof((device_info){0}.name)];
    float *sampling_rows; /* two rows of logits for each thread */
    size_t sampling_capacity;
    bool out_of_memory; /* in an op, since the last fence */
};

/* memory.c */
bool cpu_region_reserve(device *dev, region *memory, size_t bytes, stk_error *err);
bool cpu_region_resize(device *dev, region *memory, size_t bytes, stk_error *err);
void cpu_region_release(device *dev, region *memory);
void *cpu_host_allocate(device *dev, size_t bytes, stk_error *err);
void cpu_host_free(device *dev, void *memory);
void cpu_copy(device *dev, void *target, const void *source, size_t bytes);
bool cpu_measure_read_bandwidth(device *dev, double *bytes_per_second, stk_error *err);

/* weights.c */
bool cpu_check_matrix(const matrix *weight, stk_error *err);
size_t cpu_matrix_bytes(const device *dev, const matrix *weight);
uploader *cpu_uploader_open(device *dev, stk_error *err);
void *cpu_upload_buffer(uploader *up);
void cpu_upload_rows(uploader *up, const matrix *weight, int first_row, int row_count);
void cpu_upload_bytes(uploader *up, void *target, size_t bytes);
void cpu_upload_random(uploader *up, const matrix *weight, int first_row, int row_count, uint64_t seed,
                       float bound);
bool cpu_uploader_close(uploader *up, stk_error *err);
void cpu_embed(device *dev, const embed_args *args);

/* linear.c */
size_t cpu_linear_scratch_bytes(const device *dev, const matrix *weight, int row_count);
void cpu_linear(device *dev, const linear_args *args);
/* Up to MAX_EXPERTS products with weights of one shape, none without rows, each with scratch of its own. */
void cpu_run_products(device *dev, const linear_args *list, int count, bool scales_sums);

/* rows.c */
void cpu_norm(device *dev, const norm_args *args);
void cpu_pool(device *dev, const pool_args *args);
void cpu_move(device *dev, const move_args *args);

/* adapters.c */
size_t cpu_adapter_scratch_bytes(const device *dev, const matrix *weight, int row_count, int most_rank);
void cpu_run_adapters(device *dev, const linear_args *args);

/* latent.c */
size_t cpu_latent_work_bytes(const device *dev, const latent_args *args);
void cpu_latent_attention(device *dev, const latent_args *args);

/* delta.c */
size_t cpu_delta_scratch_bytes(const device *dev, const delta_shape *shape, int token_count);
void cpu_gated_delta(device *dev, const delta_args *args);

/* experts.c */
size_t cpu_experts_scratch_bytes(const device *dev, const experts_args *args);
void cpu_experts(device *dev, const experts_args *args);

/* attention.c */
bool cpu_check_attention(const attention_shape *shape, stk_error *err);
size_t cpu_attention_scratch_bytes(const device *dev, const attention_shape *shape);
size_t cpu_attention_plan_bytes(const device *dev, const attention_shape *shape, int token_count,
                                int sequence_count);
void cpu_attention_plan(const device *dev, const attention_shape *shape, const attention_batch *batch,
                        void *plan);
void cpu_attention(device *dev, const attention_args *args);
void cpu_rope_table(device *dev, const rope_table_args *args);

/* sample.c */
void cpu_sample(device *dev, const sample_args *args);

#endif
