/* A request inside the engine. It belongs to the caller's thread, then to an intake worker, then to the step
 * thread. */
#ifndef STOKER_ENGINE_CORE_REQUEST_H
#define STOKER_ENGINE_CORE_REQUEST_H

#include <sys/queue.h>

#include "engine/core/queue.h"
#include "engine/core/reply.h"
#include "engine/core/scheduler.h"
#include "engine/core/served.h"
#include "engine/decode/beam_search.h"
#include "engine/decode/constraint.h"
#include "engine/decode/lookup.h"
#include "engine/decode/sampler.h"

enum {
    MOST_SEQUENCES_OF_REQUEST = 2 * STK_MAX_CHOICES, /* each label, and its prior */
    MAX_STOPS = 64,
    MAX_STOP_BYTES = 1024,
    MAX_STOP_TOKENS = 1024
};

typedef struct request request;

/* A growing list of the device's results. */
typedef struct {
    sample_result *items;
    size_t count;
    size_t capacity;
} score_list;

/* What a task that does not generate gives. */
typedef struct {
    float *items;
    int row_count;
    int width;
    const char *const *labels; /* borrowed, or NULL */
} value_table;

typedef struct {
    sequence sequence; /* first, so that the scheduler's pointer is also the choice's */
    request *owner;
    int index;
    stk_finish finish;
    int32_t stop_token;
    int32_t given_token; /* what follows its prompt, if that is scored and not sampled; or NO_INDEX */
    int sent_count;      /* output tokens that events have carried */
    double last_token_time;
    float beam_score;
    sampler sampler;
    constraint constraint;
    score_list scores; /* of the tokens not yet sent */
    reply reply;
    lookup lookup;          /* under n-gram speculation */
    bool wants_mirroring;   /* the draft model is to catch up with it in this step */
    uint64_t followed_step; /* the runner's followed_count, when a draft head last followed it */
    int hidden_origin;      /* the row that position 0 would have had in that step */
    int guess_row;          /* its row in the head's latest step of guesses */
} choice;

/* A prompt's blocks, which stay in a prefill replica's cache until a decode replica has taken them. */
typedef struct {
    struct runner *holder; /* or NULL */
    cache_tables tables;
    LIST_ENTRY(request) link;
} prompt_pin;

struct request {
    reporter report;
    stk_request *params;
    served_model *model;
    served_adapter *adapter; /* with a reference, or NULL */
    atomic_bool cancelled;
    request *next_by_id; /* under the engine's lock */
    size_t pixel_bytes;  /* under the engine's lock: its part of the engine's count */
    request *next;       /* in whichever list has it now */
    request *previous;   /* in its runner's list */

    /* Set at intake. */
    int prompt_count;
    int max_tokens;
    /* Kept to the end, since a sequence that is preempted may have to encode them again. */
    tile_list tiles;
    grammar *grammar;   /* or NULL */
    beam_search *beams; /* or NULL */
    uint64_t prior_key; /* with labels */
    bool speculates;
    choice *choices;
    int choice_count;

    /* The step thread's. */
    prompt_pin pin;
    int unfinished_count;
    int planned_count; /* entries of steps in flight, which point to it even after it has ended */
    int output_count;
    int reasoning_count;
    int reported_beam_count; /* in this round */
    int drafted_count;
    int accepted_count;
    score_list prompt_scores; /* from the prompt's second token on */
    value_table values;
    bool has_sent_output;
    double submit_time;
    double start_time;       /* or 0 */
    double first_token_time; /* or 0 */
};

static inline choice *choice_of(sequence *item)
{
    return (choice *)item;
}

static inline bool request_has_ended(const request *self)
{
    return !self->report.end;
}

/* Whether its caller has cancelled it or has gone. Only before it has ended. */
static inline bool request_is_unwanted(const request *self)
{
    return self->cancelled || reporter_is_abandoned(&self->report);
}

/* How many of its choices start at once. A prompt's scores go out with the request's first output, so the
 * choice that makes them starts alone. So does the first beam, and on a prefill replica the first choice. */
static inline int request_first_choices(const request *self)
{
    bool alone =
        self->params->prompt_logprobs >= 0 || self->beams || self->choices[0].sequence.pause_count > 0;
    return alone ? 1 : self->choice_count;
}

/* The caller's struct, of whatever age, as today's. */
bool request_widen(stk_request *wide, const stk_request *given, stk_error *err);
/* Refuses what is wrong whatever the prompt turns out to be. */
bool request_check(const stk_request *params, const served_model *served, stk_error *err);
/* Copies the parameters and takes a reference to the model. */
request *request_create(const stk_request *params, served_model *served, stk_queue *queue, void *tag,
                        stk_error *err);
/* Requests with the same tenant key may learn from each other, and those with the same root key share blocks.
 */
uint64_t request_tenant_key(const request *self);
uint64_t request_root_key(const request *self);
/* At intake. Takes the prompt's length, and its tiles. */
void request_take_prompt(request *self, prompt *source);
/* At intake: the first makes the choices, and the second then gives one its sequence. */
bool request_make_choices(request *self, int count, stk_error *err);
bool choice_set_prompt(choice *self, const int32_t *tokens, int count, stk_error *err);
void request_free(request *self);

#endif
