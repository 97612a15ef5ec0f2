/* What the towers share that take an image at its own size: RoPE over its rows and columns, and an MLP over
 * each square of patches. */
#include <math.h>

#include "engine/model/families/families.h"

enum {
    MAX_MERGED_PIXELS = 1 << 10
};

/* The first half of a head's pairs turns with the patch's row, and the second alike with its column. Where
 * neighbours are paired, the pairs take turns, and the column begins. */
static void describe_rope(model_config *section, model_spec *tower)
{
    int head_size = tower->layers[0].attention.head_size;
    if (head_size % 4 != 0 || head_size > 2 * MAX_ROPE_PAIRS) {
        config_fail(section, STK_INVALID, "the tower's head size must be a multiple of 4 up to %d",
                    2 * MAX_ROPE_PAIRS);
        return;
    }
    const json_t *theta = json_member(config_value(section, "rope_parameters"), "rope_theta");
    float base = (float)config_as_number(section, theta, "rope_theta", 1e4);
    int half = head_size / 4;
    bool alternates = tower->layers[0].attention.pairs_neighbours;
    rope_spec *rope = &tower->ropes[tower->rope_count++];
    *rope = (rope_spec){.pair_count = 2 * half, .scale = 1};
    for (int i = 0; i < rope->pair_count; i++) {
        rope->frequencies[i] = 1.0f / powf(base, (float)(alternates ? i / 2 : i % half) / (float)half);
        rope->axes[i] = alternates ? 1 - i % 2 : i / half;
    }
    tower->axis_count = 2;
    for (int i = 0; i < tower->layer_count; i++)
        tower->layers[i].attention.rope = 0;
}

void describe_native_tower(model_config *section, const model_spec *text, vision_spec *vision)
{
    vision->patch_size = config_size(section, "patch_size");
    if ((int64_t)vision->patch_size * vision->merge_side > MAX_MERGED_PIXELS)
        config_fail(section, STK_INVALID, "merged patches must be at most %d pixels wide", MAX_MERGED_PIXELS);
    describe_rope(section, &vision->tower);
    int64_t merged_width = (int64_t)vision->tower.hidden_size * vision->merge_side;
    vision->connector.count = 2;
    vision->connector.layers[0] =
        (dense_spec){.role = ROLE_CONNECTOR_HIDDEN,
                     .width = section->failed ? 1 : (int)(merged_width * vision->merge_side),
                     .bias = true,
                     .activation = ACTIVATION_GELU};
    vision->connector.layers[1] =
        (dense_spec){.role = ROLE_CONNECTOR, .width = text->hidden_size, .bias = true};
}
