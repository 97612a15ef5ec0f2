/* Finds a matrix's tensors by their names. Their types and shapes say how this matrix is quantised, so a
 * module that a scheme leaves out, or treats differently, needs no word in the config. */
#include "engine/weights/stored_matrix.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/buffer.h"

enum {
    NAME_BYTES = 640,
    WORD_BITS = 32,
    MOST_UNIT_COLUMNS = 8
};

typedef struct {
    stored_matrix *found;
    checkpoint *stored;
    const weight_scheme *scheme;
    const matrix_query *query;
    stk_error *err;
} search;

static const stored_tensor *take(const search *self, const char *stem, const char *suffix)
{
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%s%s", stem, suffix);
    return checkpoint_take(self->stored, name);
}

static const stored_tensor *take_needed(const search *self, const char *stem, const char *suffix)
{
    const stored_tensor *tensor = take(self, stem, suffix);
    if (!tensor)
        error_set(self->err, STK_INVALID, "the checkpoint lacks the tensor %s%s", stem, suffix);
    return tensor;
}

static bool has_type(const stored_tensor *tensor, const char *type)
{
    return strcmp(tensor->type, type) == 0;
}

static bool check_type(const search *self, const stored_tensor *tensor, const char *type)
{
    return has_type(tensor, type) ||
           FAIL(self->err, STK_UNSUPPORTED, "the tensor %s is of type %s, and must be %s", tensor->name,
                tensor->type, type);
}

static uint64_t element_count(const stored_tensor *tensor)
{
    uint64_t count = 1;
    for (int i = 0; i < tensor->rank; i++)
        count *= (uint64_t)tensor->shape[i];
    return count;
}

static int64_t last_size(const stored_tensor *tensor)
{
    return tensor->rank ? tensor->shape[tensor->rank - 1] : 1;
}

/* Dimensions may be split or joined, as long as one of the tensor's ends where a line does. */
static bool check_shape(const search *self, const stored_tensor *tensor, int major, int minor)
{
    uint64_t inner = 1;
    for (int i = tensor->rank - 1; i >= 0 && inner < (uint64_t)minor; i--)
        inner *= (uint64_t)tensor->shape[i];
    int slab_count = self->query->slab_count;
    if (inner == (uint64_t)minor && element_count(tensor) == inner * major * slab_count)
        return true;
    buffer text = {0};
    buffer_append_text(&text, "[");
    for (int i = 0; i < tensor->rank; i++)
        buffer_printf(&text, "%s%" PRId64, i ? ", " : "", tensor->shape[i]);
    buffer_append_text(&text, "], and config.json calls for [");
    if (slab_count > 1)
        buffer_printf(&text, "%d, ", slab_count);
    buffer_printf(&text, "%d", major);
    if (minor > 1)
        buffer_printf(&text, ", %d", minor);
    error_set(self->err, STK_INVALID, "the tensor %s has the shape %s]", tensor->name, buffer_text(&text));
    buffer_free(&text);
    return false;
}

/* Completes a plane whose tensor, elements, units and line_rows are given. */
static bool set_plane(const search *self, stored_plane *plane, stored_plane given)
{
    *plane = given;
    plane->slab = self->query->slab;
    plane->stored_unit_count = given.unit_count;
    plane->line_count = CEIL_DIV(self->query->rows, given.line_rows);
    if (!check_shape(self, given.tensor, given.transposed ? plane->unit_count : plane->line_count,
                     given.transposed ? plane->line_count : plane->unit_count))
        return false;
    plane->unit_bytes = (int)(given.tensor->bytes / element_count(given.tensor));
    return true;
}

static bool set_float_plane(const search *self, stored_plane *plane, stored_plane given)
{
    static const char *const names[] = {[DTYPE_F32] = "F32", [DTYPE_BF16] = "BF16", [DTYPE_F16] = "F16"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        given.type = (dtype)i;
        if (has_type(given.tensor, names[i]))
            return set_plane(self, plane, given);
    }
    return check_type(self, given.tensor, "BF16, F16 or F32");
}

/* A plane of 32-bit units, each with the codes of several columns, or if it is banded, of several rows. */
static bool set_packed_plane(const search *self, stored_plane *plane, stored_plane given, int columns)
{
    int per_unit = self->found->quantized.codes == CODES_INT4 ? 8 : 4;
    bool banded = given.elements != ELEMENTS_PACKED;
    given.line_rows = banded ? per_unit : 1;
    given.unit_count = banded ? columns : CEIL_DIV(columns, per_unit);
    return given.tensor && check_type(self, given.tensor, "I32") && set_plane(self, plane, given);
}

static bool choose_group(const search *self, const stored_tensor *scales, int64_t count)
{
    int columns = self->query->columns;
    int nominal = self->scheme->layers.group_columns;
    int *chosen = &self->found->quantized.group_columns;
    if (count == (nominal ? CEIL_DIV(columns, nominal) : 1))
        *chosen = nominal;
    else if (count > 1 && columns % count == 0 && scheme_allows_group(columns / count))
        *chosen = (int)(columns / count);
    else if (count != 1)
        return FAIL(self->err, STK_INVALID,
                    "the tensor %s has %" PRId64
                    " groups for %d columns, which config.json does not call for",
                    scales->name, count, columns);
    return true;
}

/* One scale for the matrix, for each row, for each group of a row, or for each block. */
static bool set_scales(const search *self, const stored_tensor *tensor)
{
    const matrix_query *query = self->query;
    int stacked_rank = query->slab_count > 1 && tensor->rank > 0 && tensor->shape[0] == query->slab_count;
    int64_t group_count = tensor->rank < 2 + stacked_rank ? 1 : last_size(tensor);
    if (!choose_group(self, tensor, group_count))
        return false;
    uint64_t line_count = element_count(tensor) / group_count / query->slab_count;
    stored_plane scales = {
        .tensor = tensor, .unit_count = (int)group_count, .line_rows = MAX(self->scheme->block_rows, 1)};
    if (line_count == (uint64_t)query->rows)
        scales.line_rows = 1;
    else if (line_count == 1 && group_count == 1)
        scales.line_rows = query->rows;
    if (!has_type(tensor, "F8_E8M0"))
        return set_float_plane(self, &self->found->scales, scales);
    scales.elements = ELEMENTS_EXPONENT;
    return set_plane(self, &self->found->scales, scales);
}

/* Each group must have as many columns as it would without reordering. */
static bool sort_columns(const search *self, const stored_tensor *tensor, const int32_t *groups, int *taken)
{
    int columns = self->query->columns;
    int size = self->found->quantized.group_columns;
    bool sorted = true;
    bool unset = true;
    for (int i = 0; i < columns; i++) {
        sorted &= groups[i] == i / size;
        unset &= groups[i] == -1;
    }
    if (sorted || unset)
        return true;
    self->found->order = malloc(columns * sizeof *self->found->order);
    if (!self->found->order)
        return FAIL_NO_MEMORY(self->err);
    for (int i = 0; i < columns; i++) {
        int64_t first = (int64_t)groups[i] * size;
        if (first < 0 || first >= columns || taken[groups[i]] == MIN(size, columns - first))
            return FAIL(self->err, STK_INVALID, "the tensor %s does not put the columns in groups of %d",
                        tensor->name, size);
        self->found->order[first + taken[groups[i]]++] = i;
    }
    return true;
}

/* `tensor` gives each column's group, or is NULL. */
static bool set_order(const search *self, const stored_tensor *tensor)
{
    size_t columns = (size_t)self->query->columns;
    if (!tensor || self->found->quantized.group_columns == 0)
        return true;
    if (!check_type(self, tensor, "I32") || !check_shape(self, tensor, (int)columns, 1))
        return false;
    size_t bytes = columns * sizeof(int32_t);
    int32_t *groups = calloc(2, bytes);
    if (!groups)
        return FAIL_NO_MEMORY(self->err);
    bool valid = safetensors_read(tensor, self->query->slab * bytes, bytes, groups, self->err) &&
                 sort_columns(self, tensor, groups, groups + columns);
    free(groups);
    return valid;
}

/* One element for each of `stored_columns`: plain, FP8 or 8-bit integers. `stem` is the weight's name. */
static bool bind_elements(const search *self, const stored_tensor *tensor, const char *stem,
                          int stored_columns)
{
    stored_matrix *found = self->found;
    stored_plane values = {.tensor = tensor,
                           .line_rows = 1,
                           .unit_count = stored_columns,
                           .transposed = self->query->transposed};
    bool is_fp8 = has_type(tensor, "F8_E4M3");
    if (self->scheme->method == METHOD_NONE || self->query->columns == 1 ||
        !(is_fp8 || has_type(tensor, "I8")))
        return set_float_plane(self, &found->values, values);
    if (values.transposed)
        return FAIL(self->err, STK_UNSUPPORTED,
                    "the tensor %s is both transposed and quantised, which is not supported", tensor->name);
    found->quantized.codes = is_fp8 ? CODES_FP8 : CODES_INT8;
    values.elements = is_fp8 ? ELEMENTS_PACKED : ELEMENTS_SIGNED;
    const stored_tensor *scales = take(self, stem, "_scale_inv");
    scales = scales ? scales : take_needed(self, stem, "_scale");
    if (!scales || !set_plane(self, &found->values, values) || !set_scales(self, scales))
        return false;
    stored_plane zeros = found->scales;
    zeros.tensor = take(self, stem, "_zero_point");
    zeros.elements = ELEMENTS_SIGNED;
    if (zeros.tensor && !is_fp8 &&
        !(check_type(self, zeros.tensor, "I8") && set_plane(self, &found->zeros, zeros)))
        return false;
    return set_order(self, take(self, stem, "_g_idx"));
}

static bool bind_plain(const search *self, const stored_tensor *tensor)
{
    return bind_elements(self, tensor, tensor->name, self->query->columns);
}

static bool bind_sparse(const search *self, const stored_tensor *tensor)
{
    const matrix_query *query = self->query;
    char stem[NAME_BYTES];
    snprintf(stem, sizeof stem, "%s.weight", query->module);
    stored_plane mask = {.tensor = take_needed(self, query->module, ".bitmask"),
                         .line_rows = 1,
                         .unit_count = CEIL_DIV(query->columns, 8)};
    return mask.tensor && check_type(self, mask.tensor, "U8") && set_plane(self, &self->found->mask, mask) &&
           bind_elements(self, tensor, stem, CEIL_DIV(query->columns, 2));
}

/* Tells 4 bits from 8 by the 32-bit units that a row takes. */
static weight_codes integer_codes(const search *self, int64_t unit_count)
{
    int columns = self->query->columns;
    if (unit_count == CEIL_DIV(columns * 4, WORD_BITS))
        return CODES_INT4;
    if (unit_count == CEIL_DIV(columns * 8, WORD_BITS))
        return CODES_INT8;
    return self->scheme->layers.codes == CODES_INT4 ? CODES_INT4 : CODES_INT8;
}

static bool bind_compressed(const search *self, const stored_tensor *tensor)
{
    stored_matrix *found = self->found;
    const char *module = self->query->module;
    found->quantized.codes = integer_codes(self, last_size(tensor));
    const stored_tensor *scales = take_needed(self, module, ".weight_scale");
    stored_plane values = {.tensor = tensor, .elements = ELEMENTS_PACKED};
    if (!scales || !set_packed_plane(self, &found->values, values, self->query->columns) ||
        !set_scales(self, scales))
        return false;
    stored_plane zeros = {.tensor = take(self, module, ".weight_zero_point"), .elements = ELEMENTS_BANDED};
    return (!zeros.tensor || set_packed_plane(self, &found->zeros, zeros, found->scales.unit_count)) &&
           set_order(self, take(self, module, ".weight_g_idx"));
}

/* AWQ and GPTQ, which store everything with one column for each output. */
static bool bind_qweight(const search *self, const stored_tensor *tensor)
{
    stored_matrix *found = self->found;
    const char *module = self->query->module;
    bool awq = self->scheme->method == METHOD_AWQ;
    found->quantized.codes = awq ? CODES_INT4 : integer_codes(self, tensor->shape[0]);
    found->zero_offset = self->scheme->zero_offset;
    stored_plane scales = {
        .tensor = take_needed(self, module, ".scales"), .line_rows = 1, .transposed = true};
    if (!scales.tensor || !choose_group(self, scales.tensor, scales.tensor->shape[0]))
        return false;
    scales.unit_count = (int)scales.tensor->shape[0];
    stored_plane values = {
        .tensor = tensor, .elements = awq ? ELEMENTS_AWQ : ELEMENTS_PACKED, .transposed = true};
    stored_plane zeros = {.tensor = take_needed(self, module, ".qzeros"),
                          .elements = awq ? ELEMENTS_AWQ : ELEMENTS_BANDED,
                          .transposed = true};
    return set_packed_plane(self, &found->zeros, zeros, scales.unit_count) &&
           set_packed_plane(self, &found->values, values, self->query->columns) &&
           set_float_plane(self, &found->scales, scales) && set_order(self, take(self, module, ".g_idx"));
}

static bool bind_blocks(const search *self, const stored_tensor *tensor)
{
    stored_matrix *found = self->found;
    found->quantized = self->scheme->layers;
    int group_count = CEIL_DIV(self->query->columns, found->quantized.group_columns);
    stored_plane values = {.tensor = tensor,
                           .elements = ELEMENTS_PACKED,
                           .line_rows = 1,
                           .unit_count = group_count * found->quantized.group_columns / 2};
    stored_plane scales = {.tensor = take_needed(self, self->query->module, "_scales"),
                           .elements = ELEMENTS_EXPONENT,
                           .line_rows = 1,
                           .unit_count = group_count};
    return scales.tensor && check_type(self, tensor, "U8") &&
           (has_type(scales.tensor, "F8_E8M0") || check_type(self, scales.tensor, "U8")) &&
           set_plane(self, &found->values, values) && set_plane(self, &found->scales, scales);
}

bool stored_matrix_find(stored_matrix *self, checkpoint *stored, const weight_scheme *scheme,
                        const matrix_query *query, stk_error *err)
{
    static const struct {
        const char *suffix;
        bool is_bias;
        stored_method method; /* METHOD_NONE is any */
        bool (*bind)(const search *self, const stored_tensor *tensor);
    } forms[] = {
        {".weight_packed", false, METHOD_COMPRESSED, bind_compressed},
        {".compressed", false, METHOD_COMPRESSED, bind_sparse},
        {".qweight", false, METHOD_AWQ, bind_qweight},
        {".qweight", false, METHOD_GPTQ, bind_qweight},
        {"_blocks", false, METHOD_MXFP4, bind_blocks},
        {".weight", false, METHOD_NONE, bind_plain},
        {"", false, METHOD_NONE, bind_plain},
        {".bias", true, METHOD_NONE, bind_plain},
        {"_bias", true, METHOD_NONE, bind_plain},
        /* Norms, in early checkpoints of BERT. */
        {".gamma", false, METHOD_NONE, bind_plain},
        {".beta", true, METHOD_NONE, bind_plain},
    };
    *self = (stored_matrix){.columns = query->columns};
    const search state = {self, stored, scheme, query, err};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (forms[i].is_bias != query->is_bias ||
            (forms[i].method != METHOD_NONE && forms[i].method != scheme->method))
            continue;
        const stored_tensor *tensor = take(&state, query->module, forms[i].suffix);
        if (!tensor)
            continue;
        if (!forms[i].bind(&state, tensor))
            return false;
        quantization *quantized = &self->quantized;
        bool centred_rows =
            quantized->codes == CODES_INT8 && !quantized->group_columns && !self->zeros.tensor;
        quantized->rounds_input =
            scheme->layers.rounds_input && (quantized->codes == CODES_FP8 || centred_rows);
        break;
    }
    return true;
}

static void narrow_plane(stored_plane *plane, int unit_columns, int first_column, int column_count)
{
    plane->first_unit = first_column / unit_columns;
    plane->unit_count = column_count / unit_columns;
}

bool stored_matrix_narrow(stored_matrix *self, int first_column, int column_count)
{
    int group = self->quantized.group_columns;
    int least = group ? group : self->values.unit_count < self->columns ? MOST_UNIT_COLUMNS : 1;
    if (self->order || first_column % least != 0 || column_count % least != 0 || self->columns % least != 0)
        return false;
    narrow_plane(&self->values, self->columns / self->values.unit_count, first_column, column_count);
    narrow_plane(&self->mask, MOST_UNIT_COLUMNS, first_column, column_count);
    if (group) {
        narrow_plane(&self->scales, group, first_column, column_count);
        narrow_plane(&self->zeros, group, first_column, column_count);
    }
    self->columns = column_count;
    return true;
}

void stored_matrix_free(stored_matrix *self)
{
    free(self->order);
}

static bool is_all_zeros(const stored_tensor *tensor)
{
    char bytes[4096];
    for (uint64_t done = 0; done < tensor->bytes; done += sizeof bytes) {
        size_t count = MIN(sizeof bytes, tensor->bytes - done);
        if (!safetensors_read(tensor, done, count, bytes, NULL))
            return false;
        for (size_t i = 0; i < count; i++)
            if (bytes[i])
                return false;
    }
    return true;
}

bool stored_tensor_is_spare(const stored_tensor *tensor, const weight_scheme *scheme)
{
    /* Activations get their scales as they come, and the cache has none. */
    static const char *const patterns[] = {
        "*.weight_shape", "*.shape",       "*.input_scale*", "*.input_zero_point", "*activation_scale",
        "*.output_scale", "*.[qkv]_scale", "*.kv_scale",     "*.prob_scale",       "*.[qkv]_zero_point",
    };
    for (size_t i = 0; scheme->method != METHOD_NONE && i < COUNT_OF(patterns); i++)
        if (fnmatch(patterns[i], tensor->name, 0) == 0)
            return true;
    /* AutoGPTQ gives a bias to modules that had none. */
    return scheme->method == METHOD_GPTQ && fnmatch("*.bias", tensor->name, 0) == 0 && is_all_zeros(tensor);
}
