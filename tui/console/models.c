/* Loading, switching and unloading models, in the background. */
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "tui/console/commands/commands.h"

const char *models_name_for(const console *self, const stk_local_model *model)
{
    return model->alias && monitor_model(&self->watch, model->alias) ? model->alias : model->name;
}

/* An alias and its id are one model, which must not be loaded twice. */
static void use_loaded_name(const console *self, const char *asked, char name[PATH_MAX])
{
    stk_local_model **listed = self->watch.stats->model_count > 0 ? stk_local_list(NULL) : NULL;
    for (int i = 0; listed && listed[i]; i++) {
        const char *loaded = models_name_for(self, listed[i]);
        bool is_asked = strcmp(listed[i]->name, asked) == 0 ||
                        (listed[i]->alias && strcasecmp(listed[i]->alias, asked) == 0);
        if (is_asked && monitor_model(&self->watch, loaded))
            snprintf(name, PATH_MAX, "%s", loaded);
    }
    stk_free(listed);
}

static void choose_source(console *self, const char *asked)
{
    model_state *models = &self->models;
    const char *served_name = self->chosen->model.served_name;
    bool is_first = served_name && *models->first_source && strcmp(asked, served_name) == 0;
    snprintf(models->load_source, PATH_MAX, "%s", is_first ? models->first_source : asked);
    use_loaded_name(self, asked, models->load_source);
}

static void fail_load(console *self, stk_status status, const char *reason)
{
    model_state *models = &self->models;
    if (models->current) /* in case /set asked for what cannot be */
        self->chosen->model = models->good_options;
    if (status == STK_CANCELLED)
        say(self, BLOCK_NOTE, "stopped loading %s", models->load_source);
    else if (models->current)
        say(self, BLOCK_ERROR, "%s\nstill using %s", reason, models->current->name);
    else
        say(self, BLOCK_ERROR, "%s\nF3 lists other models", reason);
    chat_recall_waiting(self);
}

void models_switch(console *self, const char *source)
{
    model_state *models = &self->models;
    if (models->load)
        stk_cancel(self->engine, models->load);
    monitor_update(&self->watch, self->engine);
    choose_source(self, source);
    stk_model_options *options = &models->load_options;
    *options = self->chosen->model;
    options->source = models->load_source;
    if (*models->first_source && strcmp(models->first_source, options->source) != 0) {
        options->served_name = NULL;
        options->lora_modules = NULL;
        if (models->keeps_own_drafts)
            options->speculative_config = NULL;
    }
    const stk_engine_options *engine = &self->chosen->engine;
    if (!options->speculative_config && engine->pipeline_parallel_size <= 1 &&
        engine->data_parallel_size <= 1)
        options->speculative_config = "{\"method\": \"ngram\"}";
    stk_error err;
    models->load = stk_model_load(self->engine, options, self->queue, models, &err);
    models->load_start_time = clock_seconds();
    models->is_downloading = false;
    models->done_bytes = models->total_bytes = 0;
    if (!models->load)
        fail_load(self, err.status, err.message);
}

static void finish_load(console *self)
{
    model_state *models = &self->models;
    const char *served_name = models->load_options.served_name;
    stk_error err;
    stk_model_info *loaded =
        stk_model_describe(self->engine, served_name ? served_name : models->load_source, &err);
    if (!loaded) {
        say(self, BLOCK_ERROR, "%s", err.message);
        return;
    }
    stk_free(models->current);
    models->current = loaded;
    models->good_options = self->chosen->model;
    memcpy(models->source, models->load_source, PATH_MAX);
    if (!*models->first_source) {
        memcpy(models->first_source, models->source, PATH_MAX);
        models->keeps_own_drafts =
            strcmp(loaded->speculation, "ngram") != 0 && strcmp(loaded->speculation, "none") != 0;
    }
    self->chat.first_sent = self->chat.counted_end = 0;
    say(self, BLOCK_NOTE, "%s is ready after %s: %s parameters, %s, a context of %s",
        short_model_name(loaded->name), format_duration(clock_seconds() - models->load_start_time).text,
        format_amount((double)loaded->parameter_count).text, format_bytes(loaded->weight_bytes).text,
        format_count(loaded->max_request_tokens).text);
    lora_follow_model(self);
}

void models_handle(console *self, const stk_event *event)
{
    model_state *models = &self->models;
    if (!event->tag && event->kind == STK_EVENT_END && event->status != STK_OK) /* of an unload */
        say(self, BLOCK_ERROR, "%s", event->message);
    if (event->id != models->load)
        return;
    if (event->kind == STK_EVENT_PROGRESS) {
        models->is_downloading = strcmp(event->activity, "downloading") == 0;
        models->done_bytes = event->done_bytes;
        models->total_bytes = event->total_bytes;
        return;
    }
    models->load = 0;
    monitor_update(&self->watch, self->engine);
    if (event->status == STK_OK)
        finish_load(self);
    else
        fail_load(self, event->status, event->message);
}

void models_unload(console *self, const char *asked)
{
    model_state *models = &self->models;
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s", asked);
    if (!monitor_model(&self->watch, name))
        use_loaded_name(self, asked, name);
    stk_error err;
    if (!monitor_model(&self->watch, name)) {
        say(self, BLOCK_ERROR, "%s is not loaded", name);
        return;
    }
    if (!stk_model_unload(self->engine, name, self->queue, NULL, &err)) {
        say(self, BLOCK_ERROR, "%s", err.message);
        return;
    }
    say(self, BLOCK_NOTE, "unloaded %s", short_model_name(name));
    if (models->current && strcmp(models->current->name, name) == 0) {
        stk_free(models->current);
        models->current = NULL;
        lora_follow_model(self);
    }
}

const char *models_speaker(const console *self)
{
    return *self->lora.chosen ? self->lora.chosen : self->models.current->name;
}

bool models_require(console *self)
{
    if (self->models.current)
        return true;
    monitor_update(&self->watch, self->engine);
    const stk_stats *stats = self->watch.stats;
    const char *resident = NULL;
    for (int i = 0; i < stats->model_count; i++)
        if (stats->models[i]->state == STK_MODEL_READY)
            resident = stats->models[i]->name;
    if (self->models.load)
        say(self, BLOCK_ERROR, "the model is still loading");
    else if (resident)
        say(self, BLOCK_ERROR, "no model is chosen; /model %s uses one that is loaded", resident);
    else
        say(self, BLOCK_ERROR, "no model is loaded; F3 lists them");
    return false;
}

bool models_may_take_images(const console *self)
{
    return !self->models.current || self->models.load || self->models.current->takes_images;
}

bool models_require_images(console *self)
{
    if (models_may_take_images(self))
        return true;
    say(self, BLOCK_ERROR, "%s takes no images; /model smolvlm-256m is a small one that does",
        short_model_name(self->models.current->name));
    return false;
}
