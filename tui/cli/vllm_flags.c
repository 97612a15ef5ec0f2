#include "tui/cli/vllm_flags.h"

#include <string.h>

typedef struct {
    const char *name;
    const char *meaning;
} spelling;

static const char *look_up(const spelling *table, const char *name)
{
    while (table->name && strcmp(table->name, name) != 0)
        table++;
    return table->meaning;
}

const char *vllm_long_name(const char *name)
{
    static const spelling SHORT_NAMES[] = {{"tp", "tensor-parallel-size"},
                                           {"pp", "pipeline-parallel-size"},
                                           {"dp", "data-parallel-size"},
                                           {"q", "quantization"},
                                           {0}};
    const char *found = look_up(SHORT_NAMES, name);
    return found ? found : name;
}

const char *vllm_needless_switch(const char *name)
{
    static const spelling SWITCHES[] = {
        {"enable-auto-tool-choice", "tool calls are always parsed"},
        {"enable-chunked-prefill", "long prompts are always chunked"},
        {"enable-lora", "adapters can always be loaded"},
        {"trust-remote-code", "a model's own code is never run"},
        {0},
    };
    return look_up(SWITCHES, name);
}
