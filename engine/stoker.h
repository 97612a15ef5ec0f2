/* stoker's public interface: an engine that holds models on one device or on several, and serves requests
 * from them.
 *
 * Any thread may call any function, except that one thread at a time reads a queue. Work is asynchronous:
 * starting it gives an id, and its events then arrive on the caller's queue, the last being STK_EVENT_END.
 * Text is UTF-8. What a caller passes is copied before the call returns.
 *
 * A program keeps working with later libraries, without being compiled again:
 * - A struct that begins with `size` starts from its INIT macro, which gives every field its default. Without
 *   that it is refused. It grows at its end, which has no padding, so that a new field changes its size.
 * - The library allocates the structs that it fills, and they too grow at their ends.
 * - Those that lie in arrays or in other structs never change: stk_error, stk_token, stk_logprob,
 *   stk_tool_call_delta, stk_logit_bias and stk_histogram. Nor does the length of an array in a struct.
 * - Enums gain values at their ends. Pass over an event of a kind that you do not know. */
#ifndef STOKER_H
#define STOKER_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define STK_VERSION "0.1.0"

typedef struct stk_engine stk_engine;
typedef struct stk_queue stk_queue;
typedef uint64_t stk_id; /* of a request or of a change to a model; 0 is failure */

/* Frees what a function below returns as a pointer to non-const, with all that it points to. */
void stk_free(void *result);

/* ---- The log ---- */

typedef enum {
    STK_LOG_INFO,
    STK_LOG_WARNING,
    STK_LOG_ERROR,
} stk_log_level;

/* Gets one line at a time, on the thread that logs. It must be quick and must not call the library. */
typedef void stk_log_sink(void *context, stk_log_level level, const char *line);
/* For the whole process. NULL drops the lines. Once this returns, the old sink is not called again. */
void stk_log_set_sink(stk_log_sink *sink, void *context);

/* ---- The engine ---- */

typedef struct {
    size_t size;
    const char *device;            /* "auto", "cpu" or "cuda" */
    const char *kernels;           /* forces a kernel set, such as "avx2" or "sm80" */
    int threads;                   /* for the CPU back end */
    double gpu_memory_utilization; /* the most of the card that all models take together; 0.92 */
    int max_queued_requests;       /* unfinished requests, past which more are STK_BUSY; 16,384 */
    /* A request's tokens and log-probabilities are the same to the bit, whatever else runs, however its
     * prompt is chunked, and whether it is cached or preempted. */
    bool deterministic;
    /* Cache blocks are kept beyond the device, so that a prefix that has left it is not computed again. */
    double kv_offloading_size;      /* GiB of host memory; none, or 2 with a path */
    const char *kv_offloading_path; /* a folder, in which they outlast the process */
    double kv_offloading_disk_size; /* GiB of that; 16 */
    double step_timeout_seconds;    /* past which a step counts as stuck; 60 on a GPU and 600 on the CPU */
    /* If these multiply to more than 1, the engine's models are shared by so many processes, its ranks. It
     * starts them, unless mpirun or srun has. Only one engine in a process's life can have ranks. */
    int tensor_parallel_size;
    int pipeline_parallel_size;
    int data_parallel_size;
    bool enable_expert_parallel;
    const char *collectives;         /* "auto", "nccl" or "mpi" */
    int distributed_timeout_seconds; /* for which a rank may be silent; 30 */
    int prefill_replicas;            /* of the replicas, which only compute prompts for the rest */
} stk_engine_options;
#define STK_ENGINE_OPTIONS_INIT                                                                              \
    {                                                                                                        \
        .size = sizeof(stk_engine_options)                                                                   \
    }

/* NULL options are the defaults. */
stk_engine *stk_engine_open(const stk_engine_options *options, stk_error *err);
/* Ends all unfinished work with STK_CANCELLED. No other call on the engine may be running. Accepts NULL. */
void stk_engine_close(stk_engine *engine);
/* False, with the cause, once one of its ranks has died or failed. Its requests have then ended or soon will,
 * it takes no more, and the program should close it and end. */
bool stk_engine_check(stk_engine *engine, stk_error *err);
/* Whether a launcher started this process as one of the ranks that these options ask for, and not as the
 * first. It then calls stk_rank_run, and opens no engine. */
bool stk_rank_follows(const stk_engine_options *options);
/* Computes for the first rank until its engine closes. If that one reports the failure, this is
 * STK_CANCELLED. */
bool stk_rank_run(stk_error *err);
/* Ends a request or a load with STK_CANCELLED, unless it has ended. A request's output so far arrives. */
void stk_cancel(stk_engine *engine, stk_id id);

/* ---- Events ---- */

typedef enum {
    STK_EVENT_PROGRESS, /* a download or a load went on */
    STK_EVENT_ACCEPTED, /* the prompt is valid and waits for its turn; a refused request only ends */
    STK_EVENT_OUTPUT,   /* more of one choice */
    STK_EVENT_END,
} stk_event_kind;

typedef enum {
    STK_FINISH_NONE,
    STK_FINISH_STOP,
    STK_FINISH_LENGTH,
    STK_FINISH_TOOL_CALLS,
    STK_FINISH_ABORT,
} stk_finish;

typedef struct {
    const char *bytes; /* followed by a NUL; perhaps part of a character; empty without a tokenizer */
    uint32_t length;
    int32_t id;
    float logprob; /* the model's own, before penalties and temperature; NAN for a prompt's first token */
    int32_t rank;  /* 1 is the likeliest */
} stk_token;

typedef struct {
    stk_token token;
    const stk_token *top; /* likeliest first */
    int top_count;
} stk_logprob;

typedef struct {
    int index;
    const char *id; /* with the name, in a call's first piece; otherwise NULL */
    const char *name;
    const char *arguments; /* the next piece of a JSON object */
} stk_tool_call_delta;

typedef struct {
    stk_event_kind kind;
    stk_id id;
    void *tag; /* as given when the work was started */

    /* PROGRESS */
    const char *activity; /* "downloading" or "loading" */
    const char *file;     /* or empty */
    uint64_t done_bytes;
    uint64_t total_bytes;

    /* ACCEPTED */
    const char *model;
    const char *prompt_text; /* with return_prompt, what the template made; otherwise empty */
    size_t prompt_text_length;
    const int32_t *prompt_tokens; /* with return_prompt; prompt_token_count of them */
    int max_model_len;

    /* OUTPUT. Texts are whole characters followed by a NUL, never NULL, and are read in this order. */
    int choice;
    const char *reasoning;
    size_t reasoning_length;
    const char *content;
    size_t content_length;
    const stk_tool_call_delta *tool_calls;
    int tool_call_count;
    const int32_t *tokens;
    const stk_logprob *logprobs; /* one for each token, if asked for */
    int token_count;
    const stk_logprob *prompt_logprobs; /* if asked for, in the request's first output */
    stk_finish finish;                  /* set in a choice's last output */
    const char *stop_string;            /* the one that matched, or NULL */
    int32_t stop_token;                 /* the one of stop_tokens that matched, or -1 */

    /* The whole request so far, in all but PROGRESS. */
    int prompt_token_count;
    int cached_token_count;
    int output_token_count;
    int reasoning_token_count;
    double queue_seconds;   /* from submission until it first ran */
    double prefill_seconds; /* from then until its first token */
    double decode_seconds;  /* from then until now */

    /* END */
    stk_status status;
    const char *message; /* empty with STK_OK */

    /* The one OUTPUT of a task that does not generate: rows of numbers, and for classes the name of each
     * column. */
    const float *values;
    int value_rows;
    int value_width;
    const char *const *labels; /* or NULL */

    /* OUTPUT of a beam search, whose choices come whole and best first. */
    float beam_score;

    /* The whole request so far, under speculation. */
    int drafted_token_count;
    int accepted_token_count;
} stk_event;

stk_queue *stk_queue_open(stk_error *err);
/* Drops the events, and cancels the requests that would bring more. Accepts NULL. */
void stk_queue_close(stk_queue *queue);
/* For poll(): becomes readable when events arrive. Then call stk_queue_next until it gives NULL. */
int stk_queue_descriptor(const stk_queue *queue);
/* The next event, valid until the next call; NULL if none comes in `timeout_ms` (-1 is no limit). */
const stk_event *stk_queue_next(stk_queue *queue, int timeout_ms);

/* ---- Models ---- */

typedef struct {
    size_t size;
    const char *source;      /* a folder, a hub id, an s3:// prefix or an alias */
    const char *served_name; /* what requests call it; the source */
    const char *dtype;
    const char *load_format;       /* "auto" or "dummy" */
    const char *hf_overrides;      /* a JSON object, merged into config.json */
    const char *generation_config; /* "auto", "vllm" for none, or a folder that holds one */
    const char *chat_template;     /* a file, or the template itself */
    const char *tool_call_parser;  /* inferred from the template */
    const char *reasoning_parser;  /* the same */
    const char *scheduling_policy; /* "priority", which is first come among equals, or "fcfs" */
    int max_model_len;
    int max_num_seqs;
    int max_num_batched_tokens;
    int block_size;
    int64_t kv_cache_tokens; /* caps the cache */
    bool no_prefix_caching;
    bool enforce_eager;
    bool special_tokens_in_messages;
    bool secondary;                 /* it is not the default model while any other is loaded or loading */
    const char *quantization;       /* "fp8", "int8" or "int4", to quantise plain weights as they load */
    const char *kv_cache_dtype;     /* "auto" or "fp8" */
    const char *runner;             /* "auto", "generate" or "pooling" */
    const char *convert;            /* "auto", "none", "embed" or "classify" */
    const char *pooler_config;      /* a JSON object with vLLM's keys */
    const char *speculative_config; /* the same */
    const char *lora_modules;       /* adapters that load with it, as "NAME=FOLDER,NAME=FOLDER" */
} stk_model_options;
#define STK_MODEL_OPTIONS_INIT                                                                               \
    {                                                                                                        \
        .size = sizeof(stk_model_options)                                                                    \
    }

typedef enum {
    STK_MODEL_ABSENT, /* only inspected */
    STK_MODEL_LOADING,
    STK_MODEL_READY,
    STK_MODEL_EVICTED, /* made room for another; a request brings it back */
    STK_MODEL_ASLEEP,  /* requests are STK_UNAVAILABLE until stk_wake */
} stk_model_state;

typedef struct {
    const char *name;
    const char *folder; /* empty for a compiled-in shape */
    stk_model_state state;
    const char *family;
    const char *task; /* "generate", "embed", "classify" or "reward" */
    const char *dtype;
    uint64_t parameter_count;
    int layer_count;
    int vocabulary_size;
    int max_model_len;
    int max_num_seqs;
    int max_num_batched_tokens;
    int block_size;
    uint64_t weight_bytes;
    uint64_t step_read_bytes;
    uint64_t kv_bytes_per_token;
    int64_t kv_cache_tokens; /* the most that the cache may grow to, with the device to itself */
    int max_request_tokens;  /* prompt and output: the context, or less if the cache is smaller */
    uint64_t needed_bytes;   /* to serve a short request */
    uint64_t budget_bytes;   /* what the engine may take of the device */
    bool fits;
    bool has_tokenizer;
    bool has_chat_template;
    const char *tool_format; /* or "none" */
    const char *reasoning_format;
    float temperature; /* this and the rest: what a request gets by default */
    float top_p;
    int top_k;
    float min_p;
    float repetition_penalty;
    int max_tokens;           /* 0 is the rest of the context */
    const char *quantization; /* the weights' codes: "fp8", "int8", "int4", "fp4" or "none" */
    bool takes_images;
    const char *pooling;     /* "last", "cls", "mean", "all" or "none" */
    int pooled_width;        /* of an embedding, or the number of classes */
    const char *speculation; /* the method, or "none" */
} stk_model_info;

/* Changes run in the background, one at a time and in order. With a NULL queue the call waits for the
 * outcome instead, and gives 0 if that is a failure. */

/* Downloads the model if need be, and loads it. Idle models are evicted if it needs their room, the least
 * recently used first. A failure leaves the others usable. Loading a name again with the same options makes
 * it resident; with others, it replaces the model. The last one loaded is the default model. */
stk_id stk_model_load(stk_engine *engine, const stk_model_options *options, stk_queue *queue, void *tag,
                      stk_error *err);
/* Aborts the model's requests and forgets it. */
stk_id stk_model_unload(stk_engine *engine, const char *name, stk_queue *queue, void *tag, stk_error *err);
/* Loads a PEFT folder onto a model; NULL names the default. Requests then give `name` as their model. */
stk_id stk_adapter_load(stk_engine *engine, const char *model_name, const char *name, const char *folder,
                        stk_queue *queue, void *tag, stk_error *err);
/* Aborts the adapter's requests and forgets it. */
stk_id stk_adapter_unload(stk_engine *engine, const char *name, stk_queue *queue, void *tag, stk_error *err);
/* Aborts all requests and frees the device's memory, until stk_wake. */
stk_id stk_sleep(stk_engine *engine, stk_queue *queue, void *tag, stk_error *err);
stk_id stk_wake(stk_engine *engine, stk_queue *queue, void *tag, stk_error *err);
/* Makes every model forget the prefixes that it has cached, those in host memory and on disk too. */
stk_id stk_reset_prefix_cache(stk_engine *engine, stk_queue *queue, void *tag, stk_error *err);

/* A model that has been loaded; NULL names the default. */
stk_model_info *stk_model_describe(stk_engine *engine, const char *name, stk_error *err);
/* What loading would give, from the files on this machine. Reads no weights and downloads nothing. */
stk_model_info *stk_model_inspect(stk_engine *engine, const stk_model_options *options, stk_error *err);

/* ---- Models on this machine. These block, and need no engine. ---- */

typedef struct {
    const char *name;   /* the hub id, or the s3:// prefix */
    const char *alias;  /* or NULL */
    const char *folder; /* NULL for a suggestion that has not been downloaded */
    const char *task;
    const char *description; /* or empty */
    uint64_t bytes;
    int64_t modified_time; /* seconds since 1970, or 0 */
} stk_local_model;

/* Returning false cancels the download. */
typedef bool stk_pull_progress(void *context, const char *file, uint64_t done_bytes, uint64_t total_bytes);

/* The downloaded models, then the suggested ones, then NULL. One malloc() block, as stk_free expects. */
stk_local_model **stk_local_list(stk_error *err);
/* `progress` may be NULL. */
bool stk_local_pull(const char *name, stk_pull_progress *progress, void *context, stk_error *err);
bool stk_local_remove(const char *name, stk_error *err);

/* ---- Requests ---- */

enum {
    STK_MAX_CHOICES = 128, /* also of labels */
    STK_MAX_IMAGES = 32    /* in a prompt */
};

typedef struct {
    int32_t token;
    float bias;
} stk_logit_bias;

typedef enum {
    STK_TOOLS_AUTO,
    STK_TOOLS_NONE,
    STK_TOOLS_REQUIRED, /* a call, to tool_name if that is set */
} stk_tool_choice;

typedef enum {
    STK_FORMAT_TEXT,
    STK_FORMAT_JSON_OBJECT,
    STK_FORMAT_JSON_SCHEMA,
    STK_FORMAT_REGEX,
    STK_FORMAT_CHOICE, /* a JSON array of strings */
} stk_format;

typedef enum {
    STK_TASK_GENERATE,
    STK_TASK_TOKENIZE, /* is accepted, whatever its length, and ends */
    STK_TASK_EMBED,
    STK_TASK_CLASSIFY, /* by the model's own head, or by a chat model among `labels` */
    STK_TASK_SCORE, /* one number for a pair: a cross-encoder's, or the cosine of an embedder's two vectors */
    STK_TASK_POOL,  /* whatever rows the model's pooler gives */
} stk_task;

typedef struct {
    size_t size;
    stk_task task;
    const char *model;  /* the default model */
    const char *source; /* a word for the table of requests, such as "console" */
    bool stream;        /* outputs as they come; otherwise one for each choice, when it finishes */
    int priority;       /* lower runs first */
    const char *cache_salt;

    /* The prompt is one of: OpenAI's messages, as a JSON array; text; tokens. */
    const char *messages;
    const char *text;
    size_t text_length; /* up to the NUL */
    const int32_t *tokens;
    int token_count;
    bool no_special_tokens;     /* text does not get those that the tokenizer adds, such as BOS */
    int truncate_prompt_tokens; /* keeps the last so many; -1 is as many as fit */
    bool return_prompt;

    /* With messages. */
    const char *tools;           /* OpenAI's, as a JSON array */
    const char *template_kwargs; /* a JSON object */
    bool no_generation_prompt;
    bool continue_final_message;
    stk_tool_choice tool_choice;
    const char *tool_name;
    bool single_tool_call;
    int reasoning_budget; /* tokens; -1 is no limit */

    int choice_count;
    int max_tokens; /* -1 is the model's default; 0 only scores the prompt; clamped to what fits */
    int min_tokens;
    float temperature;
    float top_p;
    int top_k; /* -1 is off */
    float min_p;
    float repetition_penalty;
    float frequency_penalty;
    float presence_penalty;
    bool has_seed;
    uint64_t seed;
    const stk_logit_bias *logit_biases;
    int logit_bias_count;
    stk_format format;
    const char *format_source; /* the schema, the pattern or the choices */

    const char *const *stops;
    int stop_count;
    const int32_t *stop_tokens;
    int stop_token_count;
    bool ignore_eos;
    bool include_stop;        /* the stop string stays in the output */
    bool keep_special_tokens; /* their text is in the output */
    int logprobs;             /* alternatives for each token, up to 20; -1 is no logprobs */
    int prompt_logprobs;      /* the same for the prompt */

    /* Messages may have image_url parts. Data URLs are always read; others only as these allow. */
    const char *allowed_local_media_path; /* the folder under which file:// URLs may lie */
    const char *allowed_media_domains;    /* the hosts of http(s):// URLs, with commas between them */

    /* For the tasks that do not generate. Their truncate_prompt_tokens keeps the first tokens, and the
     * special ones around them. */
    const char *second_text;   /* what `text` is scored against */
    size_t second_text_length; /* up to the NUL */
    bool raw_values;           /* without the normalising, softmax or sigmoid */
    int dimensions;            /* an embedding is cut to so many before it is normalised */
    const char *const *labels; /* for a chat model, with `text` or `messages` as what is classified */
    int label_count;
    const char *instruction; /* with labels: the question that they answer */

    bool beam_search;     /* with choice_count beams, which with the end tokens may be 20 */
    float length_penalty; /* 1 */
} stk_request;
#define STK_REQUEST_INIT                                                                                     \
    {                                                                                                        \
        .size = sizeof(stk_request), .reasoning_budget = -1, .max_tokens = -1, .temperature = NAN,           \
        .top_p = NAN, .min_p = NAN, .repetition_penalty = NAN, .logprobs = -1, .prompt_logprobs = -1,        \
        .length_penalty = NAN                                                                                \
    }

typedef struct {
    const char *text; /* followed by a NUL; empty for a prompt of tokens */
    size_t text_length;
    const int32_t *tokens;
    int token_count;
} stk_prompt;

/* Returns at once. What only the prompt can show to be wrong comes as the END event. */
stk_id stk_submit(stk_engine *engine, const stk_request *params, stk_queue *queue, void *tag, stk_error *err);
/* Renders and tokenizes the request's prompt on this thread, whatever its length. It reads the images too. */
stk_prompt *stk_tokenize(stk_engine *engine, const stk_request *params, stk_error *err);
/* The text of tokens, special ones included. Bytes that are not UTF-8 become U+FFFD. */
stk_prompt *stk_detokenize(stk_engine *engine, const char *name, const int32_t *tokens, int token_count,
                           stk_error *err);

/* ---- Statistics ---- */

enum {
    STK_HISTOGRAM_BUCKETS = 64,
    STK_BLOCK_MAP_CELLS = 2048,
    STK_SOURCE_BYTES = 16
};

typedef struct {
    uint64_t counts[STK_HISTOGRAM_BUCKETS]; /* each of durations up to its bound and over the one before */
    uint64_t count;
    double sum_seconds;
} stk_histogram;

/* The last is INFINITY. */
double stk_histogram_bound(int bucket);
/* For example 0.99. Gives 0 if there are no samples. */
double stk_histogram_quantile(const stk_histogram *histogram, double quantile);

typedef enum {
    STK_BLOCK_FREE,
    STK_BLOCK_CACHED, /* unused, and findable by its prefix */
    STK_BLOCK_IN_USE,
    STK_BLOCK_SHARED,
    STK_BLOCK_STATES,
} stk_block_state;

typedef enum {
    STK_PHASE_WAITING,
    STK_PHASE_PREEMPTED,
    STK_PHASE_PREFILL,
    STK_PHASE_DECODE,
} stk_phase;

typedef struct {
    stk_id id;
    int choice;
    char source[STK_SOURCE_BYTES];
    stk_phase phase;
    int priority;
    int prompt_tokens;
    int cached_tokens;
    int computed_tokens;
    int output_tokens;
    int max_tokens;
    double age_seconds;
} stk_request_stats;

/* Counters run from the model's first load; a rate is the difference of two snapshots. */
typedef struct {
    const char *name;
    stk_model_state state;
    int max_model_len;    /* 0 until a first load has read the config */
    int64_t created_time; /* seconds since 1970 */
    int running;
    int waiting; /* the preempted included */
    int preempted;
    uint64_t steps;
    uint64_t prompt_tokens;  /* of the requests that have finished their prefill */
    uint64_t prefill_tokens; /* computed, so without cache hits and with recomputation */
    uint64_t generated_tokens;
    uint64_t preemptions;
    uint64_t prefix_queried_tokens;
    uint64_t prefix_hit_tokens;
    uint64_t finished[STK_FINISH_ABORT + 1]; /* choices, by their reason */
    double step_seconds;                     /* this and the next: means over the latest steps */
    double read_bytes_per_second;            /* weights and cache */
    stk_histogram first_token_latency;
    stk_histogram inter_token_latency;
    stk_histogram request_latency;
    stk_histogram queue_latency;
    uint64_t weight_bytes; /* on the device now */
    uint64_t workspace_bytes;
    uint64_t cache_bytes;
    uint64_t cache_limit_bytes; /* what the cache may grow to */
    double cache_usage;         /* the part of that limit which requests hold, 0 to 1 */
    int block_size;
    int64_t blocks[STK_BLOCK_STATES]; /* of those that the cache has grown to */
    const uint8_t *block_map;         /* states in address order; past the most cells, evenly sampled */
    int block_map_cells;
    const stk_request_stats *const *requests; /* the running first; at most 2,048 */
    int request_count;
    /* How many tokens have chosen each expert since the weights were loaded, as [sparse layer][expert]. The
     * counts wrap, and lag by up to 8 steps. */
    const uint32_t *expert_loads;
    int sparse_layer_count; /* 0 for a dense model, and while the weights are away */
    int expert_count;
    uint64_t encoded_tiles; /* runs of the vision tower */
    uint64_t reused_tiles;  /* found among those already encoded, or covered by a prefix hit */
    uint64_t feature_bytes; /* on the device now, for encoded images */
    uint64_t drafts;        /* verified, each of one or more tokens */
    uint64_t drafted_tokens;
    uint64_t accepted_tokens;
    const char *const *adapters; /* their names */
    int adapter_count;
    uint64_t offloaded_blocks; /* copied off the device */
    uint64_t restored_blocks;  /* copied back, from host memory or from disk */
    bool unreadable;           /* its weights could not be read again, the last time that was tried */
    int steps_in_flight;
    uint64_t handed_prompts; /* that a prefill replica computed for a decode replica */
    uint64_t handed_blocks;  /* that travelled; not those that the decode replica had */
} stk_model_stats;

/* Over all the models. These lag by a few tenths of a second. */
typedef struct {
    const char *host;
    const char *device_name;
    int process_id;
    int replica;
    int stage;
    int tensor_index;
    uint64_t steps;
    uint64_t tokens; /* computed for its own replica */
    uint64_t weight_bytes;
    uint64_t workspace_bytes;
    uint64_t cache_bytes;
    uint64_t resident_bytes; /* of its process, on the host */
    const char *role;        /* "prefill" or "decode"; NULL where every replica does both */
    uint64_t handed_bytes;   /* of the blocks that it has sent or received */
} stk_rank_stats;

typedef struct {
    double time_seconds; /* monotonic */
    const char *backend; /* "cpu" or "cuda" */
    const char *device_name;
    const char *kernels;
    int threads;
    uint64_t device_bytes;
    uint64_t budget_bytes; /* what the engine may take of them */
    bool asleep;
    int unfinished_requests;
    const stk_model_stats *const *models; /* in the order of their first loads */
    int model_count;
    bool device_failed;   /* the latest step failed on the device */
    double stuck_seconds; /* how long the step under way has taken, once that is past its timeout; or 0 */
    /* With ranks, the sizes above and the models' are those of one rank: the one with least room, or with
     * most. */
    const stk_rank_stats *const *ranks;
    int rank_count;          /* 0 for an engine that has none */
    const char *collectives; /* "nccl" or "mpi", or NULL */
} stk_stats;

/* A copy that never waits for a step. While requests run it lags by up to 50 ms and a step. */
stk_stats *stk_stats_take(stk_engine *engine, stk_error *err);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
