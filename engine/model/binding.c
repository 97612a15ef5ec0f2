/* Matches parts to stored tensors by name, and checks their shapes and types. */
#include "engine/model/binding.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/array.h"
#include "base/buffer.h"
#include "base/log.h"

enum {
    NAME_BYTES = 256
};

static void format_name(char name[NAME_BYTES], const model_family *family, const weight_part *part)
{
    const char *module = family_tensor_name(family, part->role, 0);
    const char *suffix = part->kind == PART_BIAS ? "bias" : "weight";
    const char *mark = strchr(module, '#');
    if (mark)
        snprintf(name, NAME_BYTES, "%.*s%d%s.%s", (int)(mark - module), module, part->layer, mark + 1,
                 suffix);
    else
        snprintf(name, NAME_BYTES, "%s.%s", module, suffix);
}

static const stored_tensor *take_tensor(checkpoint *stored, const char *name)
{
    /* What the classes that wrap a language model put before its names. */
    static const char *const prefixes[] = {
        "model.", "", "transformer.", "language_model.model.", "model.language_model.", "language_model.",
    };
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        char full[2 * NAME_BYTES];
        snprintf(full, sizeof full, "%s%s", prefixes[i], name);
        const stored_tensor *tensor = checkpoint_take(stored, full);
        if (tensor)
            return tensor;
    }
    return NULL;
}

static bool check_shape(const stored_tensor *tensor, const int64_t *shape, int rank, stk_error *err)
{
    if (tensor->rank == rank && memcmp(tensor->shape, shape, rank * sizeof *shape) == 0)
        return true;
    buffer text = {0};
    buffer_append_text(&text, "[");
    for (int i = 0; i < tensor->rank; i++)
        buffer_printf(&text, "%s%" PRId64, i ? ", " : "", tensor->shape[i]);
    buffer_append_text(&text, "], and config.json calls for [");
    for (int i = 0; i < rank; i++)
        buffer_printf(&text, "%s%" PRId64, i ? ", " : "", shape[i]);
    error_set(err, STK_INVALID, "the tensor %s has the shape %s]", tensor->name, buffer_text(&text));
    buffer_free(&text);
    return false;
}

static bool read_type(const stored_tensor *tensor, dtype *type, stk_error *err)
{
    static const char *const names[] = {[DTYPE_F32] = "F32", [DTYPE_BF16] = "BF16", [DTYPE_F16] = "F16"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(tensor->type, names[i]) == 0) {
            *type = (dtype)i;
            return true;
        }
    }
    return FAIL(err, STK_UNSUPPORTED, "the tensor %s is of type %s, and must be BF16, F16 or F32",
                tensor->name, tensor->type);
}

static bool bind_part(const weights_plan *plan, const weight_part *part, checkpoint *stored,
                      part_source *source, stk_error *err)
{
    if (part->expert != NO_INDEX || (part->target && part->target->quantized.codes != CODES_NONE))
        return FAIL(err, STK_UNSUPPORTED, "experts and quantised weights need --load-format dummy");
    char name[NAME_BYTES];
    format_name(name, plan->family, part);
    source->tensor = take_tensor(stored, name);
    if (part->role == ROLE_EMBEDDING && plan->spec->tied_head) {
        /* A tied matrix is stored under either name, or under both. */
        char head_name[NAME_BYTES];
        format_name(head_name, plan->family, &(weight_part){.role = ROLE_HEAD});
        const stored_tensor *head = take_tensor(stored, head_name);
        source->tensor = source->tensor ? source->tensor : head;
    }
    if (!source->tensor)
        return FAIL(err, STK_INVALID, "the checkpoint lacks the tensor %s%s", name,
                    part->role == ROLE_HEAD ? ", and config.json does not set tie_word_embeddings" : "");

    source->transposed = part->target && (plan->family->transposed & ROLE_BIT(part->role));
    int64_t columns = part->target ? part->target->columns : 0;
    const int64_t shape[] = {source->transposed ? columns : part->row_count,
                             source->transposed ? part->row_count : columns};
    return read_type(source->tensor, &source->type, err) &&
           check_shape(source->tensor, shape, part->target ? 2 : 1, err);
}

static bool is_rightly_unused(const model_family *family, const char *name)
{
    for (const char *const *pattern = family->unused; pattern && *pattern; pattern++)
        if (fnmatch(*pattern, name, 0) == 0)
            return true;
    return fnmatch("*rotary_emb.inv_freq", name, 0) == 0;
}

bool bind_weights(const model_weights *weights, const weights_plan *plan, checkpoint *stored,
                  part_source *sources, stk_error *err)
{
    for (size_t i = 0; i < weights->part_count; i++)
        if (!bind_part(plan, &weights->parts[i], stored, &sources[i], err))
            return false;
    size_t cursor = 0;
    size_t unused_count = 0;
    const char *example = NULL;
    for (const stored_tensor *tensor; (tensor = checkpoint_next_unused(stored, &cursor)); unused_count++) {
        if (!is_rightly_unused(plan->family, tensor->name))
            return FAIL(err, STK_INVALID,
                        "the checkpoint has the tensor %s, for which a %s model with this "
                        "config.json has no use",
                        tensor->name, plan->family->model_type);
        example = tensor->name;
    }
    if (example)
        log_line(LOG_LEVEL_INFO, "left out %zu tensors that generating text does not need, such as %s",
                 unused_count, example);
    return true;
}
