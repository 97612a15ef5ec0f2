/* Reads a quantization_config. What is not understood is refused by name. */
#include "engine/weights/scheme.h"

#include <string.h>
#include <strings.h>

#include "base/array.h"

enum {
    MAX_GROUP_COLUMNS = 1 << 20
};

static const char *text_or(const json_t *object, const char *key, const char *fallback)
{
    const char *text = json_string_value(json_member(object, key));
    return text ? text : fallback;
}

static bool text_is(const json_t *object, const char *key, const char *fallback, const char *expected)
{
    return strcasecmp(text_or(object, key, fallback), expected) == 0;
}

static json_int_t integer_or(const json_t *object, const char *key, json_int_t fallback)
{
    const json_t *value = json_member(object, key);
    return value ? json_integer_value(value) : fallback;
}

bool scheme_allows_group(int64_t columns)
{
    return columns == 32 || columns == 64 ||
           (columns > 0 && columns <= MAX_GROUP_COLUMNS && columns % 128 == 0);
}

/* -1 is the whole row. */
static bool read_group(json_int_t columns, weight_scheme *scheme, stk_error *err)
{
    if (columns != -1 && !scheme_allows_group(columns))
        return FAIL(
            err, STK_UNSUPPORTED,
            "groups of %lld columns are not supported; 32, 64, a multiple of 128 or the whole row are",
            columns);
    scheme->layers.group_columns = (int)MAX(columns, 0);
    return true;
}

static bool read_block(const json_t *shape, weight_scheme *scheme, stk_error *err)
{
    json_int_t rows = json_integer_value(json_array_get(shape, 0));
    if (json_array_size(shape) != 2 || rows < 1 || rows > MAX_GROUP_COLUMNS)
        return FAIL(err, STK_INVALID, "a block's size must be a list of two positive integers");
    scheme->block_rows = (int)rows;
    return read_group(json_integer_value(json_array_get(shape, 1)), scheme, err);
}

static bool read_integer_bits(json_int_t bits, weight_scheme *scheme, stk_error *err)
{
    if (bits != 4 && bits != 8)
        return FAIL(err, STK_UNSUPPORTED, "weights of %lld bits are not supported; 4 and 8 are", bits);
    scheme->layers.codes = bits == 4 ? CODES_INT4 : CODES_INT8;
    return true;
}

static bool read_fp8(const json_t *settings, weight_scheme *scheme, stk_error *err)
{
    if (!text_is(settings, "fmt", "e4m3", "e4m3"))
        return FAIL(err, STK_UNSUPPORTED, "the format \"%s\" is not supported; e4m3 is",
                    text_or(settings, "fmt", ""));
    scheme->layers = (quantization){.codes = CODES_FP8, .rounds_input = true};
    const json_t *block = json_member(settings, "weight_block_size");
    return !block || read_block(block, scheme, err);
}

static bool read_awq(const json_t *settings, weight_scheme *scheme, stk_error *err)
{
    const char *version = text_or(settings, "version", text_or(settings, "format", "gemm"));
    if (strcasecmp(version, "gemm") != 0)
        return FAIL(err, STK_UNSUPPORTED, "the version \"%s\" is not supported; gemm is", version);
    json_int_t bits = integer_or(settings, "bits", integer_or(settings, "w_bit", 4));
    if (bits != 4)
        return FAIL(err, STK_UNSUPPORTED, "weights of %lld bits are not supported; 4 are", bits);
    scheme->layers.codes = CODES_INT4;
    return read_group(integer_or(settings, "group_size", integer_or(settings, "q_group_size", 128)), scheme,
                      err);
}

static bool read_gptq(const json_t *settings, weight_scheme *scheme, stk_error *err)
{
    const char *format = text_or(settings, "checkpoint_format", text_or(settings, "format", "gptq"));
    if (json_is_true(json_member(settings, "is_marlin_format")))
        format = "marlin";
    if (strcasecmp(format, "gptq") != 0 && strcasecmp(format, "gptq_v2") != 0)
        return FAIL(err, STK_UNSUPPORTED, "the format \"%s\" is not supported; gptq and gptq_v2 are", format);
    scheme->zero_offset = strcasecmp(format, "gptq") == 0;
    return read_integer_bits(integer_or(settings, "bits", 4), scheme, err) &&
           read_group(integer_or(settings, "group_size", 128), scheme, err);
}

static bool read_mxfp4(const json_t *settings, weight_scheme *scheme, stk_error *err)
{
    (void)settings;
    scheme->layers.codes = CODES_FP4;
    scheme->experts_only = true;
    return read_group(32, scheme, err);
}

static bool read_compressed_group(const json_t *group, weight_scheme *scheme, stk_error *err)
{
    const json_t *weights = json_member(group, "weights");
    const json_t *inputs = json_member(group, "input_activations");
    if (!weights)
        return true;
    json_int_t bits = integer_or(weights, "num_bits", 8);
    scheme->layers = (quantization){.codes = CODES_FP8};
    if (text_is(weights, "type", "int", "int")) {
        if (!read_integer_bits(bits, scheme, err))
            return false;
    } else if (bits != 8) {
        return FAIL(err, STK_UNSUPPORTED, "floating-point weights of %lld bits are not supported", bits);
    }
    scheme->layers.rounds_input = inputs && bits == 8 && integer_or(inputs, "num_bits", 8) == 8 &&
                                  text_is(inputs, "type", "int", text_or(weights, "type", "int"));

    json_int_t columns = integer_or(weights, "group_size", -1);
    const char *strategy = text_or(weights, "strategy", columns > 0 ? "group" : "channel");
    if (strcmp(strategy, "block") == 0)
        return read_block(json_member(weights, "block_structure"), scheme, err);
    if (strcmp(strategy, "group") == 0)
        return read_group(columns, scheme, err);
    if (strcmp(strategy, "channel") != 0 && strcmp(strategy, "tensor") != 0)
        return FAIL(err, STK_UNSUPPORTED, "the strategy \"%s\" is not supported", strategy);
    return true;
}

static bool check_format(const json_t *settings, const char *const *known, stk_error *err)
{
    const char *format = text_or(settings, "format", "dense");
    for (; *known; known++)
        if (strcmp(format, *known) == 0)
            return true;
    return FAIL(err, STK_UNSUPPORTED, "the format \"%s\" is not supported", format);
}

static bool read_compressed(const json_t *settings, weight_scheme *scheme, stk_error *err)
{
    static const char *const formats[] = {
        "dense", "float-quantized", "int-quantized", "naive-quantized", "pack-quantized", "mixed-precision",
        NULL};
    static const char *const sparse_formats[] = {"dense", "sparse-24-bitmask", NULL};
    if (!check_format(settings, formats, err) ||
        !check_format(json_member(settings, "sparsity_config"), sparse_formats, err))
        return false;
    if (json_object_size(json_member(settings, "transform_config")) > 0)
        return FAIL(err, STK_UNSUPPORTED, "transform_config is not supported");
    json_t *groups = json_member(settings, "config_groups");
    bool rounds_input = true;
    for (void *at = json_object_iter(groups); at; at = json_object_iter_next(groups, at)) {
        const json_t *group = json_object_iter_value(at);
        if (!check_format(group, formats, err) || !read_compressed_group(group, scheme, err))
            return FAIL_WITHIN(err, "%s", json_object_iter_key(at));
        rounds_input &= scheme->layers.rounds_input;
    }
    scheme->layers.rounds_input &= rounds_input;
    if (scheme->layers.codes == CODES_INT8 && scheme->layers.group_columns)
        scheme->layers.rounds_input = false;
    return true;
}

static bool read_stored(const json_t *settings, const char *requested, weight_scheme *scheme, stk_error *err)
{
    static const struct {
        const char *name;
        stored_method method;
        bool (*read)(const json_t *settings, weight_scheme *scheme, stk_error *err);
    } methods[] = {
        {"fp8", METHOD_FP8, read_fp8},
        {"fbgemm_fp8", METHOD_FP8, read_fp8},
        {"compressed-tensors", METHOD_COMPRESSED, read_compressed},
        {"awq", METHOD_AWQ, read_awq},
        {"gptq", METHOD_GPTQ, read_gptq},
        {"mxfp4", METHOD_MXFP4, read_mxfp4},
    };
    const char *name = text_or(settings, "quant_method", "");
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (strcasecmp(name, methods[i].name) != 0)
            continue;
        if (requested && strcasecmp(requested, name) != 0)
            return FAIL(err, STK_INVALID,
                        "the weights are already quantised by %s; leave out --quantization %s", name,
                        requested);
        scheme->method = methods[i].method;
        return methods[i].read(settings, scheme, err) ||
               FAIL_WITHIN(err, "config.json: weights quantised by %s", name);
    }
    return FAIL(err, STK_UNSUPPORTED,
                "config.json: weights quantised by \"%s\" are not supported; fp8, fbgemm_fp8, "
                "compressed-tensors, awq, gptq and mxfp4 are",
                name);
}

bool scheme_choose(const json_t *config, const char *requested, weight_scheme *scheme, stk_error *err)
{
    static const struct {
        const char *name;
        weight_scheme scheme;
    } at_load[] = {
        {"fp8", {.layers = {.codes = CODES_FP8, .rounds_input = true}}},
        {"int8", {.layers = {.codes = CODES_INT8, .group_columns = 128}, .tables = {.codes = CODES_INT8}}},
        {"int4", {.layers = {.codes = CODES_INT4, .group_columns = 32}, .tables = {.codes = CODES_INT8}}},
    };
    *scheme = (weight_scheme){0};
    const json_t *places[] = {config, json_member(config, "text_config")};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        const json_t *settings = json_member(places[i], "quantization_config");
        if (settings)
            return read_stored(settings, requested, scheme, err);
    }
    if (!requested)
        return true;
    for (size_t i = 0; i < COUNT_OF(at_load); i++) {
        if (strcmp(requested, at_load[i].name) == 0) {
            *scheme = at_load[i].scheme;
            return true;
        }
    }
    return FAIL(err, STK_INVALID, "--quantization must be fp8, int8 or int4 for plain weights, not \"%s\"",
                requested);
}
