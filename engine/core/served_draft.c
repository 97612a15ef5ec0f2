/* Finds and sizes what makes a model's drafts. */
#include "engine/core/served_draft.h"

#include "base/log.h"
#include "engine/parallel/ranks.h"
#include "engine/parallel/spread.h"

static bool is_recurrent(const served_model *self)
{
    bool found = false;
    for (int group = 0; group < self->info.group_count; group++)
        found |= self->info.groups[group].recurrent;
    return found;
}

static stk_model_options draft_options(const served_model *self)
{
    const stk_model_options *own = self->options;
    stk_model_options options = {.size = sizeof options,
                                 .source = self->speculation.model,
                                 .quantization = self->speculation.quantization,
                                 .runner = "generate",
                                 .dtype = own->dtype,
                                 .kv_cache_dtype = own->kv_cache_dtype,
                                 .load_format = own->load_format,
                                 .enforce_eager = own->enforce_eager,
                                 .max_num_seqs = self->sizes.max_sequences,
                                 .max_num_batched_tokens = self->sizes.max_batch_tokens,
                                 .block_size = self->sizes.block_size};
    if (self->speculation.method == SPECULATION_MTP) {
        options.source = self->location.folder[0] ? self->location.folder : own->source;
        options.served_name = own->served_name;
        options.hf_overrides = own->hf_overrides;
        options.generation_config = "vllm";
        options.quantization = options.quantization ? options.quantization : own->quantization;
    }
    return options;
}

/* A head is sized against a base that is made only for the purpose. */
static bool read_head(served_model *self, const backend *target, const hub_options *hub, stk_error *err)
{
    static const draft_head_kind kinds[] = {[SPECULATION_EAGLE] = DRAFT_HEAD_EAGLE,
                                            [SPECULATION_EAGLE3] = DRAFT_HEAD_EAGLE3,
                                            [SPECULATION_MTP] = DRAFT_HEAD_MTP};
    model *base = spread_create(target, self->folder.config, &self->sizes, err);
    self->draft->sizes =
        (model_options){.head = kinds[self->speculation.method], .base = base, .ranks = self->sizes.ranks};
    bool ok = base && served_read_config(self->draft, target, self->budget_bytes, hub, err);
    self->draft->sizes.base = NULL;
    model_free(base);
    return ok;
}

bool served_read_draft(served_model *self, const backend *target, const hub_options *hub, stk_error *err)
{
    const char *name = self->options->served_name;
    if (self->speculation.method != SPECULATION_NONE && self->info.task != MODEL_GENERATES) {
        log_line(LOG_LEVEL_INFO, "%s does not generate, so it makes no drafts", name);
        self->speculation.method = SPECULATION_NONE; /* the flag may be meant for the models beside it */
    }
    struct ranks *group = self->sizes.ranks;
    if (self->speculation.method != SPECULATION_NONE &&
        ranks_count_along(group, AXIS_STAGE) * ranks_count_along(group, AXIS_REPLICA) > 1)
        return FAIL(err, STK_UNSUPPORTED,
                    "speculation does not go with --pipeline-parallel-size or --data-parallel-size");
    if (self->speculation.method == SPECULATION_NONE || self->speculation.method == SPECULATION_NGRAM)
        return true;
    if (self->info.group_count == MAX_CACHE_GROUPS)
        return FAIL(err, STK_UNSUPPORTED, "%s has too many kinds of attention layer to take a draft model",
                    name);
    stk_model_options options = draft_options(self);
    self->draft = served_create(&options, err);
    if (self->draft)
        self->draft->sizes.ranks = group;
    bool ok = self->draft && (speculation_has_head(&self->speculation)
                                  ? read_head(self, target, hub, err)
                                  : served_read_config(self->draft, target, self->budget_bytes, hub, err));
    if (!ok)
        return FAIL_WITHIN(err, "the draft model");
    return !is_recurrent(self->draft) ||
           FAIL(err, STK_UNSUPPORTED,
                "a model with recurrent layers cannot be the draft model; use the method mtp or ngram");
}

/* Their output matrices may be padded differently. */
bool served_check_draft_vocabulary(const served_model *self, stk_error *err)
{
    const int most_padding = 1024;
    if (self->speculation.method != SPECULATION_DRAFT_MODEL)
        return true;
    int size = self->draft->info.vocabulary_size;
    if (size >= self->sampled_vocabulary_size && size <= self->info.vocabulary_size + most_padding)
        return true;
    return FAIL(err, STK_INVALID,
                "--speculative-config: the draft model has %d tokens and %s has %d; choose one with the same "
                "tokenizer",
                size, self->options->served_name, self->info.vocabulary_size);
}
