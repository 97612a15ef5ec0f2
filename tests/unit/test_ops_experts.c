/* The experts op with each routing rule and each kind of weight, at awkward sizes. */
#include "tests/unit/check.h"
#include "tests/unit/ops_experts_check.h"

static const int CPU_ROW_COUNTS[] = {2, 5, 80, 0};
static const int GPU_ROW_COUNTS[] = {1, 2, 4, 5, 8, 9, 17, 40, 100, 300, 700, 0};
static const int TILED_ROW_COUNTS[] = {17, 300, 0};

/* Fills in what a case leaves open. */
static bool run(ops_rig *rig, experts_cases cases, int index)
{
    static const int cpu_sizes[][2] = {{40, 9}, {33, 34}};
    static const int gpu_sizes[][2] = {{256, 128}, {160, 96}};
    const int *size = rig->is_gpu ? gpu_sizes[index % 2] : cpu_sizes[index % 2];
    if (!cases.hidden_size) {
        cases.hidden_size = size[0];
        cases.width = size[1];
    }
    cases.type = index % 3 == 1 ? DTYPE_F16 : index % 3 == 2 && !rig->is_gpu ? DTYPE_F32 : DTYPE_BF16;
    cases.norm = cases.norm ? cases.norm : NORM_RMS;
    cases.activation = cases.activation ? cases.activation : ACTIVATION_SILU;
    cases.distinct_rows = rig->is_gpu ? 48 : 7;
    if (!cases.row_counts)
        cases.row_counts = rig->is_gpu ? GPU_ROW_COUNTS : CPU_ROW_COUNTS;
    return check_experts(rig, &cases);
}

static void routing_cases(ops_rig *rig)
{
    static const int crowded[] = {230, 0};
    static const int just_past_pieces[] = {33, 65, 129, 193, 257, 289, 0};
    static const experts_cases cases[] = {
        {.expert_count = 8,
         .routing = {.chosen_count = 2, .renormalize = true, .scale = 1},
         .tiled_row_counts = TILED_ROW_COUNTS},
        {.expert_count = 60,
         .routing = {.chosen_count = 4, .scale = 1},
         .tiled_row_counts = TILED_ROW_COUNTS},
        {.expert_count = 32,
         .routing = {.chosen_count = 8, .renormalize = true, .scale = 0.22f},
         .has_broken_row = true},
        {.expert_count = 16,
         .routing = {.chosen_count = 4, .renormalize = true, .scale = 1},
         .norm = NORM_LAYER,
         .activation = ACTIVATION_GELU_TANH},
        {.expert_count = 32,
         .routing = {.chosen_count = 4, .renormalize = true, .scale = 1},
         .activation = ACTIVATION_CLAMPED,
         .has_biases = true},
        {.expert_count = 5, .routing = {.sigmoid = true, .chosen_count = 1, .scale = 1}},
        {.expert_count = 16,
         .routing = {.sigmoid = true, .chosen_count = 1, .scale = 1},
         .weighs_input = true},
        {.expert_count = 12,
         .first_held = 3,
         .held_count = 4,
         .routing = {.chosen_count = 3, .renormalize = true, .scale = 1},
         .has_biases = true},
        {.expert_count = 64, .first_held = 63, .held_count = 1, .routing = {.chosen_count = 1, .scale = 1}},
        {.expert_count = 1, .routing = {.chosen_count = 1, .scale = 1}},
        {.expert_count = 3,
         .routing = {.chosen_count = 3, .scale = 1},
         .row_counts = crowded,
         .tiled_row_counts = just_past_pieces},
        {.expert_count = 160,
         .routing = {.group_count = 8, .chosen_groups = 3, .group_terms = 1, .chosen_count = 6, .scale = 16}},
        {.expert_count = 256,
         .routing = {.sigmoid = true,
                     .group_count = 8,
                     .chosen_groups = 4,
                     .group_terms = 2,
                     .chosen_count = 8,
                     .renormalize = true,
                     .scale = 2.5f},
         .has_choice_bias = true,
         .has_broken_row = true},
        {.expert_count = 96,
         .routing = {.sigmoid = true,
                     .group_count = MAX_EXPERT_GROUPS,
                     .chosen_groups = 2,
                     .group_terms = 2,
                     .chosen_count = 5,
                     .scale = 1}},
        {.expert_count = MAX_EXPERTS,
         .routing = {.chosen_count = MAX_CHOSEN_EXPERTS, .renormalize = true, .scale = 1}},
    };
    for (int i = 0; i < (int)COUNT_OF(cases); i++)
        require(run(rig, cases[i], i), "case %d was refused", i);
}

static void quantized_cases(ops_rig *rig)
{
    static const quantization formats[] = {
        {CODES_FP8, 0, true},    {CODES_FP8, 128, true},   {CODES_FP8, 0, false},
        {CODES_INT8, 0, true},   {CODES_INT8, 128, false}, {CODES_INT4, 32, false},
        {CODES_INT4, 64, false}, {CODES_INT4, 128, false}, {CODES_FP4, 32, false},
    };
    for (int i = 0; i < (rig->is_gpu ? 2 : 1) * (int)COUNT_OF(formats); i++) {
        quantization format = formats[i % COUNT_OF(formats)];
        bool awkward = i >= (int)COUNT_OF(formats);
        experts_cases cases = {
            .expert_count = 6,
            .hidden_size = rig->is_gpu ? (awkward ? 288 : 384) : 136,
            .width = rig->is_gpu ? (awkward ? 160 : 256) : 36,
            .routing = {.chosen_count = 2, .renormalize = true, .scale = 1},
            .quantized = format,
            .activation = format.codes == CODES_FP4 ? ACTIVATION_CLAMPED : ACTIVATION_SILU,
            .has_biases = format.codes == CODES_FP4 || awkward,
            .tiled_row_counts = awkward ? NULL : TILED_ROW_COUNTS + 1,
        };
        require(run(rig, cases, i) || awkward, "format %d was refused", i);
    }
}

static void shared_cases(ops_rig *rig)
{
    static const int one_row[] = {1, 0};
    static const experts_cases cases[] = {
        {.expert_count = MAX_EXPERTS,
         .routing = {.chosen_count = 10, .renormalize = true, .scale = 1},
         .quantized = {CODES_FP8, 128, true},
         .shared_width = 128,
         .weighs_shared = true},
        {.expert_count = 21,
         .routing = {.chosen_count = 4, .scale = 1},
         .quantized = {CODES_INT4, 32, false},
         .shared_width = 1184,
         .weighs_shared = true},
        {.expert_count = 16,
         .routing = {.sigmoid = true, .chosen_count = 1, .scale = 1},
         .quantized = {CODES_INT8, 0, false},
         .weighs_input = true,
         .shared_width = 40},
    };
    for (int i = 0; i < (int)COUNT_OF(cases); i++) {
        experts_cases single = cases[i];
        single.row_counts = one_row;
        require(run(rig, single, i) != rig->deterministic, "case %d is to be taken unless deterministic", i);
        single.shared_width = 0;
        require(run(rig, single, i), "case %d was refused without its shared expert", i);
    }
}

static void test_a_shared_expert(void **state)
{
    (void)state;
    rig_run_on_gpu(shared_cases);
}

static void test_routing_rules(void **state)
{
    (void)state;
    rig_run(routing_cases);
}

static void test_quantized_experts(void **state)
{
    (void)state;
    rig_run(quantized_cases);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_routing_rules),
                                       cmocka_unit_test(test_quantized_experts),
                                       cmocka_unit_test(test_a_shared_expert)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
