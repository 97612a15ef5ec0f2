/* The default model, and a model's settings in words. */
#include "tui/model_facts.h"

#include <math.h>
#include <string.h>

const char *default_model_name(stk_engine *engine, const settings *chosen)
{
    if (chosen->default_model)
        return chosen->default_model;
    stk_stats *stats = stk_stats_take(engine, NULL);
    bool has_gpu = stats && strcmp(stats->backend, "cpu") != 0;
    stk_free(stats);
    return has_gpu ? "HuggingFaceTB/SmolLM2-1.7B-Instruct" : "HuggingFaceTB/SmolLM2-360M-Instruct";
}

const char *model_state_name(stk_model_state state)
{
    static const char *const names[] = {[STK_MODEL_ABSENT] = "absent",
                                        [STK_MODEL_LOADING] = "loading",
                                        [STK_MODEL_READY] = "resident",
                                        [STK_MODEL_EVICTED] = "evicted",
                                        [STK_MODEL_ASLEEP] = "asleep"};
    return names[state];
}

/* Drawn from its whole distribution, a small model rambles. */
static const double TAME_TEMPERATURE = 0.7;
static const double TAME_TOP_P = 0.9;

static bool draws_freely(const stk_model_info *info)
{
    return info->temperature == 1 && info->top_p == 1 && info->top_k <= 0 && info->min_p == 0;
}

sampling_settings sampling_for_chat(const stk_model_info *info, sampling_settings given)
{
    if (draws_freely(info)) {
        given.temperature = isnan(given.temperature) ? TAME_TEMPERATURE : given.temperature;
        given.top_p = isnan(given.top_p) ? TAME_TOP_P : given.top_p;
    }
    return given;
}

static void describe_generation(const stk_model_info *info, buffer *out)
{
    if (info->has_chat_template)
        buffer_printf(out, "chat\ttool calls: %s; reasoning: %s\n", info->tool_format,
                      info->reasoning_format);
    else
        buffer_printf(out, "chat\tno %s\n", info->has_tokenizer ? "template" : "tokenizer");
    buffer_printf(out, "sampling\ttemperature %g, top-p %g, top-k %d, min-p %g, repetition-penalty %g\n",
                  info->temperature, info->top_p, info->top_k > 0 ? info->top_k : 0, info->min_p,
                  info->repetition_penalty);
    if (draws_freely(info))
        buffer_printf(out, "console\ttemperature %g, top-p %g, as in `stoker run`\n", TAME_TEMPERATURE,
                      TAME_TOP_P);
    if (info->speculation && strcmp(info->speculation, "none") != 0)
        buffer_printf(out, "drafts\t%s\n", info->speculation);
}

void describe_model(const stk_model_info *info, buffer *out)
{
    buffer_printf(out, "model\t%s\n", info->name);
    if (*info->folder)
        buffer_printf(out, "folder\t%s\n", info->folder);
    buffer_printf(out, "family\t%s, %s, a vocabulary of %s\n", info->family,
                  format_counted(info->layer_count, "layer").text, format_count(info->vocabulary_size).text);
    buffer_printf(out, "task\t%s%s\n", info->task, info->takes_images ? ", from text and images" : "");
    buffer_printf(out, "weights\t%s parameters in %s, %s\n",
                  format_amount((double)info->parameter_count).text, info->dtype,
                  format_bytes(info->weight_bytes).text);
    if (strcmp(info->quantization, "none") != 0)
        buffer_printf(out, "codes\t%s\n", info->quantization);
    buffer_printf(out, "context\t%s tokens\n", format_count(info->max_model_len).text);
    buffer_printf(out, "step\tup to %s requests and %s tokens\n", format_count(info->max_num_seqs).text,
                  format_count(info->max_num_batched_tokens).text);
    if (info->kv_bytes_per_token > 0)
        buffer_printf(out, "cache\t%s a token, up to %s tokens, in blocks of %d\n",
                      format_bytes(info->kv_bytes_per_token).text, format_count(info->kv_cache_tokens).text,
                      info->block_size);
    if (strcmp(info->task, "generate") == 0)
        describe_generation(info, out);
    else
        buffer_printf(out, "pooling\t%s, to %s\n", info->pooling,
                      format_counted(info->pooled_width, "number").text);
    buffer_printf(out, "fits\t%s: it needs %s of %s\n", info->fits ? "yes" : "no",
                  format_bytes(info->needed_bytes).text, format_bytes(info->budget_bytes).text);
}
