/* The op table: all that the engine asks of a back end.
 *
 * Compute ops, copies, graphs and fences belong to the step thread. They are queued in order and may run
 * later; a failure surfaces at the next fence. Everything else may be called from any thread. */
#ifndef STOKER_KERNELS_OPS_H
#define STOKER_KERNELS_OPS_H

#include "base/error.h"
#include "kernels/args.h"

typedef struct device device;
typedef struct uploader uploader;
typedef struct fence fence;
typedef struct graph graph;
typedef struct team team;

typedef struct {
    int thread_count;    /* for the CPU; 0 is one for each core that the process may use */
    const char *kernels; /* forces a kernel set ("portable", "avx2", "avx512"; "sm80", "sm90"), or NULL */
    bool deterministic;  /* a row's results do not depend on the rest of its batch */
    int card;            /* which of the visible ones, counting round again past the last */
} device_options;

typedef struct {
    char name[128];
    const char *kernels; /* the kernel set in use */
    int thread_count;
    size_t total_bytes;
    size_t free_bytes;
    uint8_t identity[16]; /* a card's UUID; zeros for the CPU */
} device_info;

/* Addresses that stay fixed while the memory behind them grows and shrinks. */
typedef struct {
    char *base;
    size_t reserved_bytes;
    size_t committed_bytes; /* at least what was asked for, rounded as the back end needs */
    void *state;
} region;

enum {
    UPLOAD_BYTES = 4 << 20
};

typedef struct {
    char bytes[128];
} team_name;

typedef struct {
    const char *build_id; /* of the headers that the back end was compiled against */
    const char *name;     /* "cpu" or "cuda" */

    device *(*open)(const device_options *options, stk_error *err);
    void (*close)(device *dev);
    void (*describe)(device *dev, device_info *info);
    /* Streams through more memory than any cache holds. Only while nothing else runs. */
    bool (*measure_read_bandwidth)(device *dev, double *bytes_per_second, stk_error *err);

    /* What the back end can run. A refusal names the value and what would do. */
    bool (*activation_type)(dtype weight_type, dtype *type, stk_error *err);
    bool (*check_matrix)(const matrix *weight, stk_error *err);
    bool (*check_attention)(const attention_shape *shape, stk_error *err);

    /* Memory. What resize adds has no defined contents. No queued op may use what it takes away. */
    bool (*region_reserve)(device *dev, region *memory, size_t bytes, stk_error *err);
    bool (*region_resize)(device *dev, region *memory, size_t bytes, stk_error *err);
    void (*region_release)(device *dev, region *memory);               /* accepts a zeroed region */
    void *(*host_allocate)(device *dev, size_t bytes, stk_error *err); /* memory that both sides can reach */
    void (*host_free)(device *dev, void *memory);                      /* accepts NULL */

    /* Loading, beside the step thread. Each loading thread opens an uploader, then over and over fills
     * upload_buffer() with up to UPLOAD_BYTES and sends them. Threads may share a matrix, not a row. */
    size_t (*matrix_bytes)(const device *dev, const matrix *weight);
    uploader *(*uploader_open)(device *dev, stk_error *err);
    void *(*upload_buffer)(uploader *up);
    /* The buffer holds row-major rows of the matrix's type, or if it is quantised, matrix_coded_rows(). */
    void (*upload_rows)(uploader *up, const matrix *weight, int first_row, int row_count);
    void (*upload_bytes)(uploader *up, void *target, size_t bytes);
    /* Fills rows with numbers spread evenly over about [-bound, bound], without the buffer. */
    void (*upload_random)(uploader *up, const matrix *weight, int first_row, int row_count, uint64_t seed,
                          float bound);
    bool (*uploader_close)(uploader *up, stk_error *err); /* waits for what was sent */

    /* The host side of a copy comes from host_allocate(), and is in use until the next fence. */
    void (*copy_to_device)(device *dev, void *target, const void *source, size_t bytes);
    void (*copy_to_host)(device *dev, void *target, const void *source, size_t bytes);

    /* Workspace is the caller's. Each size grows with its counts, and may be 0. */
    size_t (*linear_scratch_bytes)(const device *dev, const matrix *weight, int row_count);
    size_t (*adapter_scratch_bytes)(const device *dev, const matrix *weight, int row_count, int most_rank);
    size_t (*latent_work_bytes)(
        const device *dev, const latent_args *args); /* reads the shape, the matrices and the token count */
    size_t (*delta_scratch_bytes)(const device *dev, const delta_shape *shape, int token_count);
    size_t (*experts_scratch_bytes)(const device *dev,
                                    const experts_args *args); /* reads no pointer but the matrices' */
    size_t (*attention_scratch_bytes)(const device *dev, const attention_shape *shape);
    size_t (*attention_plan_bytes)(const device *dev, const attention_shape *shape, int token_count,
                                   int sequence_count);
    /* Divides a step's attention into pieces of work. Runs at once, on host copies of the batch's arrays. */
    void (*attention_plan)(const device *dev, const attention_shape *shape, const attention_batch *batch,
                           void *plan);

    /* Compute. What is launched depends on the arguments, never on the memory that they point to. */
    void (*embed)(device *dev, const embed_args *args);
    void (*pool)(device *dev, const pool_args *args);
    void (*move)(device *dev, const move_args *args);
    void (*norm)(device *dev, const norm_args *args);
    void (*linear)(device *dev, const linear_args *args);
    void (*experts)(device *dev, const experts_args *args);
    void (*rope_table)(device *dev, const rope_table_args *args);
    void (*attention)(device *dev, const attention_args *args);
    void (*latent_attention)(device *dev, const latent_args *args);
    void (*gated_delta)(device *dev, const delta_args *args);
    void (*sample)(device *dev, const sample_args *args); /* never captured */

    /* Whether `experts` can be given this shared expert. NULL on a back end that never can. */
    bool (*takes_shared_expert)(const device *dev, const experts_args *args);
    /* Lists up to `capacity` tilings that `experts` can run for these weights, and returns how many. NULL on
     * a back end with nothing to tune. */
    int (*expert_tilings)(const device *dev, const experts_args *args, expert_tiling *tilings, int capacity);

    /* Graphs: the ops between begin and end are recorded, not run. All NULL on a back end without them. */
    void (*graph_begin)(device *dev);
    graph *(*graph_end)(device *dev, stk_error *err);
    void (*graph_launch)(device *dev, graph *recorded);
    void (*graph_free)(device *dev, graph *recorded);

    /* Teams: devices of several processes that exchange directly, in order with the other ops. One member
     * makes a name, and all join with it at once. All NULL on a back end without them. */
    const char *(*team_library)(stk_error *err); /* its name and version, or NULL if it is not to be had */
    bool (*team_name_make)(team_name *name, stk_error *err);
    team *(*team_join)(device *dev, const team_name *name, int index, int count, stk_error *err);
    void (*exchange)(device *dev, team *members, const exchange_args *args);
    bool (*team_check)(team *members, stk_error *err); /* false once an exchange can never end */
    /* After the graphs that use it are freed. `abruptly` ends the exchanges under way. Accepts NULL. */
    void (*team_leave)(device *dev, team *members, bool abruptly);

    fence *(*fence_create)(device *dev, stk_error *err);
    void (*fence_record)(device *dev, fence *mark);
    bool (*fence_reached)(device *dev, fence *mark);
    bool (*fence_wait)(device *dev, fence *mark, stk_error *err); /* blocks without spinning */
    void (*fence_free)(device *dev, fence *mark);                 /* accepts NULL */
} op_table;

/* The one symbol that the CUDA plug-in exports: a const op_table. */
#define CUDA_OPS_SYMBOL "stoker_cuda_ops"

#endif
