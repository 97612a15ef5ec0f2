/* Keeps a draft head's cache in step with its model's. */
#include "engine/core/draft_head.h"

bool draft_head_wait(runner *self, int most_in_flight, stk_error *err)
{
    bool ok = true;
    for (; self->head_steps_in_flight > most_in_flight; self->head_steps_in_flight--) {
        const sample_result *none;
        ok &= model_collect(self->draft_weights, &none, err);
    }
    return ok || FAIL_WITHIN(err, "the draft head");
}

/* The rows behind a rejected token are computed in vain, and written over later. */
bool draft_head_follow(runner *self, const step_plan *plan, stk_error *err)
{
    if (!speculation_has_head(&self->served->speculation))
        return true;
    step_sequence *inputs = self->draft_step.inputs;
    self->followed_count++;
    for (int i = 0, row = 0; i < plan->count; row += plan->inputs[i++].token_count) {
        const step_sequence *computed = &plan->inputs[i];
        inputs[i] = (step_sequence){.tokens = computed->tokens + 1,
                                    .token_count = computed->token_count,
                                    .computed_count = computed->computed_count,
                                    .blocks = {computed->blocks[self->served->info.group_count]},
                                    .hidden_row = row};
        choice *part = choice_of(plan->entries[i].source);
        part->followed_step = self->followed_count;
        part->hidden_origin = row - computed->computed_count;
    }
    if (!draft_head_wait(self, MAX_STEPS_IN_FLIGHT - 1, err))
        return false;
    step_sampling nothing = {.vocabulary_size = self->served->sampled_vocabulary_size};
    if (!model_forward(self->draft_weights, inputs, plan->count, err) ||
        !model_sample(self->draft_weights, &nothing, err))
        return FAIL_WITHIN(err, "the draft head");
    self->head_steps_in_flight++;
    return true;
}

bool draft_head_can_guess(const runner *self, const choice *part)
{
    return part->followed_step == self->followed_count;
}

void draft_head_adapt(choice *part, int depth, int index, step_sequence *input)
{
    input->computed_count--;
    input->follows_itself = depth > 0;
    input->hidden_row = depth > 0 ? part->guess_row : part->hidden_origin + input->computed_count;
    part->guess_row = index;
}
