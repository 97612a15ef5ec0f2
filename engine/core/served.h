/* A model as the engine serves it: its name, its settings and what turns text into its tokens. It outlives
 * the weights, which come and go. Once it has been loaded, any thread may read what is not marked. */
#ifndef STOKER_ENGINE_CORE_SERVED_H
#define STOKER_ENGINE_CORE_SERVED_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/digest.h"
#include "base/pack.h"
#include "chat_templates/chat.h"
#include "chat_templates/reply_format.h"
#include "engine/cache/layout.h"
#include "engine/cache/prior_cache.h"
#include "engine/core/adapter.h"
#include "engine/decode/grammar/grammar.h"
#include "engine/decode/speculation.h"
#include "engine/stoker.h"
#include "engine/text/tokenizer.h"
#include "engine/weights/folder.h"
#include "engine/weights/hub.h"
#include "mm/processor.h"

struct runner;

typedef struct served_model {
    atomic_int references;
    stk_model_options *options; /* with served_name set */
    bool dummy;
    bool by_priority;
    int64_t created_time;

    hub_location location; /* its folder is empty for a compiled-in shape */
    model_folder folder;
    model_options sizes; /* a draft head's `head` and `base` are set before its config is read */
    model_info info;     /* with its own copy of the labels */
    speculation speculation;
    struct served_model *draft; /* or NULL; of it, only the config is read */
    cache_layout layout;        /* after the model's groups, one for all of a draft model's layers */
    size_t budget_bytes;
    uint64_t identity; /* the root of its prefix keys */
    digest stamp;      /* the root of its blocks' names; the loader's while the weights are away */

    tokenizer *tokenizer;    /* or NULL */
    chat_template *template; /* or NULL */
    stk_error template_problem;
    image_processor *processor; /* or NULL */
    int32_t image_token;
    reply_format format;
    const char *markers[REPLY_MAX_MARKERS];
    int sampled_vocabulary_size;

    atomic_size_t adapter_bytes; /* of those that are listed, whether or not their weights are present */

    prior_cache priors;
    pthread_mutex_t grammar_lock;
    grammar_vocabulary *grammar_vocabulary; /* made on first use, under that lock */

    /* Under the engine's lock. */
    struct served_model *next;
    stk_model_state state;
    uint64_t load_order; /* 0 until it has been loaded */
    bool revival_queued;
    bool unreadable;            /* its weights could not be read again, the last time that was tried */
    served_adapter *adapters;   /* it changes only during the loader's calls to the step thread */
    stk_model_stats *published; /* or NULL */

    struct runner *runner; /* the step thread's; NULL before the load and after the unload */
} served_model;

/* Checks and copies the options. The result has one reference. */
served_model *served_create(const stk_model_options *given, stk_error *err);
served_model *served_retain(served_model *self);
/* Accepts NULL. */
void served_release(served_model *self);
bool served_same_options(const served_model *one, const served_model *other);

/* Finds the folder, reads the config and sizes everything for a device budget. */
bool served_read_config(served_model *self, const backend *target, size_t budget_bytes,
                        const hub_options *hub, stk_error *err);
/* Then reads the tokenizer, the chat template and the image processor. */
bool served_read_text(served_model *self, stk_error *err);

/* The most rows that the store of encoded images grows to. */
int served_feature_rows(const served_model *self);
/* The weights, the largest workspace and that store, a draft model's, and the adapters. */
size_t served_fixed_bytes(const served_model *self);
/* Those, and the cache for a short request. */
size_t served_needed_bytes(const served_model *self);
int served_max_request_tokens(const served_model *self);
stk_model_info *served_describe(const served_model *self, stk_model_state state, stk_error *err);

#endif
