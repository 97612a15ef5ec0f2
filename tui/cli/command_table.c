/* The table of commands. */
#include "tui/cli/command_table.h"

#include <limits.h>
#include <string.h>

const command command_table[] = {
    {"", "[MODEL]", "Chat in the console; with --port, serve HTTP as well", "stoker smollm2-360m --port 8000",
     0, 2, FLAGS_CHAT | FLAGS_SAMPLING | FLAGS_CONSOLE | FLAGS_HTTP | FLAGS_ENGINE, console_command},
    {"run", "MODEL [PROMPT]", "Print one answer; piped input is added to the prompt",
     "git diff | stoker run smollm2-1.7b 'Write a commit message for this:'", 1, 2,
     FLAGS_CHAT | FLAGS_SAMPLING | FLAGS_JSON | FLAGS_ENGINE, run_command},
    {"serve", "[MODEL...]", "Serve the OpenAI API, on 127.0.0.1:8000 unless told",
     "stoker serve qwen3-8b --port 8080", 0, INT_MAX, FLAGS_HTTP | FLAGS_ENGINE, serve_command},
    {"classify", "MODEL [FILE...]", "Label images or texts, in files or folders",
     "stoker classify smolvlm-256m --labels cat,dog,bird photos/ --csv", 1, INT_MAX,
     FLAGS_CLASSIFY | FLAGS_JSON | FLAGS_ENGINE, classify_command},
    {"batch", "MODEL -i IN -o OUT", "Run an OpenAI batch file",
     "stoker batch qwen3-8b -i requests.jsonl -o results.jsonl", 1, 1, FLAGS_BATCH | FLAGS_ENGINE,
     batch_command},
    {"pull", "MODEL...", "Download models, or bring them up to date", "stoker pull Qwen/Qwen3-0.6B", 1,
     INT_MAX, 0, pull_command},
    {"list", "", "List the downloaded and the suggested models", "stoker list --json", 0, 0, FLAGS_JSON,
     list_command},
    {"show", "MODEL", "Show a model's settings, and whether it fits",
     "stoker show smollm2-360m --max-model-len 2048", 1, 1, FLAGS_JSON | FLAGS_ENGINE, show_command},
    {"rm", "MODEL...", "Remove downloaded models", "stoker rm smollm2-135m", 1, INT_MAX, 0, remove_command},
    {"template", "FILE|MODEL", "Render the JSON on stdin with a chat template",
     "echo '{\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}]}' | stoker template qwen3-8b", 1, 1, 0,
     template_command},
    {"perplexity", "MODEL FILE", "Measure how well a model predicts a text",
     "stoker perplexity smollm2-360m book.txt --quantization int4", 2, 2,
     FLAGS_PERPLEXITY | FLAGS_JSON | FLAGS_ENGINE, perplexity_command},
    {"bench latency", "MODEL", "Time one batch of requests",
     "stoker bench latency llama-3.1-8b --load-format dummy", 1, 1,
     FLAGS_BENCH | FLAGS_LATENCY | FLAGS_SAMPLING | FLAGS_JSON | FLAGS_ENGINE, bench_latency_command},
    {"bench throughput", "MODEL", "Time many requests, all submitted at once",
     "stoker bench throughput llama-3.1-8b --load-format dummy --num-prompts 4096", 1, 1,
     FLAGS_BENCH | FLAGS_THROUGHPUT | FLAGS_SAMPLING | FLAGS_JSON | FLAGS_ENGINE, bench_throughput_command},
    {"bench serve", "[URL]", "Put a load on an OpenAI-compatible server",
     "stoker bench serve http://127.0.0.1:8000 --request-rate 20 --max-concurrency 64", 0, 1,
     FLAGS_TRAFFIC | FLAGS_JSON, bench_serve_command},
    {"bench kernels", "MODEL", "Time attention and experts at a model's shapes",
     "stoker bench kernels qwen3-30b-a3b --load-format dummy", 1, 1, FLAGS_JSON | FLAGS_ENGINE,
     bench_kernels_command},
    {"tune", "MODEL", "Find the fastest kernels for a model's experts on this GPU",
     "stoker tune Qwen/Qwen3-30B-A3B", 1, 1, FLAGS_ENGINE, tune_command},
    {"doctor", "", "Say what was found here, and why a GPU is not in use", "stoker doctor", 0, 0, 0,
     doctor_command},
    {0},
};

bool command_starts_with(const command *self, const char *word)
{
    size_t length = strcspn(self->name, " ");
    return length > 0 && strlen(word) == length && strncmp(self->name, word, length) == 0;
}

const command *command_lookup(const char *first_word, const char *second_word, int *word_count)
{
    const command *found = command_table;
    for (const command *entry = command_table; entry->name; entry++) {
        const char *space = strchr(entry->name, ' ');
        if (!command_starts_with(entry, first_word))
            continue;
        if (!space || (second_word && strcmp(space + 1, second_word) == 0)) {
            *word_count = space ? 2 : 1;
            return entry;
        }
        found = NULL;
    }
    return found;
}
