/* The language model of Qwen2-VL and Qwen2.5-VL: Qwen2 with M-RoPE, in which a run of each head's pairs turns
 * with time, the next with an image's rows, and the last with its columns. */
#include "engine/model/families/families.h"
#include "engine/model/rope.h"

enum {
    AXIS_COUNT = 3
};

static void describe(model_config *config, model_spec *spec)
{
    spec->axis_count = AXIS_COUNT;
    qwen2_describe(config, spec);
    const json_t *sections = json_member(rope_parameters(config), "mrope_section");
    sections = sections ? sections : json_member(config->defaults, "mrope_section");
    if (json_is_true(json_member(rope_parameters(config), "mrope_interleaved")))
        config_fail(config, STK_UNSUPPORTED, "mrope_interleaved is not supported");
    rope_spec *rope = &spec->ropes[0];
    int pair = 0;
    for (size_t i = 0; i < json_array_size(sections) && !config->failed; i++) {
        json_int_t count = json_integer_value(json_array_get(sections, i));
        for (; count > 0 && pair < rope->pair_count; count--)
            rope->axes[pair++] = (int32_t)(i % AXIS_COUNT);
        if (count != 0)
            pair = MAX_ROPE_PAIRS + 1;
    }
    if (pair != rope->pair_count)
        config_fail(config, STK_INVALID, "mrope_section must add up to %d, half of a head", rope->pair_count);
}

static const config_default defaults[] = {
    {"vocab_size", "152064"},
    {"hidden_size", "8192"},
    {"intermediate_size", "29568"},
    {"num_hidden_layers", "80"},
    {"num_attention_heads", "64"},
    {"num_key_value_heads", "8"},
    {"max_position_embeddings", "32768"},
    {"hidden_act", "\"silu\""},
    {"rms_norm_eps", "1e-5"},
    {"rope_theta", "1e6"},
    {"mrope_section", "[16, 24, 24]"},
    {"sliding_window", "4096"},
    {"max_window_layers", "80"},
    {NULL, NULL},
};

const model_family qwen2_vl_text_family = {
    .model_type = "qwen2_vl_text",
    .defaults = defaults,
    .describe = describe,
};
