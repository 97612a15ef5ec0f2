/* The kinds of RoPE scaling, each a change to the plain frequencies, with transformers' meanings. */
#include "engine/model/rope.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/array.h"

typedef struct {
    model_config *config;
    const json_t *parameters;
    double theta;
    double original_length; /* that the model had before it was scaled */
    model_spec *spec;
    rope_spec *rope;
} scaling;

static double parameter(const scaling *self, const char *key, double fallback)
{
    return config_as_number(self->config, json_member(self->parameters, key), key, fallback);
}

static double required(const scaling *self, const char *key)
{
    double value = parameter(self, key, 0);
    if (value > 0)
        return value;
    config_fail(self->config, STK_INVALID, "the RoPE scaling needs a positive %s", key);
    return 1;
}

static double clamp(double value)
{
    return fmin(fmax(value, 0), 1);
}

/* Slows a pair down by `factor`, to the degree `share`. */
static void interpolate(const scaling *self, int pair, double factor, double share)
{
    self->rope->frequencies[pair] *= share / factor + (1 - share);
}

static void scale_linear(const scaling *self)
{
    for (int i = 0; i < self->rope->pair_count; i++)
        interpolate(self, i, required(self, "factor"), 1);
}

static void scale_llama3(const scaling *self)
{
    double low = required(self, "low_freq_factor");
    double high = required(self, "high_freq_factor");
    for (int i = 0; i < self->rope->pair_count; i++) {
        double turns = self->original_length * self->rope->frequencies[i] / (2 * M_PI);
        interpolate(self, i, required(self, "factor"), 1 - clamp((turns - low) / (high - low)));
    }
}

/* The pair that turns so many times over the original length. */
static double pair_with_turns(const scaling *self, double turns)
{
    return self->rope->pair_count * log(self->original_length / (turns * 2 * M_PI)) / log(self->theta);
}

static double yarn_magnitude(double factor, double weight)
{
    return factor <= 1 ? 1 : 0.1 * weight * log(factor) + 1;
}

static void scale_yarn(const scaling *self)
{
    double factor = parameter(self, "factor", self->spec->max_length / self->original_length);
    double low = pair_with_turns(self, parameter(self, "beta_fast", 32));
    double high = pair_with_turns(self, parameter(self, "beta_slow", 1));
    if (!json_is_false(json_member(self->parameters, "truncate"))) {
        low = floor(low);
        high = ceil(high);
    }
    low = fmax(low, 0);
    high = fmin(high, 2 * self->rope->pair_count - 1);
    for (int i = 0; i < self->rope->pair_count; i++)
        interpolate(self, i, factor, clamp((i - low) / (high == low ? 0.001 : high - low)));

    double weight = parameter(self, "mscale", 0);
    double all_weight = parameter(self, "mscale_all_dim", 0);
    double magnitude = weight > 0 && all_weight > 0
                           ? yarn_magnitude(factor, weight) / yarn_magnitude(factor, all_weight)
                           : yarn_magnitude(factor, 1);
    self->rope->scale = parameter(self, "attention_factor", magnitude);
    self->spec->max_length = MAX(self->spec->max_length, (int)fmin(self->original_length * factor, 1 << 24));
}

/* transformers switches factors by each call's length, which would make cached keys wrong. Here the limit on
 * the context chooses once. */
static void scale_longrope(const scaling *self)
{
    int length = self->config->requested_length ? self->config->requested_length : self->spec->max_length;
    const char *key = length > self->original_length ? "long_factor" : "short_factor";
    const json_t *factors = json_member(self->parameters, key);
    if (json_array_size(factors) != (size_t)self->rope->pair_count)
        config_fail(self->config, STK_INVALID, "%s must be a list of %d numbers", key,
                    self->rope->pair_count);
    for (int i = 0; i < self->rope->pair_count; i++)
        interpolate(self, i, config_as_number(self->config, json_array_get(factors, i), key, 1), 1);
    double factor = parameter(self, "factor", self->spec->max_length / self->original_length);
    double magnitude = factor <= 1 ? 1 : sqrt(1 + log(factor) / log(self->original_length));
    self->rope->scale = parameter(self, "attention_factor", magnitude);
}

static const char *scaling_kind(const json_t *parameters)
{
    const json_t *named = json_member(parameters, "rope_type");
    named = named ? named : json_member(parameters, "type");
    return json_is_string(named) ? json_string_value(named) : named ? "?" : "default";
}

static void apply_scaling(const scaling *self)
{
    const char *kind = scaling_kind(self->parameters);
    /* Early Phi-3 configs call longrope "su" or "yarn". */
    bool has_factor_lists = json_member(self->parameters, "long_factor") != NULL;
    if (strcmp(kind, "longrope") == 0 || strcmp(kind, "su") == 0 ||
        (strcmp(kind, "yarn") == 0 && has_factor_lists))
        scale_longrope(self);
    else if (strcmp(kind, "yarn") == 0)
        scale_yarn(self);
    else if (strcmp(kind, "llama3") == 0)
        scale_llama3(self);
    else if (strcmp(kind, "linear") == 0)
        scale_linear(self);
    else if (strcmp(kind, "default") != 0 && !(strcmp(kind, "mrope") == 0 && self->spec->axis_count > 1))
        config_fail(self->config, STK_UNSUPPORTED,
                    "the RoPE type \"%s\" is not supported; default, linear, llama3, yarn and longrope are",
                    kind);
}

const json_t *rope_parameters(const model_config *config)
{
    const json_t *older = config_value(config, "rope_scaling");
    return older ? older : config_value(config, "rope_parameters");
}

double rope_score_factor(model_config *config, const json_t *parameters)
{
    scaling self = {.config = config, .parameters = parameters};
    double magnitude = yarn_magnitude(parameter(&self, "factor", 1), parameter(&self, "mscale_all_dim", 0));
    return strcmp(scaling_kind(parameters), "default") == 0 ? 1 : magnitude * magnitude;
}

int rope_add(model_config *config, model_spec *spec, const json_t *parameters, double theta, int head_size)
{
    assert(spec->rope_count < MAX_ROPES);
    rope_spec *rope = &spec->ropes[spec->rope_count];
    scaling self = {.config = config, .parameters = parameters, .spec = spec, .rope = rope};
    if (parameters && !json_is_object(parameters))
        config_fail(config, STK_INVALID, "the RoPE parameters must be an object");
    if (json_member(parameters, "full_attention") || json_member(parameters, "sliding_attention"))
        config_fail(config, STK_UNSUPPORTED, "this family has no RoPE parameters for each type of layer");
    self.theta = parameter(&self, "rope_theta", theta);
    const char *length_key = "original_max_position_embeddings";
    self.original_length =
        config_number_or(config, length_key, parameter(&self, length_key, spec->max_length));
    const char *part_key = "partial_rotary_factor";
    double part = parameter(&self, part_key, config_number_or(config, part_key, 1));
    rope->pair_count = part <= 1 ? (int)(head_size * part) / 2 : 0;
    if (rope->pair_count < 1 || rope->pair_count > MAX_ROPE_PAIRS) {
        config_fail(config, STK_INVALID, "RoPE must turn from 2 to %d elements of a head",
                    2 * MAX_ROPE_PAIRS);
        return NO_INDEX;
    }

    rope->scale = 1;
    for (int i = 0; i < rope->pair_count; i++)
        rope->frequencies[i] = 1.0f / powf((float)self.theta, (float)i / (float)rope->pair_count);
    apply_scaling(&self);
    for (int i = 0; i < rope->pair_count; i++)
        if (!isfinite(rope->frequencies[i] * rope->scale))
            config_fail(config, STK_INVALID, "the RoPE parameters give frequencies that are not finite");
    return spec->rope_count++;
}
