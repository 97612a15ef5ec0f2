/* Matches parts to stored matrices by name, and settles the format of each matrix that several of them make
 * up. */
#include "engine/model/binding.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/file.h"
#include "base/log.h"

typedef struct {
    const weights_plan *plan;
    checkpoint *stored;
    const weight_part *part;
    part_source *source;
    stk_error *err;
} part_search;

static bool is_transposed(const part_search *self, weight_role role, const char *module, int columns)
{
    const model_family *family = self->part->family;
    if (!self->part->target || !(family->transposed & ROLE_BIT(role)))
        return false;
    const stored_tensor *tensor = family->turns_to_fit ? checkpoint_take(self->stored, module) : NULL;
    return !tensor || tensor->rank == 0 || tensor->shape[tensor->rank - 1] != columns;
}

/* Looks for the part under each name of `role`. `half` is which half of those tensors it is, or NO_INDEX. */
static bool find_role(const part_search *self, const char *prefix, weight_role role, int half)
{
    const weight_part *part = self->part;
    const model_family *family = part->family;
    part_source *source = self->source;
    for (int i = 0; !source->stored.values.tensor && family_tensor_name(family, role, i); i++) {
        const char *pattern = family_tensor_name(family, role, i);
        bool stacked = part->expert != NO_INDEX && !strchr(pattern, '*');
        char module[PART_NAME_BYTES];
        part_name(module, prefix, pattern, part);
        int rows = part->stored_rows ? part->stored_rows : part->row_count;
        int columns = part->turned ? part->row_count : part_stored_columns(part);
        matrix_query query = {
            .module = module,
            .is_bias = part->kind == PART_BIAS,
            .rows = half == NO_INDEX ? rows : 2 * rows,
            .columns = part->target ? columns : 1,
            .slab = stacked ? part->expert : 0,
            .slab_count = stacked ? self->plan->design->text.layers[part->layer].experts.count : 1,
            .transposed = (stacked || part->expert == NO_INDEX) && is_transposed(self, role, module, columns),
        };
        bool alternates = half != NO_INDEX && family->interleaved;
        source->first_row =
            alternates ? 2 * part->first_stored_row + half : part->first_stored_row + MAX(half, 0) * rows;
        source->row_step = alternates ? 2 : part_row_step(part);
        if (!stored_matrix_find(&source->stored, self->stored, &self->plan->scheme, &query, self->err))
            return false;
    }
    return true;
}

static bool find_part(const part_search *self, weight_role role)
{
    const char *const *prefixes = family_prefixes(self->part->family);
    for (size_t i = 0; prefixes[i] && !self->source->stored.values.tensor; i++) {
        if (!find_role(self, prefixes[i], role, NO_INDEX))
            return false;
        if ((role == ROLE_EXPERT_GATE || role == ROLE_EXPERT_UP) &&
            !find_role(self, prefixes[i], ROLE_EXPERT_GATE_UP, role == ROLE_EXPERT_UP))
            return false;
    }
    return true;
}

static const char *remedy_for(const weight_part *part)
{
    if (part->role == ROLE_HEAD)
        return ", and config.json does not set tie_word_embeddings";
    if (part->role == ROLE_CLASSIFIER && !part->family->prefixes)
        return "; to make a classifier from a language model, give classifier_from_token and method in "
               "--hf-overrides";
    return "";
}

static bool bind_part(part_search search)
{
    const weight_part *part = search.part;
    const architecture *design = search.plan->design;
    const stored_plane *found = &search.source->stored.values;
    if (!find_part(&search, part->role))
        return false;
    if (part->role == ROLE_EMBEDDING && part->family == design->text_family && design->text.tied_head) {
        /* A tied matrix is stored under either name, or under both. */
        part_source copy = {0};
        if (found->tensor)
            search.source = &copy;
        bool valid = find_part(&search, ROLE_HEAD);
        stored_matrix_free(&copy.stored);
        if (!valid)
            return false;
    }
    if (found->tensor)
        return true;
    const char *pattern = family_tensor_name(part->family, part->role, 0);
    if (!pattern)
        return FAIL(search.err, STK_UNSUPPORTED,
                    "a %s model cannot have the head that config.json's architectures name",
                    part->family->model_type);
    char name[PART_NAME_BYTES];
    part_name(name, part->family->prefixes ? part->family->prefixes[0] : "", pattern, part);
    const char *suffix = part->kind == PART_BIAS ? ".bias" : part->kind == PART_VECTOR ? "" : ".weight";
    return FAIL(search.err, STK_INVALID, "the checkpoint lacks the tensor %s%s%s", name, suffix,
                remedy_for(part));
}

static bool matches_any(const char *const *patterns, const char *name)
{
    for (; patterns && *patterns; patterns++)
        if (fnmatch(*patterns, name, 0) == 0)
            return true;
    return false;
}

static bool is_in_spare_layer(const model_spec *spec, const char *name)
{
    static const char marker[] = "layers.";
    const char *found = strstr(name, marker);
    long layer = found ? strtol(found + strlen(marker), NULL, 10) : NO_INDEX;
    return layer >= spec->layer_count && layer < spec->layer_count + spec->spare_layer_count;
}

static bool is_rightly_unused(const weights_plan *plan, const stored_tensor *tensor)
{
    static const char *const buffers[] = {"*rotary_emb.inv_freq", "*embeddings.position_ids", NULL};
    static const char *const language_heads[] = {"*lm_head.*", NULL};
    static const char *const other_heads[] = {"score.*", "classifier.*", "pre_classifier.*", "qa_outputs.*",
                                              NULL};
    const pooler_spec *pooler = plan->pooler;
    const char *name = tensor->name;
    return matches_any(buffers, name) || matches_any(plan->design->family->unused, name) ||
           matches_any(plan->design->text_family->unused, name) ||
           is_in_spare_layer(&plan->design->text, name) ||
           (pooler->task != MODEL_GENERATES && matches_any(language_heads, name)) ||
           ((pooler->task == MODEL_EMBEDS || pooler->token_count) && matches_any(other_heads, name)) ||
           stored_tensor_is_spare(tensor, &plan->scheme);
}

static bool check_all_used(const checkpoint *stored, const weights_plan *plan, stk_error *err)
{
    size_t cursor = 0;
    for (const stored_tensor *tensor; stored && (tensor = checkpoint_next_unused(stored, &cursor));)
        if (!is_rightly_unused(plan, tensor))
            return FAIL(err, STK_INVALID,
                        "the checkpoint has the tensor %s, for which a %s model with this "
                        "config.json has no use",
                        tensor->name, plan->design->family->model_type);
    return true;
}

static checkpoint *checkpoint_of(binding *self, const weight_part *part, const char *folder, stk_error *err)
{
    if (!part->folder)
        return self->stored;
    checkpoint **own = &self->modules[part->layer];
    char path[PATH_MAX];
    if (!*own && path_join(path, folder, part->folder, err))
        *own = checkpoint_open(path, err);
    return *own;
}

static bool bind_parts(binding *self, const weight_part *parts, const weights_plan *plan, const char *folder,
                       stk_error *err)
{
    for (size_t i = 0; i < self->part_count; i++) {
        if (parts[i].kind == PART_PADDING)
            continue;
        checkpoint *stored = checkpoint_of(self, &parts[i], folder, err);
        if (!stored || !bind_part((part_search){plan, stored, &parts[i], &self->sources[i], err}))
            return parts[i].folder ? FAIL_WITHIN(err, "%s", parts[i].folder) : false;
        if (parts[i].stored_columns &&
            !stored_matrix_narrow(&self->sources[i].stored, parts[i].first_stored_column,
                                  parts[i].column_count))
            self->sources[i].first_column = parts[i].first_stored_column;
    }
    for (size_t i = 0; i < COUNT_OF(self->modules); i++)
        if (!check_all_used(self->modules[i], plan, err))
            return false;
    return check_all_used(self->stored, plan, err);
}

static bool are_alike(const stored_matrix *left, const stored_matrix *right)
{
    if (left->quantized.codes != right->quantized.codes ||
        left->quantized.group_columns != right->quantized.group_columns ||
        left->quantized.rounds_input != right->quantized.rounds_input)
        return false;
    if (!left->order || !right->order)
        return left->order == right->order;
    return memcmp(left->order, right->order, left->columns * sizeof *left->order) == 0;
}

/* Whether two parts must have one format: those of a matrix, and all of a layer's experts. */
static bool go_together(const weight_part *left, const weight_part *right)
{
    return left->target == right->target ||
           (left->layer == right->layer && left->expert != NO_INDEX && right->expert != NO_INDEX);
}

/* Parts that go together stay quantised if they are stored alike, and otherwise become plain. A share that
 * ends within one of the scheme's groups stays so too, to be refused. */
static void choose_formats(binding *self, const weight_part *parts, int scheme_group)
{
    for (size_t first = 0, end; first < self->part_count; first = end) {
        end = first + 1;
        if (!parts[first].target)
            continue;
        const stored_matrix *leader = &self->sources[first].stored;
        bool is_cut = scheme_group && leader->quantized.group_columns == scheme_group &&
                      parts[first].column_count % scheme_group != 0;
        bool kept = (!leader->order || parts[first].expert == NO_INDEX) &&
                    parts[first].column_count == parts[first].target->columns &&
                    (!parts[first].stored_columns || leader->columns == parts[first].column_count || is_cut);
        for (; end < self->part_count && (!parts[end].target || go_together(&parts[first], &parts[end]));
             end++)
            kept = kept && (!parts[end].target || are_alike(leader, &self->sources[end].stored));
        for (size_t i = first; i < end; i++) {
            const stored_matrix *own = &self->sources[i].stored;
            if (kept) {
                self->formats[i] = (matrix_format){leader->quantized, leader->order != NULL};
            } else if (own->quantized.codes != CODES_NONE) {
                self->expanded_count++;
                self->expanded_example = own->values.tensor->name;
            }
        }
    }
}

bool binding_open(binding *self, const model_weights *weights, const weights_plan *plan, const char *folder,
                  stk_error *err)
{
    self->stored = checkpoint_open(folder, err);
    if (!self->stored)
        return false;
    self->sources = calloc(weights->part_count, sizeof *self->sources);
    if (!self->sources)
        return FAIL_NO_MEMORY(err);
    self->part_count = weights->part_count;
    if (!bind_parts(self, weights->parts, plan, folder, err))
        return false;
    if (plan->scheme.method == METHOD_NONE)
        return true;
    self->formats = calloc(self->part_count, sizeof *self->formats);
    if (!self->formats)
        return FAIL_NO_MEMORY(err);
    choose_formats(self, weights->parts, plan->scheme.layers.group_columns);
    return true;
}

void binding_report(const binding *self)
{
    size_t cursor = 0;
    const stored_tensor *example = checkpoint_next_unused(self->stored, &cursor);
    size_t unused_count = 1;
    while (checkpoint_next_unused(self->stored, &cursor))
        unused_count++;
    if (example)
        log_line(LOG_LEVEL_INFO, "left out %zu tensors that the task does not need, such as %s", unused_count,
                 example->name);
    if (self->expanded_count)
        log_line(LOG_LEVEL_WARNING,
                 "%zu quantised weights, such as %s, take their full width in memory: they are padded, are "
                 "reordered and either experts or shared by ranks, or are multiplied together with weights "
                 "that are stored differently",
                 self->expanded_count, self->expanded_example);
}

void binding_close(binding *self)
{
    for (size_t i = 0; i < self->part_count; i++)
        stored_matrix_free(&self->sources[i].stored);
    free(self->sources);
    free(self->formats);
    checkpoint_close(self->stored);
    for (size_t i = 0; i < COUNT_OF(self->modules); i++)
        checkpoint_close(self->modules[i]);
}
