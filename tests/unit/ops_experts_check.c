/* Works out a few rows through a layer of experts, and runs batches of them. A row is drawn again until its
 * choices are so far ahead that rounding cannot change them. */
#include "tests/unit/ops_experts_check.h"

#include <math.h>

#include "base/hash.h"
#include "tests/unit/check.h"
#include "tests/unit/ops_reference.h"

enum {
    MAX_DRAWS = 5000,
    MAX_TILINGS = 256,
    ZERO_ROW = 2,   /* all of its logits tie, where nothing biases them */
    BROKEN_ROW = 3, /* of the batch */
    FIRST_LOAD = 5
};

static const float SHARED_SCALE = 0.75f;

typedef struct {
    int experts[MAX_CHOSEN_EXPERTS];
    double weights[MAX_CHOSEN_EXPERTS];
    double relative_error; /* of each weight */
} routed_row;

typedef struct {
    const experts_cases *cases;
    test_weight router;
    test_weight up;
    test_weight down;
    test_weight shared_up;
    test_weight shared_down;
    test_weight weigher;
    rig_norm norm;
    const float *router_bias;
    const float *choice_bias;
    const float *up_bias;
    const float *down_bias;
    experts_args args;
    float *inputs; /* the distinct rows */
    routed_row *routes;
    estimate *results;
} expert_layer;

/* Marks the best `wanted` merits. Returns whether they are ahead of the rest by more than their errors. */
static bool choose_best(const estimate *merits, int count, int wanted, bool *chosen)
{
    double lowest = INFINITY;
    memset(chosen, 0, count * sizeof *chosen);
    for (int rank = 0; rank < wanted; rank++) {
        int best = NO_INDEX;
        for (int i = 0; i < count; i++)
            if (!chosen[i] && (best == NO_INDEX || merits[i].value > merits[best].value))
                best = i;
        require(best != NO_INDEX, "a case chooses more than there are");
        chosen[best] = true;
        lowest = fmin(lowest, merits[best].value - merits[best].error);
    }
    for (int i = 0; i < count; i++)
        if (!chosen[i] && merits[i].value + merits[i].error >= lowest)
            return false;
    return true;
}

static bool choose_groups(const routing_rule *rule, estimate *merits, int expert_count)
{
    int size = expert_count / rule->group_count;
    estimate groups[MAX_EXPERT_GROUPS] = {0};
    bool chosen[MAX_EXPERTS];
    for (int group = 0; group < rule->group_count; group++) {
        const estimate *members = merits + group * size;
        choose_best(members, size, rule->group_terms, chosen);
        for (int i = 0; i < size; i++) {
            groups[group].value += chosen[i] ? members[i].value : 0;
            groups[group].error = fmax(groups[group].error, members[i].error * sqrt(rule->group_terms));
        }
    }
    bool clear = choose_best(groups, rule->group_count, rule->chosen_groups, chosen);
    for (int group = 0; group < rule->group_count; group++)
        for (int i = 0; i < size && !chosen[group]; i++)
            merits[group * size + i].value = -INFINITY;
    return clear;
}

/* Returns whether the choice is clear. */
static bool route(const expert_layer *self, const test_input *input, routed_row *out)
{
    const routing_rule *rule = &self->cases->routing;
    int count = self->cases->expert_count;
    double scores[MAX_EXPERTS];
    double errors[MAX_EXPERTS];
    double total = 0;
    for (int i = 0; i < count; i++) {
        estimate logit = reference_dot(&self->router, input, self->router_bias, i);
        scores[i] = rule->sigmoid ? 1 / (1 + exp(-logit.value)) : exp(logit.value);
        errors[i] = logit.error * (rule->sigmoid ? 1 - scores[i] : 1) + 2e-6;
        total += scores[i];
    }
    estimate merits[MAX_EXPERTS] = {0};
    for (int i = 0; i < count; i++) {
        scores[i] /= rule->sigmoid ? 1 : total;
        merits[i] =
            (estimate){scores[i] + (self->choice_bias ? self->choice_bias[i] : 0), scores[i] * errors[i]};
    }
    bool chosen[MAX_EXPERTS];
    bool clear = !rule->group_count || choose_groups(rule, merits, count);
    clear &= choose_best(merits, count, rule->chosen_count, chosen);
    double chosen_total = 0;
    for (int i = 0; i < count; i++)
        chosen_total += chosen[i] ? scores[i] : 0;
    *out = (routed_row){0};
    for (int i = 0, rank = 0; i < count; i++) {
        if (!chosen[i])
            continue;
        out->experts[rank] = i;
        out->weights[rank++] = rule->scale * scores[i] / (rule->renormalize ? chosen_total : 1);
        out->relative_error = fmax(out->relative_error, M_SQRT2 * errors[i]);
    }
    return clear;
}

typedef struct {
    const test_weight *up;
    const test_weight *down;
    const float *up_bias;
    const float *down_bias;
    test_input up_input;
    test_input down_input;
    double *inner;
} expert_kind;

static expert_kind describe_kind(ops_rig *rig, const test_weight *up, const test_weight *down)
{
    int width = down->weight.columns;
    expert_kind kind = {.up = up,
                        .down = down,
                        .up_input = test_input_allocate(rig, up),
                        .down_input = test_input_allocate(rig, down),
                        .inner = rig_host(rig, 2 * sizeof(double) * width)};
    kind.down_input.inherited = kind.inner + width;
    return kind;
}

static void add_expert(ops_rig *rig, const experts_cases *cases, expert_kind *kind, int expert,
                       const double *input, estimate weight, estimate *result)
{
    test_input_prepare(rig, kind->up, &kind->up_input, input, false);
    for (int i = 0; i < kind->down->weight.columns; i++) {
        estimate value = reference_activated(kind->up, &kind->up_input, kind->up_bias, cases->activation,
                                             expert * kind->up->weight.rows, i);
        kind->inner[i] = value.value;
        kind->down_input.inherited[i] = value.error;
    }
    test_input_prepare(rig, kind->down, &kind->down_input, kind->inner, false);
    for (int i = 0; i < cases->hidden_size; i++) {
        estimate term =
            reference_dot(kind->down, &kind->down_input, kind->down_bias, expert * cases->hidden_size + i);
        result[i].value += weight.value * term.value;
        result[i].error = hypot(result[i].error, weight.value * term.error + weight.error * fabs(term.value));
    }
}

static estimate shared_weight(const expert_layer *self, const test_input *input)
{
    if (!self->cases->weighs_shared)
        return (estimate){SHARED_SCALE, 0};
    estimate logit = reference_dot(&self->weigher, input, NULL, 0);
    double weight = SHARED_SCALE / (1 + exp(-logit.value));
    return (estimate){weight, weight * (logit.error + 2e-6)};
}

static void work_out_rows(ops_rig *rig, expert_layer *self)
{
    const experts_cases *cases = self->cases;
    int hidden_size = cases->hidden_size;
    test_input router_input = test_input_allocate(rig, &self->router);
    double *normed = rig_host(rig, hidden_size * sizeof *normed);
    double *weighed = rig_host(rig, hidden_size * sizeof *weighed);
    expert_kind chosen = describe_kind(rig, &self->up, &self->down);
    chosen.up_bias = self->up_bias;
    chosen.down_bias = self->down_bias;
    expert_kind shared =
        cases->shared_width ? describe_kind(rig, &self->shared_up, &self->shared_down) : (expert_kind){0};
    for (int row = 0; row < cases->distinct_rows; row++) {
        float *input = self->inputs + (size_t)row * hidden_size;
        routed_row *routed = &self->routes[row];
        bool ties =
            row == ZERO_ROW && !cases->has_biases && !cases->has_choice_bias && cases->norm == NORM_RMS;
        for (int draw = 0;; draw++) {
            require(draw < MAX_DRAWS, "%s: no row has a clear choice", rig->description);
            uint64_t seed = rig_draw(rig, UINT32_MAX);
            for (int i = 0; !ties && i < hidden_size; i++)
                input[i] = (4 * hash_uniform(seed, i) - 1.8f) * (float)(1 + row % 3);
            reference_norm(&self->norm.host, input, hidden_size, normed);
            test_input_prepare(rig, &self->router, &router_input, normed, false);
            if (route(self, &router_input, routed) || ties)
                break;
        }
        estimate *result = self->results + (size_t)row * hidden_size;
        for (int rank = 0; rank < cases->routing.chosen_count; rank++) {
            int expert = routed->experts[rank] - cases->first_held;
            if (expert < 0 || expert >= self->up.weight.expert_count)
                continue;
            for (int i = 0; i < hidden_size; i++)
                weighed[i] = normed[i] * (cases->weighs_input ? routed->weights[rank] : 1);
            double weight = cases->weighs_input ? 1 : routed->weights[rank];
            add_expert(rig, cases, &chosen, expert, weighed,
                       (estimate){weight, weight * routed->relative_error}, result);
        }
        if (shared.up)
            add_expert(rig, cases, &shared, 0, normed, shared_weight(self, &router_input), result);
    }
}

static const float *put_bias(ops_rig *rig, bool wanted, size_t count, float bound, const float **on_device)
{
    if (!wanted)
        return NULL;
    const float *bias = rig_random(rig, count, bound, DTYPE_F32);
    *on_device = rig_put(rig, bias, count * sizeof *bias);
    return bias;
}

static void load_layer(ops_rig *rig, expert_layer *self)
{
    const experts_cases *cases = self->cases;
    size_t experts = (size_t)cases->expert_count;
    size_t row_floats = (size_t)cases->distinct_rows * cases->hidden_size;
    float bound = sqrtf(3.0f / (float)cases->hidden_size);
    /* Large enough to reach the clamps. */
    float up_gain = cases->activation == ACTIVATION_CLAMPED ? 5 : 1;
    test_weight_put(rig, &self->router, bound, false);
    test_weight_put(rig, &self->up, up_gain * bound, false);
    test_weight_put(rig, &self->down, sqrtf(3.0f / (float)cases->width) / up_gain, false);
    self->norm = rig_put_norm(rig, cases->norm, cases->hidden_size, cases->norm == NORM_LAYER);
    experts_args *args = &self->args;
    *args = (experts_args){.norm = self->norm.device,
                           .router = &self->router.weight,
                           .routing = cases->routing,
                           .weighs_input = cases->weighs_input,
                           .first_expert = cases->first_held,
                           .up = &self->up.weight,
                           .activation = cases->activation,
                           .down = &self->down.weight};
    if (cases->shared_width) {
        test_weight_put(rig, &self->shared_up, bound, false);
        test_weight_put(rig, &self->shared_down, sqrtf(3.0f / (float)cases->shared_width), false);
        test_weight_put(rig, &self->weigher, bound, false);
        args->shared = (shared_expert){&self->shared_up.weight, &self->shared_down.weight,
                                       cases->weighs_shared ? &self->weigher.weight : NULL, SHARED_SCALE};
    }
    self->router_bias = put_bias(rig, cases->has_biases, experts, 1, &args->router_bias);
    self->up_bias = put_bias(rig, cases->has_biases, experts * self->up.weight.rows, 1, &args->up_bias);
    self->down_bias = put_bias(rig, cases->has_biases, experts * cases->hidden_size, 1, &args->down_bias);
    self->choice_bias = put_bias(rig, cases->has_choice_bias, experts, 0.2f, &args->routing.choice_bias);
    self->inputs = rig_host(rig, row_floats * sizeof *self->inputs);
    self->routes = rig_host(rig, cases->distinct_rows * sizeof *self->routes);
    self->results = rig_host(rig, row_floats * sizeof *self->results);
    work_out_rows(rig, self);
}

static int source_row(const expert_layer *self, int row)
{
    int distinct = self->cases->distinct_rows;
    return row < distinct ? row : (int)(hash_mix(7, (uint64_t)row) % (uint64_t)distinct);
}

static void check_loads(ops_rig *rig, const expert_layer *self, int row_count, const uint32_t *loads)
{
    uint32_t expected[MAX_EXPERTS] = {0};
    for (int row = 0; row < row_count; row++)
        for (int rank = 0; rank < self->cases->routing.chosen_count; rank++)
            expected[self->routes[source_row(self, row)].experts[rank]]++;
    for (int i = 0; i < self->cases->expert_count; i++)
        rig_expect(rig, loads[i] == FIRST_LOAD + expected[i], "expert %d was chosen %d times, not %u", i,
                   (int)loads[i] - FIRST_LOAD, expected[i]);
}

/* Returns a hash of the first row of the output. */
static uint64_t check_batch(ops_rig *rig, const expert_layer *self, int row_count, expert_tiling tiling)
{
    const experts_cases *cases = self->cases;
    const routing_rule *rule = &cases->routing;
    bool in_place = row_count % 4 != 0;
    rig_level level = rig_begin(
        rig,
        "%d of %d experts of %s, %d rows, sigmoid %d, groups %d/%d, renormalize %d, "
        "activation %d, biases %d, in place %d, tiling %d,%d,%d,%d,%d,%d",
        rule->chosen_count, cases->expert_count, self->up.name, row_count, rule->sigmoid, rule->chosen_groups,
        rule->group_count, rule->renormalize, cases->activation, cases->has_biases, in_place, tiling.block_m,
        tiling.block_n, tiling.block_k, tiling.group_m, tiling.warp_count, tiling.stage_count);
    size_t width = (size_t)cases->hidden_size;
    size_t bytes = row_count * width * sizeof(float);
    float *input = rig_host(rig, bytes);
    for (int row = 0; row < row_count; row++)
        memcpy(input + row * width, self->inputs + source_row(self, row) * width, width * sizeof *input);
    int broken_row = cases->has_broken_row && row_count > BROKEN_ROW ? BROKEN_ROW : NO_INDEX;
    if (broken_row != NO_INDEX)
        input[broken_row * width] = NAN;
    const float *before = in_place ? input : rig_random(rig, row_count * width, 1, DTYPE_F32);
    uint32_t first_loads[MAX_EXPERTS];
    for (int i = 0; i < MAX_EXPERTS; i++)
        first_loads[i] = FIRST_LOAD;

    experts_args args = self->args;
    args.row_count = row_count;
    args.tiling = tiling;
    args.output = rig_put(rig, before, bytes);
    args.input = in_place ? args.output : rig_put(rig, input, bytes);
    size_t load_bytes = cases->expert_count * sizeof *args.loads;
    args.loads = row_count == 2 ? NULL : rig_put(rig, first_loads, load_bytes);
    args.scratch = rig_filled(rig, rig->ops->experts_scratch_bytes(rig->dev, &args), RIG_POISON);
    rig->ops->experts(rig->dev, &args);

    if (args.loads && broken_row == NO_INDEX)
        check_loads(rig, self, row_count, rig_get(rig, args.loads, load_bytes));
    const float *output = rig_get(rig, args.output, bytes);
    error_tally tally = {0};
    for (int row = 0; row < row_count; row++) {
        const estimate *result = self->results + source_row(self, row) * width;
        for (size_t i = 0, at = row * width; row != broken_row && i < width; i++, at++) {
            estimate expected = {before[at] + result[i].value, result[i].error + 4e-6};
            tally_output(rig, &tally, output[at], expected, row, (int)i);
        }
    }
    tally_check(rig, &tally);
    uint64_t hash = hash_floats(output, width);
    rig_end(rig, level);
    return hash;
}

static void check_tilings(ops_rig *rig, const expert_layer *self, int row_count)
{
    expert_tiling tilings[MAX_TILINGS];
    experts_args args = self->args;
    args.row_count = row_count;
    int count = rig->ops->expert_tilings(rig->dev, &args, tilings, MAX_TILINGS);
    for (int i = 0; i < MIN(count, MAX_TILINGS); i++)
        check_batch(rig, self, row_count, tilings[i]);
}

/* Returns whether the back end takes it, for one row. */
static bool describe_shared(ops_rig *rig, expert_layer *self)
{
    matrix up = self->up.weight;
    matrix down = self->down.weight;
    matrix weigher = self->router.weight;
    up.expert_count = down.expert_count = 0;
    up.rows = 2 * self->cases->shared_width;
    down.columns = self->cases->shared_width;
    weigher.rows = 1;
    experts_args offer = {.row_count = 1,
                          .router = &self->router.weight,
                          .routing = self->cases->routing,
                          .up = &self->up.weight,
                          .down = &self->down.weight,
                          .shared = {&up, &down, &weigher, SHARED_SCALE}};
    return rig->ops->takes_shared_expert && rig->ops->takes_shared_expert(rig->dev, &offer) &&
           test_weight_describe(rig, &self->shared_up, up) &&
           test_weight_describe(rig, &self->shared_down, down) &&
           test_weight_describe(rig, &self->weigher, weigher);
}

bool check_experts(ops_rig *rig, const experts_cases *cases)
{
    expert_layer layer = {.cases = cases};
    matrix router = {.rows = cases->expert_count, .columns = cases->hidden_size, .type = cases->type};
    matrix down = {.rows = cases->hidden_size,
                   .columns = cases->width,
                   .type = cases->type,
                   .expert_count = cases->held_count ? cases->held_count : cases->expert_count,
                   .quantized = cases->quantized};
    matrix up = down;
    up.rows = 2 * cases->width;
    up.columns = cases->hidden_size;
    up.gated = true;
    if (!test_weight_describe(rig, &layer.router, router) || !test_weight_describe(rig, &layer.up, up) ||
        !test_weight_describe(rig, &layer.down, down))
        return false;
    if (cases->shared_width && !describe_shared(rig, &layer))
        return false;
    rig_level level = rig_begin(rig, "loading %d experts of %s", cases->expert_count, layer.up.name);
    load_layer(rig, &layer);
    const expert_tiling own_choice = {0};
    for (const int *count = cases->row_counts; *count; count++)
        check_batch(rig, &layer, *count, own_choice);
    for (const int *count = cases->tiled_row_counts; rig->ops->expert_tilings && count && *count; count++)
        check_tilings(rig, &layer, *count);
    if (rig->deterministic) {
        uint64_t alone = check_batch(rig, &layer, 1, own_choice);
        rig_expect(rig, check_batch(rig, &layer, rig->is_gpu ? 701 : 11, own_choice) == alone,
                   "the first row differs from itself alone");
    }
    rig_end(rig, level);
    return true;
}
