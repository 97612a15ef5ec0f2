/* What the program's own commands need of the engine beyond stoker.h. Not a public interface. */
#ifndef STOKER_ENGINE_TOOLS_H
#define STOKER_ENGINE_TOOLS_H

#include <limits.h>

#include "base/buffer.h"
#include "engine/stoker.h"

/* Streams through more of the device's memory than any cache holds. Only while no request runs. */
bool tools_measure_read_bandwidth(stk_engine *engine, double *bytes_per_second, stk_error *err);

typedef struct {
    double operations_per_second; /* of one large product in the model's type, not quantised */
    double layer_operations;      /* of the products that each token goes through */
    double head_operations;       /* of the one more before a token is drawn */
} tools_products;

/* The model's weights are not needed. With ranks, these are the first one's. */
bool tools_measure_products(stk_engine *engine, const stk_model_options *options, tools_products *products,
                            stk_error *err);

/* For when a signal has come. mpirun sends one after a rank's death, and kills the rest a second later. So if
 * there are requests to tell, a rank on another host counts as dead from here on once it is silent for 0.6 s.
 */
void tools_hurry_ranks(stk_engine *engine);

enum {
    TOOLS_NAME_BYTES = 64
};

/* The name and version of MPI, and of NCCL for an engine on a card, if they can be loaded. */
bool tools_find_mpi(char name[TOOLS_NAME_BYTES], stk_error *err);
bool tools_find_nccl(stk_engine *engine, char name[TOOLS_NAME_BYTES], stk_error *err);

enum {
    TOOLS_MAX_TIMES = 16
};

typedef struct {
    const char *kernel;
    int batch_size;
    int context_length; /* or 0 */
    double seconds;
    double operations; /* floating-point */
    double bytes;      /* of weights or cache, each counted once */
} tools_kernel_time;

/* Times the attention and the experts of a model, whose weights are not needed. Gives the number of times, or
 * 0. */
int tools_time_kernels(stk_engine *engine, const stk_model_options *options,
                       tools_kernel_time times[TOOLS_MAX_TIMES], stk_error *err);

typedef struct {
    int batch_size;
    int variant_count;
    double seconds; /* of the best */
    double untuned_seconds;
} tools_tuned_size;

/* Called on the step thread. */
typedef void tools_tune_progress(void *context, const tools_tuned_size *found);

/* Writes a table of the best variants for a model's experts on this card, and gives its path. */
bool tools_tune_experts(stk_engine *engine, const stk_model_options *options, tools_tune_progress *progress,
                        void *context, char path[PATH_MAX], stk_error *err);

/* Appends what a chat template makes of `input`, the JSON {messages, tools, add_generation_prompt, kwargs},
 * exactly as transformers would. `source` is a template's file, or a model, whose weights are not needed. */
bool tools_render_template(const char *source, const char *input, size_t input_length, buffer *out,
                           stk_error *err);

#endif
