/* The flags, in the order of --help. Engine flags have vLLM's names and meanings. */
#include <limits.h>
#include <stddef.h>

#include "tui/settings.h"

#define AT(field) .offset = offsetof(settings, field)
#define ON(field) .kind = FLAG_ON, AT(field)
#define OFF(field) .kind = FLAG_OFF, AT(field)
#define TEXT(field) .kind = FLAG_TEXT, AT(field)
#define LIST(field) .kind = FLAG_LIST, AT(field)
#define CHOICE(field) .kind = FLAG_CHOICE, AT(field)
#define INT(field, low, high) .kind = FLAG_INT, AT(field), .lowest = (low), .highest = (high)
#define COUNT(field) INT(field, 1, INT_MAX)
#define INT64(field, low) .kind = FLAG_INT64, AT(field), .lowest = (low), .highest = INFINITY
#define REAL(field, low, high) .kind = FLAG_REAL, AT(field), .lowest = (low), .highest = (high)

const flag flag_table[] = {
    {"system", "TEXT", "the system prompt", FLAGS_CHAT, TEXT(system)},
    {"image", "FILE", "goes before the prompt; repeat it for more", FLAGS_CHAT, LIST(images)},

    {"temperature", "X", "0 is greedy; higher is more varied", FLAGS_SAMPLING,
     REAL(sampling.temperature, 0, 100)},
    {"top-p", "X", "keep the likeliest tokens up to this mass", FLAGS_SAMPLING,
     REAL(sampling.top_p, 1e-9, 1)},
    {"top-k", "N", "keep this many tokens; 0 is all", FLAGS_SAMPLING, INT(sampling.top_k, 0, INT_MAX)},
    {"min-p", "X", "drop tokens under this share of the likeliest", FLAGS_SAMPLING,
     REAL(sampling.min_p, 0, 1)},
    {"repetition-penalty", "X", "1 is off", FLAGS_SAMPLING, REAL(sampling.repetition_penalty, 0.01, 100)},
    {"frequency-penalty", "X", "0 is off", FLAGS_SAMPLING, REAL(sampling.frequency_penalty, -2, 2)},
    {"presence-penalty", "X", "0 is off", FLAGS_SAMPLING, REAL(sampling.presence_penalty, -2, 2)},
    {"max-tokens", "N", "the longest reply", FLAGS_SAMPLING, COUNT(sampling.max_tokens)},
    {"seed", "N", "makes sampling repeatable", FLAGS_SAMPLING, INT64(sampling.seed, 0)},

    {"resume", NULL, "start with the list of saved conversations", FLAGS_CONSOLE, ON(resume)},
    {"theme", "auto|dark|light", "the terminal's background", FLAGS_CONSOLE, CHOICE(theme)},
    {"ascii", NULL, "draw with ASCII characters only", FLAGS_CONSOLE, ON(ascii)},
    {"mouse", NULL, "leave the wheel and selection to the terminal", FLAGS_CONSOLE, OFF(no_mouse)},

    {"window", "N", "tokens at a time, of which the later half is scored (512)", FLAGS_PERPLEXITY,
     INT(window_length, 4, 1 << 24)},
    {"input-len", "N", "tokens in each prompt (128)", FLAGS_BENCH | FLAGS_TRAFFIC, COUNT(input_length)},
    {"output-len", "N", "tokens in each reply (128)", FLAGS_BENCH | FLAGS_TRAFFIC, COUNT(output_length)},
    {"num-iters", "N", "timed runs (latency 5, throughput 3)", FLAGS_BENCH, INT(iteration_count, 1, 1000)},
    {"num-iters-warmup", "N", "runs before those (1)", FLAGS_BENCH, INT(warmup_count, 0, 1000)},
    {"batch-size", "N", "requests at once (1)", FLAGS_LATENCY, INT(batch_size, 1, 1 << 20)},
    {"num-prompts", "N", "requests in a run (256)", FLAGS_THROUGHPUT | FLAGS_TRAFFIC,
     INT(prompt_count, 1, 1 << 20)},

    {"labels", "A,B,C", "what a chat model chooses among", FLAGS_CLASSIFY, TEXT(classify.labels)},
    {"prompt", "TEXT", "the question that the labels answer", FLAGS_CLASSIFY, TEXT(classify.prompt)},
    {"text", "TEXT", "to classify, alone or with each image", FLAGS_CLASSIFY, TEXT(classify.text)},
    {"lines", NULL, "each line of a text is an input", FLAGS_CLASSIFY, ON(classify.by_lines)},
    {"truncate-prompt-tokens", "N", "cut a long text; -1 is to the model's limit", FLAGS_CLASSIFY,
     INT(classify.truncate_prompt_tokens, -1, INT_MAX)},
    {"csv", NULL, "print CSV", FLAGS_CLASSIFY, ON(classify.csv)},
    {"json", NULL, "print JSON", FLAGS_JSON, ON(json)},

    {"host", "ADDRESS", "where to listen (127.0.0.1)", FLAGS_HTTP, TEXT(http.host)},
    {"port", "N", "0 picks a free one", FLAGS_HTTP, INT(http.port, 0, 65535)},
    {"api-key", "KEY", "what clients must send (or STOKER_API_KEY)", FLAGS_HTTP, TEXT(http.api_key)},
    {"allow-unauthenticated", NULL, "listen beyond loopback without a key", FLAGS_HTTP,
     ON(http.allow_unauthenticated)},
    {"allowed-origins", "LIST", "web pages that may call, or *", FLAGS_HTTP, TEXT(http.allowed_origins)},
    {"allowed-local-media-path", "FOLDER", "file:// images may lie under it", FLAGS_HTTP | FLAGS_BATCH,
     TEXT(http.media.local_path)},
    {"allowed-media-domains", "LIST", "hosts from which images may be fetched", FLAGS_HTTP | FLAGS_BATCH,
     TEXT(http.media.domains)},
    {"max-connections", "N", "open at once", FLAGS_HTTP, COUNT(http.max_connections)},
    {"max-queued-requests", "N", "past this many, more are refused", FLAGS_HTTP,
     COUNT(engine.max_queued_requests)},
    {"served-model-name", "NAME", "what requests call the model", FLAGS_HTTP | FLAGS_BATCH | FLAGS_TRAFFIC,
     TEXT(model.served_name)},

    {"device", "auto|cpu|cuda", "auto takes a GPU if there is one", FLAGS_ENGINE, CHOICE(engine.device)},
    {"kernels", "SET", "force a kernel set, such as avx2 or sm80", FLAGS_ENGINE, TEXT(engine.kernels)},
    {"deterministic", NULL, "results do not depend on the batch", FLAGS_ENGINE, ON(engine.deterministic)},
    {"threads", "N", "for the CPU (one for each core)", FLAGS_ENGINE, INT(engine.threads, 1, 1024)},
    {"gpu-memory-utilization", "X", "the most of the card to take", FLAGS_ENGINE,
     REAL(engine.gpu_memory_utilization, 0.001, 1)},
    {"dtype", "TYPE", "auto, bfloat16, float16 or float32", FLAGS_ENGINE, TEXT(model.dtype)},
    {"quantization", "fp8|int8|int4", "quantise plain weights as they load", FLAGS_ENGINE,
     TEXT(model.quantization)},
    {"kv-cache-dtype", "auto|fp8", "fp8 halves the cache", FLAGS_ENGINE, TEXT(model.kv_cache_dtype)},
    {"max-model-len", "N", "the context, in tokens", FLAGS_ENGINE, COUNT(model.max_model_len)},
    {"max-num-seqs", "N", "requests in one step", FLAGS_ENGINE, COUNT(model.max_num_seqs)},
    {"max-num-batched-tokens", "N", "tokens in one step", FLAGS_ENGINE, COUNT(model.max_num_batched_tokens)},
    {"block-size", "N", "tokens in a cache block", FLAGS_ENGINE, COUNT(model.block_size)},
    {"kv-cache-tokens", "N", "caps the cache", FLAGS_ENGINE, INT64(model.kv_cache_tokens, 1)},
    {"kv-offloading-size", "GIB", "host memory for blocks that leave the cache", FLAGS_ENGINE,
     REAL(engine.kv_offloading_size, 0, 1 << 20)},
    {"kv-offloading-path", "FOLDER", "keeps those blocks on disk too, across restarts", FLAGS_ENGINE,
     TEXT(engine.kv_offloading_path)},
    {"kv-offloading-disk-size", "GIB", "the most to keep there (16)", FLAGS_ENGINE,
     REAL(engine.kv_offloading_disk_size, 1e-6, 1 << 20)},
    {"enable-prefix-caching", NULL, "never reuse a cached prefix", FLAGS_ENGINE,
     OFF(model.no_prefix_caching)},
    {"scheduling-policy", "priority|fcfs", "who runs first", FLAGS_ENGINE, CHOICE(model.scheduling_policy)},
    {"lora-modules", "NAME=FOLDER,...", "adapters, which requests name as their model", FLAGS_ENGINE,
     TEXT(model.lora_modules)},
    {"enforce-eager", NULL, "no CUDA graphs", FLAGS_ENGINE, ON(model.enforce_eager)},
    {"load-format", "auto|dummy", "dummy makes random weights", FLAGS_ENGINE, CHOICE(model.load_format)},
    {"hf-overrides", "JSON", "merged into the model's config.json", FLAGS_ENGINE, TEXT(model.hf_overrides)},
    {"mm-processor-kwargs", "JSON", "settings for the image processor", FLAGS_ENGINE,
     TEXT(mm_processor_kwargs)},
    {"runner", "auto|generate|pooling", "pooling gives vectors or classes, and no text", FLAGS_ENGINE,
     CHOICE(model.runner)},
    {"convert", "auto|none|embed|classify", "what a generating model is made into", FLAGS_ENGINE,
     CHOICE(model.convert)},
    {"pooler-config", "JSON", "such as {\"pooling_type\": \"MEAN\"}", FLAGS_ENGINE,
     TEXT(model.pooler_config)},
    {"speculative-config", "JSON", "such as {\"method\": \"ngram\"}", FLAGS_ENGINE,
     TEXT(model.speculative_config)},
    {"generation-config", "SOURCE", "auto, vllm for none, or a folder", FLAGS_ENGINE,
     TEXT(model.generation_config)},
    {"chat-template", "FILE", "a Jinja file, or the template itself", FLAGS_ENGINE,
     TEXT(model.chat_template)},
    {"tool-call-parser", "NAME", "inferred from the template", FLAGS_ENGINE, TEXT(model.tool_call_parser)},
    {"reasoning-parser", "NAME", "inferred from the template", FLAGS_ENGINE, TEXT(model.reasoning_parser)},
    {"special-tokens-in-messages", NULL, "let message text become control tokens", FLAGS_ENGINE,
     ON(model.special_tokens_in_messages)},

    {"input-file", "IN", "OpenAI batch requests, one on each line", FLAGS_BATCH, TEXT(input_file),
     .letter = 'i'},
    {"output-file", "OUT", "for the results; what it holds is not run again", FLAGS_BATCH, TEXT(output_file),
     .letter = 'o'},

    /* config.json sets the first flag of a name, so these come after their namesakes. */
    {"workload", "random|shared-prefix|image", "what to send (random)", FLAGS_TRAFFIC,
     CHOICE(traffic.workload)},
    {"endpoint", "completions|chat", "token ids, or words in a message (completions)", FLAGS_TRAFFIC,
     CHOICE(traffic.endpoint)},
    {"prefix-len", "N", "shared tokens before each prompt (1024)", FLAGS_TRAFFIC,
     COUNT(traffic.prefix_length)},
    {"request-rate", "X", "a second, at random times (all at once)", FLAGS_TRAFFIC,
     REAL(traffic.request_rate, 0.001, 1e9)},
    {"max-concurrency", "N", "the most requests under way (no limit)", FLAGS_TRAFFIC,
     COUNT(traffic.max_concurrency)},
    {"seed", "N", "repeats the prompts and their times", FLAGS_TRAFFIC, INT64(sampling.seed, 0)},
    {"api-key", "KEY", "the server's key", FLAGS_TRAFFIC, TEXT(traffic.api_key)},
    {0},
};
