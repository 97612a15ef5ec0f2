/* The intake workers. They do for a request all that is slow or can fail, so that no step waits for it. */
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/random.h"
#include "engine/core/beams.h"
#include "engine/core/drafting.h"
#include "engine/core/guidance.h"
#include "engine/core/labels.h"
#include "engine/core/output.h"
#include "engine/core/pooling.h"
#include "engine/core/task.h"

/* While unfinished requests hold this much, further images wait as the files that they came as. */
static const size_t most_pixel_bytes = (size_t)1 << 30;

static int output_limit(const request *self)
{
    const generation_defaults *defaults = &self->model->folder.defaults;
    int asked = self->params->max_tokens;
    int limit = served_max_request_tokens(self->model) - self->prompt_count;
    if (defaults->max_tokens > 0 && (asked < 0 || defaults->max_tokens_binds))
        limit = MIN(limit, defaults->max_tokens);
    return asked < 0 ? limit : MIN(limit, asked);
}

static bool prepare_generation(request *self, const prompt *source, stk_error *err)
{
    const stk_request *params = self->params;
    const served_model *served = self->model;
    self->max_tokens = output_limit(self);
    if (!request_make_choices(self, params->choice_count, err))
        return false;
    uint64_t seed = params->has_seed ? params->seed : random_bits();
    for (int i = 0; i < self->choice_count; i++) {
        choice *item = &self->choices[i];
        sampler_source sampling = {.request = params,
                                   .folder = &served->folder,
                                   .prompt = source->tokens.ids,
                                   .prompt_count = self->prompt_count,
                                   .vocabulary_size = served->sampled_vocabulary_size,
                                   .seed = hash_mix(seed, (uint64_t)i)};
        if (!sampler_init(&item->sampler, &sampling))
            return FAIL_NO_MEMORY(err);
        if (!choice_set_prompt(item, source->tokens.ids, self->prompt_count, err) ||
            !reply_init(&item->reply, served, params, source, err))
            return false;
    }
    if (params->prompt_logprobs >= 0)
        self->choices[0].sequence.next_output = 0;
    if (params->beam_search)
        return beams_prepare(self, err) && guidance_prepare(self, source, err);
    return guidance_prepare(self, source, err) && drafting_prepare(self, err);
}

/* Refuses a tile that no step could ever take. */
static bool check_tiles(const request *self, stk_error *err)
{
    const served_model *served = self->model;
    const sequence *first = &self->choices[0].sequence;
    for (int i = 0; i < self->tiles.count; i++) {
        const image_span *span = &self->tiles.spans[i];
        int count = span->token_count;
        if (count > served_feature_rows(served) ||
            (self->tiles.indivisible && count > served->sizes.max_batch_tokens))
            return FAIL(err, STK_UNSUPPORTED,
                        "an image takes %d tokens at once; raise --max-num-batched-tokens to that or more",
                        count);
        bool has_rows = first->rows == ROW_PER_TOKEN && first->next_output <= span->start;
        if (self->tiles.indivisible && has_rows && count > served->info.max_output_rows)
            return FAIL(err, STK_UNSUPPORTED,
                        "an output for each of an image's %d tokens needs --max-num-seqs to be that or more",
                        count);
    }
    return true;
}

static bool prepare_task(request *self, prompt *source, stk_error *err)
{
    const stk_request *params = self->params;
    int virtual_count = self->adapter ? self->adapter->info.virtual_token_count : 0;
    if (virtual_count > 0 &&
        (params->label_count > 0 || task_pools(params, self->model) || params->prompt_logprobs >= 0))
        return FAIL(err, STK_UNSUPPORTED,
                    "%s is a tuned prompt, which only generates, and gives no prompt_logprobs",
                    self->adapter->name);
    if (params->label_count > 0)
        return labels_prepare(self, source, err) && check_tiles(self, err);
    bool runs = params->task != STK_TASK_TOKENIZE;
    bool ok = prompt_build(source, self->model, params, err) &&
              (!runs || (prompt_fit(source, self->model, params, err) &&
                         prompt_prepend_virtual(source, self->model, virtual_count, err)));
    request_take_prompt(self, source);
    if (!ok || !runs)
        return ok;
    return (task_pools(params, self->model) ? pooling_prepare : prepare_generation)(self, source, err) &&
           check_tiles(self, err);
}

static bool prepare(request *self, prompt *source, event_node **accepted, stk_error *err)
{
    if (request_is_unwanted(self))
        return FAIL(err, STK_CANCELLED, "the request was cancelled");
    if (!prepare_task(self, source, err))
        return false;
    *accepted = output_accepted_event(self, source);
    return *accepted || FAIL_NO_MEMORY(err);
}

/* Gives the ACCEPTED event of a request that goes on to the step thread. Any other ends here. */
static event_node *take_in(stk_engine *engine, request *item)
{
    prompt source = {.root_key = request_root_key(item)};
    stk_error problem;
    event_node *accepted = NULL;
    bool ok = prepare(item, &source, &accepted, &problem);
    prompt_free(&source);
    if (ok && item->params->task != STK_TASK_TOKENIZE)
        return accepted;
    if (ok)
        event_send(accepted);
    engine_forget_request(engine, item);
    event_send(output_end_event(item, ok ? NULL : &problem, clock_seconds()));
    request_free(item);
    return NULL;
}

/* One worker is always left for text, since an image may be large, or slow to arrive. */
static bool may_take_pictures(const stk_engine *engine)
{
    return engine->pictured.first &&
           (engine->closing ||
            (engine->picturing_count + 1 < engine->worker_count && engine->pixel_bytes < most_pixel_bytes));
}

void *intake_run(void *context)
{
    stk_engine *engine = context;
    pthread_mutex_lock(&engine->lock);
    while (engine->submitted.first || engine->pictured.first || !engine->closing) {
        bool pictured = may_take_pictures(engine);
        request *item = request_list_pop(pictured ? &engine->pictured : &engine->submitted);
        if (!item) {
            pthread_cond_wait(&engine->intake_work, &engine->lock);
            continue;
        }
        engine->picturing_count += pictured;
        if (engine->submitted.first || may_take_pictures(engine))
            pthread_cond_signal(&engine->intake_work);
        pthread_mutex_unlock(&engine->lock);
        event_node *accepted = take_in(engine, item);
        pthread_mutex_lock(&engine->lock);
        engine->picturing_count -= pictured;
        if (accepted) {
            item->pixel_bytes = tile_list_pixel_bytes(&item->tiles);
            engine->pixel_bytes += item->pixel_bytes;
            event_send(accepted); /* under the lock, so that what has been accepted is in line */
            request_list_push(&engine->prepared, item);
            pthread_cond_signal(&engine->step_work);
        }
    }
    pthread_mutex_unlock(&engine->lock);
    return NULL;
}
