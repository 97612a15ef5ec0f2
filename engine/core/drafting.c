/* Speculation's policy. A drafted token is worth its chance of being accepted, and costs what it adds to the
 * step, both counted in tokens of plain decoding. A step of n tokens is taken to last as long as n + ridge.
 */
#include "engine/core/drafting.h"

#include <string.h>

#include "base/array.h"
#include "engine/core/draft_head.h"
#include "engine/core/draft_model.h"

typedef struct {
    float ridge;     /* the tokens whose arithmetic takes as long as reading the weights does */
    float sync_cost; /* the part of a step that is lost when it overlaps with neither neighbour */
} device_costs;

static const device_costs host_costs = {.ridge = 8, .sync_cost = 0.02f};
static const device_costs card_costs = {.ridge = 128, .sync_cost = 0.1f};

/* A draft model's step, as a part of the model's: launches bound it below, and one that costs more than half
 * would hardly ever run, though the user asked for it. */
static const float least_draft_share = 0.05f;
static const float most_draft_share = 0.5f;
static const float verdict_weight = 1.0f / 16;
/* Without drafts nothing shows that a draft model has become useful again, so its odds creep back. */
static const float retry_odds = 0.8f;
static const float retry_weight = 1.0f / 1024;

typedef struct {
    float step;  /* of having any drafts */
    float round; /* of making the longest one token longer */
    float token;
} prices;

bool drafting_prepare(request *self, stk_error *err)
{
    const served_model *served = self->model;
    if (served->draft)
        self->speculates = speculation_has_head(&served->speculation) || draft_model_can_read(self);
    if (served->speculation.method != SPECULATION_NGRAM)
        return true;
    self->speculates = true;
    for (choice *part = self->choices; part < self->choices + self->choice_count; part++) {
        const sequence *item = &part->sequence;
        if (!lookup_init(&part->lookup, &served->speculation, item->tokens, item->prompt_count,
                         item->max_count))
            return FAIL_NO_MEMORY(err);
    }
    return true;
}

static prices current_prices(const runner *self)
{
    const served_model *served = self->served;
    if (served->speculation.fixed_length)
        return (prices){0};
    const device_costs *costs =
        strcmp(self->engine->target.ops->name, "cpu") == 0 ? &host_costs : &card_costs;
    float batch = (float)self->scheduler.running_count;
    float arithmetic = batch / (batch + costs->ridge);
    float read_bytes = (float)MAX(served->info.step_read_bytes, 1);
    float saving = 0; /* of a recurrent state, in tokens */
    for (int group = 0; group < served->info.group_count; group++)
        if (served->info.groups[group].recurrent)
            saving = costs->ridge * (float)served->info.groups[group].block_bytes / read_bytes;
    float share = 0;
    if (served->draft) {
        share = (float)served->draft->info.step_read_bytes / read_bytes;
        share = MIN(MAX(share, least_draft_share), most_draft_share);
    }
    return (prices){.step = costs->sync_cost * batch,
                    .round = share * (1 - arithmetic) * batch,
                    .token = (1 + share + saving) * arithmetic};
}

/* The chance that a draft of this length is accepted whole, or 0 if the sequence cannot have one. */
static float odds_of(const runner *self, const choice *part, int length)
{
    const sequence *item = &part->sequence;
    const served_model *draft = self->served->draft;
    const speculation *settings = &self->served->speculation;
    if (!part->owner->speculates || item->known_count == item->prompt_count ||
        item->token_count + length >= item->max_count || length > constraint_draft_room(&part->constraint))
        return 0;
    if (draft && (item->token_count + length > draft->info.max_length ||
                  (speculation_has_head(settings) && !draft_head_can_guess(self, part))))
        return 0;
    if (settings->fixed_length)
        return draft || part->lookup.source > 0;
    return draft ? powf(self->draft_odds, (float)length) : lookup_odds(&part->lookup, length);
}

static void limit_drafts(scheduler *queue, int length)
{
    for (int i = 0; i < queue->running_count; i++)
        queue->running[i]->draft_count = MIN(queue->running[i]->draft_count, length);
}

/* Lengthens the drafts that are worth it to `length`, and returns the gain. */
static float lengthen_drafts(runner *self, int length, const prices *price, int *spare_tokens)
{
    const scheduler *queue = &self->scheduler;
    float gain = -price->round;
    for (int i = 0; i<queue->running_count && * spare_tokens> 0; i++) {
        sequence *item = queue->running[i];
        float odds = item->draft_count == length - 1 ? odds_of(self, choice_of(item), length) : 0;
        if (odds <= price->token)
            continue;
        item->draft_count = length;
        --*spare_tokens;
        gain += odds - price->token;
    }
    return gain;
}

/* Brings the lookups up to date. A step with a prefill in it has no arithmetic to spare. */
static bool all_decode(runner *self)
{
    const scheduler *queue = &self->scheduler;
    bool decode = queue->waiting_count == 0;
    for (int i = 0; i < queue->running_count; i++) {
        sequence *item = queue->running[i];
        choice *part = choice_of(item);
        decode &= item->computed_count + 1 == item->token_count;
        if (part->owner->speculates && !self->served->draft)
            lookup_follow(&part->lookup, item->tokens, item->known_count);
    }
    return decode;
}

static bool choose_lengths(runner *self)
{
    scheduler *queue = &self->scheduler;
    if (!all_decode(self))
        return false;
    prices price = current_prices(self);
    int spare_tokens = MIN(queue->limits.max_tokens, queue->limits.max_rows) - queue->running_count;
    float total_gain = 0;
    int longest = 0;
    for (; longest < self->served->speculation.most_tokens; longest++) {
        float gain = lengthen_drafts(self, longest + 1, &price, &spare_tokens);
        if (gain <= 0)
            break;
        total_gain += gain;
    }
    bool pays = total_gain > price.step;
    limit_drafts(queue, pays ? longest : 0);
    return pays;
}

void drafting_propose(runner *self)
{
    scheduler *queue = &self->scheduler;
    speculation_method method = self->served->speculation.method;
    if (method == SPECULATION_NONE)
        return;
    bool pays = choose_lengths(self);
    if (pays && self->steps_in_flight > 0) {
        limit_drafts(queue, 0);
        runner_drain(self);
        pays = choose_lengths(self);
    }
    if (!pays && self->draft_odds < retry_odds)
        self->draft_odds += retry_weight * (retry_odds - self->draft_odds);
    for (int i = 0; pays && i < queue->running_count; i++) {
        sequence *item = queue->running[i];
        if (item->draft_count > 0 && method == SPECULATION_DRAFT_MODEL)
            draft_model_admit(self, choice_of(item));
        else if (item->draft_count > 0 && method == SPECULATION_NGRAM)
            item->draft_count = lookup_draft(&choice_of(item)->lookup, item->tokens, item->draft_count,
                                             self->served->sampled_vocabulary_size);
    }
}

int drafting_verify(runner *self, const plan_entry *entry, const sample_result *results)
{
    sequence *item = entry->source;
    request *owner = choice_of(item)->owner;
    int accepted_count = sequence_verify(item, entry->draft_count, results);
    kv_cache_accept_draft(&self->cache, &item->tables, item->tokens, accepted_count);
    owner->drafted_count += entry->draft_count;
    owner->accepted_count += accepted_count;
    self->counters.drafts++;
    self->counters.drafted_tokens += (uint64_t)entry->draft_count;
    self->counters.accepted_tokens += (uint64_t)accepted_count;
    if (!self->served->draft)
        return accepted_count;
    /* The draft model has read all but the last of its tokens, and those after a wrong one prove nothing. */
    int judged_count = MIN(accepted_count + 1, entry->draft_count);
    if (self->served->speculation.method == SPECULATION_DRAFT_MODEL)
        kv_cache_mirror(&self->cache, &item->tables, entry->first_output + judged_count);
    for (int i = 0; i < judged_count; i++)
        self->draft_odds += verdict_weight * ((float)(i < accepted_count) - self->draft_odds);
    return accepted_count;
}
