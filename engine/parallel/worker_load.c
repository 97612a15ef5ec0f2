/* Reads a rank's share of a model or an adapter, on a thread of its own. */
#include <stdlib.h>

#include "base/thread.h"
#include "engine/parallel/worker.h"
#include "engine/text/tokenizer.h"

typedef struct {
    const char *folder;
    tokenizer *read; /* at first use */
} token_source;

static int32_t find_token(const void *context, const char *token)
{
    token_source *source = (token_source *)context;
    if (!source->read && source->folder)
        source->read = tokenizer_load(source->folder, NULL);
    return source->read ? tokenizer_find(source->read, token) : NO_TOKEN;
}

static bool note_progress(void *context, size_t done_bytes, size_t total_bytes)
{
    (void)total_bytes;
    worker *self = context;
    self->load.done_bytes = done_bytes;
    return !self->load.cancelled && !self->link->failed;
}

static void load_model(worker *self, const order *given, message_reader *reader, stk_error *err)
{
    model_options options;
    json_t *config = orders_take_recipe(reader, &options, err);
    token_source tokens = {.folder = options.folder};
    options.base = given->subject == NO_INDEX ? NULL : self->models[given->subject].weights;
    options.share = &self->share;
    options.find_token = find_token;
    options.find_context = &tokens;
    model *made = config ? model_create(&self->target, config, &options, err) : NULL;
    tokenizer_free(tokens.read);
    if (made && model_load(made, message_take_text(reader), note_progress, self, err)) {
        self->load.loaded = (held_model){.weights = made, .block_size = options.block_size};
    } else {
        model_free(made);
    }
    json_decref(config);
}

static void load_adapter(worker *self, const order *given, const char *folder, stk_error *err)
{
    model_adapter *weights = model_adapter_load(self->models[given->model].weights, folder, err);
    if (!weights)
        return;
    self->load.adapter = malloc(sizeof *self->load.adapter);
    if (!self->load.adapter) {
        model_adapter_free(weights);
        (void)FAIL_NO_MEMORY(err);
        return;
    }
    *self->load.adapter = (held_adapter){.number = given->subject, .weights = weights};
    self->load.answer.adapter = *model_adapter_describe(weights);
}

static void *run_load(void *context)
{
    worker *self = context;
    message_reader reader = {self->load.message.data};
    order given = MESSAGE_TAKE(&reader, order);
    stk_error problem;
    if (given.kind == ORDER_LOAD)
        load_model(self, &given, &reader, &problem);
    else
        load_adapter(self, &given, message_take_text(&reader), &problem);
    if (!self->load.loaded.weights && !self->load.adapter)
        self->load.answer.problem = problem;
    self->load.ended = true;
    return NULL;
}

static void answer(worker *self)
{
    worker_load *load = &self->load;
    buffer_free(&load->message);
    load->under_way = false;
    load->done_bytes = 0;
    wire_send_bytes(self->link, 0, TAG_LOADER_ANSWER, &load->answer, sizeof load->answer);
}

void worker_start_load(worker *self, buffer *message)
{
    worker_load *load = &self->load;
    load->message = *message;
    *message = (buffer){0};
    load->loaded = (held_model){0};
    load->adapter = NULL;
    load->answer = (order_answer){0};
    load->cancelled = false;
    load->ended = false;
    load->under_way = true;
    if (!thread_start(&load->thread, "stoker-share", run_load, self, &load->answer.problem))
        answer(self);
}

bool worker_end_load(worker *self)
{
    worker_load *load = &self->load;
    if (!load->under_way || !load->ended)
        return false;
    pthread_join(load->thread, NULL);
    int index = ((const order *)load->message.data)->model;
    held_model *held = &self->models[index];
    self->model_end = MAX(self->model_end, index + 1);
    if (load->loaded.weights)
        *held = load->loaded;
    if (load->adapter) {
        load->adapter->next = held->adapters;
        held->adapters = load->adapter;
    }
    answer(self);
    return true;
}
