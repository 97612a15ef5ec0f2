/* Checking, copying and freeing a request. */
#include "engine/core/request.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/sized.h"
#include "base/utf8.h"
#include "engine/core/task.h"

bool request_widen(stk_request *wide, const stk_request *given, stk_error *err)
{
    *wide = (stk_request)STK_REQUEST_INIT;
    if (!sized_copy(wide, given, "STK_REQUEST_INIT", err))
        return false;
    if (wide->text && wide->text_length == 0)
        wide->text_length = strlen(wide->text);
    if (wide->second_text && wide->second_text_length == 0)
        wide->second_text_length = strlen(wide->second_text);
    if (wide->choice_count == 0)
        wide->choice_count = 1;
    return true;
}

static bool check_counts(const stk_request *params, stk_error *err)
{
    if (params->token_count < 0 || params->logit_bias_count < 0 || params->stop_count < 0 ||
        params->stop_token_count < 0 || params->label_count < 0)
        return FAIL(err, STK_INVALID, "the length of a list in the request is negative");
    if (params->choice_count < 1 || params->choice_count > STK_MAX_CHOICES)
        return FAIL(err, STK_INVALID, "n must be from 1 to %d, not %d", STK_MAX_CHOICES,
                    params->choice_count);
    if (params->max_tokens < -1)
        return FAIL(err, STK_INVALID, "max_tokens must not be negative");
    if (params->min_tokens < 0 || (params->max_tokens >= 0 && params->min_tokens > params->max_tokens))
        return FAIL(err, STK_INVALID, "min_tokens must be from 0 to max_tokens, not %d", params->min_tokens);
    if (params->truncate_prompt_tokens < -1)
        return FAIL(err, STK_INVALID, "truncate_prompt_tokens must be positive, or -1 for as many as fit");
    if (params->reasoning_budget < -1)
        return FAIL(err, STK_INVALID, "the reasoning budget must not be negative");
    if (params->stop_token_count > MAX_STOP_TOKENS)
        return FAIL(err, STK_INVALID, "stop_token_ids may list up to %d tokens", MAX_STOP_TOKENS);
    if (params->stop_count > MAX_STOPS)
        return FAIL(err, STK_INVALID, "stop may list up to %d strings", MAX_STOPS);
    for (int i = 0; i < params->stop_count; i++) {
        size_t length = strlen(params->stops[i]);
        if (length == 0 || length > MAX_STOP_BYTES || utf8_valid_prefix(params->stops[i], length) < length)
            return FAIL(err, STK_INVALID, "stop strings must be UTF-8 text of 1 to %d bytes", MAX_STOP_BYTES);
    }
    return true;
}

bool request_check(const stk_request *params, const served_model *served, stk_error *err)
{
    if ((params->messages != NULL) + (params->text != NULL) + (params->tokens != NULL) != 1)
        return FAIL(err, STK_INVALID, "a request needs one prompt: messages, text or tokens");
    if (!check_counts(params, err) || !task_check(params, served, err) ||
        !sampling_check(params, served->info.vocabulary_size, err))
        return false;
    bool constrained = params->format != STK_FORMAT_TEXT || params->tool_choice == STK_TOOLS_REQUIRED;
    if (!served->tokenizer && (!params->tokens || params->stop_count > 0 || constrained))
        return FAIL(err, STK_UNSUPPORTED,
                    "%s has no tokenizer, so its prompt must be token ids, with no stop strings or format",
                    served->options->served_name);
    if ((params->messages || params->label_count > 0) && !served->template)
        return FAIL(err, STK_UNSUPPORTED, "%s cannot chat: %s", served->options->served_name,
                    served->template_problem.message);
    if (constrained && params->min_tokens > 0)
        return FAIL(err, STK_UNSUPPORTED,
                    "min_tokens cannot be combined with structured output, whose grammar decides the end");
    if (params->priority != 0 && !served->by_priority)
        return FAIL(err, STK_UNSUPPORTED,
                    "priority has no effect under --scheduling-policy fcfs; leave it out");
    return true;
}

static stk_request *pack_params(pack *room, stk_request params)
{
    stk_request *copy = pack_take(room, sizeof *copy);
    const char **texts[] = {&params.model,
                            &params.source,
                            &params.cache_salt,
                            &params.messages,
                            &params.tools,
                            &params.template_kwargs,
                            &params.tool_name,
                            &params.format_source,
                            &params.instruction,
                            &params.allowed_local_media_path,
                            &params.allowed_media_domains};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        *texts[i] = pack_string(room, *texts[i]);
    if (params.text)
        params.text = pack_text(room, params.text, params.text_length);
    if (params.second_text)
        params.second_text = pack_text(room, params.second_text, params.second_text_length);
    if (params.tokens)
        params.tokens = pack_copy(room, params.tokens, (size_t)params.token_count * sizeof(int32_t));
    params.stop_tokens =
        pack_copy(room, params.stop_tokens, (size_t)params.stop_token_count * sizeof(int32_t));
    params.logit_biases =
        pack_copy(room, params.logit_biases, (size_t)params.logit_bias_count * sizeof(stk_logit_bias));
    params.stops = pack_strings(room, params.stops, params.stop_count);
    params.labels = pack_strings(room, params.labels, params.label_count);
    if (copy)
        *copy = params;
    return copy;
}

request *request_create(const stk_request *params, served_model *served, stk_queue *queue, void *tag,
                        stk_error *err)
{
    pack room = {0};
    pack_params(&room, *params);
    request *self = calloc(1, sizeof *self);
    if (!self || !pack_allocate(&room) || !reporter_open(&self->report, queue, tag, err)) {
        free(room.block);
        free(self);
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    self->params = pack_params(&room, *params);
    self->model = served_retain(served);
    self->submit_time = clock_seconds();
    return self;
}

uint64_t request_tenant_key(const request *self)
{
    uint64_t key = self->adapter ? self->adapter->identity : self->model->identity;
    for (const char *salt = self->params->cache_salt; salt && *salt; salt++)
        key = hash_mix(~key, (unsigned char)*salt);
    return key;
}

/* Without prefix caching, choices still share their prompt's blocks, under a key that nobody else has. */
uint64_t request_root_key(const request *self)
{
    return self->model->options->no_prefix_caching ? hash_mix(self->model->identity, self->report.id)
                                                   : request_tenant_key(self);
}

void request_take_prompt(request *self, prompt *source)
{
    self->prompt_count = (int)source->tokens.count;
    self->tiles = source->images.tiles;
    source->images.tiles = (tile_list){0};
}

bool request_make_choices(request *self, int count, stk_error *err)
{
    self->choices = calloc((size_t)count, sizeof *self->choices);
    if (!self->choices)
        return FAIL_NO_MEMORY(err);
    self->choice_count = count;
    self->unfinished_count = count;
    for (int i = 0; i < count; i++)
        self->choices[i] = (choice){.owner = self, .index = i, .stop_token = -1, .given_token = NO_INDEX};
    return true;
}

bool choice_set_prompt(choice *self, const int32_t *tokens, int count, stk_error *err)
{
    const request *owner = self->owner;
    const served_model *served = owner->model;
    sequence *item = &self->sequence;
    /* A choice that generates nothing still ends with the place for a sample. */
    if (!sequence_init(item, &served->layout, tokens, count, count + MAX(owner->max_tokens, 1)))
        return FAIL_NO_MEMORY(err);
    item->adapter = owner->adapter ? &owner->adapter->weights : NULL;
    item->priority = owner->params->priority;
    item->arrival = owner->report.id * MOST_SEQUENCES_OF_REQUEST + (uint64_t)self->index;
    item->tables.shares =
        served->layout.group_count > 0 && (!served->options->no_prefix_caching || owner->choice_count > 1);
    item->tables.root_key = request_root_key(owner);
    item->tables.images = owner->tiles;
    block_names *names = &item->tables.names;
    names->weights = served->options->no_prefix_caching ? NULL : &served->stamp;
    names->adapter = owner->adapter ? &owner->adapter->stamp : NULL;
    if (owner->params->cache_salt && *owner->params->cache_salt)
        digest_add_text(&names->salt, owner->params->cache_salt);
    return true;
}

void request_free(request *self)
{
    for (int i = 0; i < self->choice_count; i++) {
        choice *item = &self->choices[i];
        sequence_free(&item->sequence);
        sampler_free(&item->sampler);
        constraint_free(&item->constraint);
        reply_free(&item->reply);
        lookup_free(&item->lookup);
        free(item->scores.items);
    }
    free(self->choices);
    if (self->beams)
        beam_search_free(self->beams);
    free(self->beams);
    grammar_free(self->grammar);
    free(self->prompt_scores.items);
    free(self->values.items);
    cache_tables_free(&self->pin.tables);
    tile_list_free(&self->tiles);
    reporter_discard(&self->report);
    adapter_release(self->adapter);
    served_release(self->model);
    free(self->params);
    free(self);
}
