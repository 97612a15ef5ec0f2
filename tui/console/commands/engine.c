/* The commands for models, settings and the engine. */
#include <string.h>

#include "base/array.h"
#include "tui/console/commands/commands.h"
#include "tui/console/views/views.h"
#include "tui/model_facts.h"

enum {
    DEFAULT_PORT = 8000,
    MOST_LOAD_REQUESTS = 4096
};

void slash_model(console *self, const char *argument)
{
    if (*argument)
        models_switch(self, argument);
    else
        models_view_open(self);
}

void slash_unload(console *self, const char *argument)
{
    if (*argument)
        models_unload(self, argument);
    else if (models_require(self))
        models_unload(self, self->models.current->name);
}

void complete_loaded_models(console *self)
{
    for (int i = 0; i < self->watch.stats->model_count; i++)
        completion_offer(&self->menu, self->watch.stats->models[i]->name, "loaded");
}

void complete_models(console *self)
{
    const char *word = self->menu.word;
    if (*word && strchr("/.~", *word)) {
        complete_paths(self);
        return;
    }
    stk_local_model **listed = stk_local_list(NULL);
    for (int i = 0; listed && listed[i]; i++) {
        const stk_local_model *model = listed[i];
        char help[LABEL_BYTES];
        snprintf(help, sizeof help, "%s, %s", format_bytes(model->bytes).text,
                 model->folder ? "downloaded" : model->description);
        int count = self->menu.count;
        if (model->alias)
            completion_offer(&self->menu, model->alias, help);
        if (self->menu.count == count)
            completion_offer(&self->menu, model->name, help);
    }
    stk_free(listed);
}

/* The model's own numbers can be set too, at the price of loading it again. */
static bool reloads_model(const flag *entry)
{
    size_t start = offsetof(settings, model);
    return entry->offset >= start && entry->offset < start + sizeof(stk_model_options) &&
           (entry->kind == FLAG_INT || entry->kind == FLAG_INT64);
}

static bool is_settable(const flag *entry)
{
    return entry->group == FLAGS_SAMPLING || reloads_model(entry);
}

void complete_settings(console *self)
{
    for (const flag *entry = flag_table; entry->name; entry++)
        if (is_settable(entry))
            completion_offer(&self->menu, entry->name, entry->help);
}

static short_text setting_value(const console *self, const flag *entry)
{
    short_text value = flag_value(entry, self->chosen);
    bool is_default = !*value.text || (reloads_model(entry) && strcmp(value.text, "0") == 0);
    return is_default ? (short_text){"default"} : value;
}

static void add_table(console *self, buffer *table)
{
    transcript_note(&self->shown, BLOCK_TABLE, buffer_text(table));
    buffer_free(table);
}

static void list_settings(console *self)
{
    buffer table = {0};
    for (const flag *entry = flag_table; entry->name; entry++)
        if (is_settable(entry))
            buffer_printf(&table, "%s\t%s\n", entry->name, setting_value(self, entry).text);
    add_table(self, &table);
}

/* Loading a model again would end its requests, HTTP clients' too. */
static bool check_model_rests(console *self, const flag *entry, stk_error *err)
{
    monitor_update(&self->watch, self->engine);
    const stk_model_stats *model = monitor_model(&self->watch, self->models.current->name);
    int count = model ? model->running + model->waiting : 0;
    if (count == 0 && self->chat.request && !self->chat.is_accepted)
        count = 1;
    return count == 0 || FAIL(err, STK_INVALID,
                              "the model has %s, and setting %s loads it again; wait, or cancel with x in F2",
                              format_counted(count, "unfinished request").text, entry->name);
}

void slash_set(console *self, const char *argument)
{
    if (!*argument) {
        list_settings(self);
        return;
    }
    char name[64];
    size_t length = strcspn(argument, " =");
    snprintf(name, sizeof name, "%.*s", (int)length, argument);
    const char *value = argument + length + strspn(argument + length, " =");
    stk_error err;
    const flag *entry = flag_find(name, ~0U, &err);
    bool ok = entry && (is_settable(entry) || FAIL(&err, STK_INVALID, "%s is chosen at the start, with --%s",
                                                   entry->name, entry->name));
    bool reloads = ok && *value && reloads_model(entry) && self->models.current;
    ok = ok && (!reloads || check_model_rests(self, entry, &err));
    if (ok && strcmp(value, "default") == 0)
        flag_reset(entry, self->chosen);
    else if (ok && *value)
        ok = flag_set(entry, self->chosen, value, &err);
    if (!ok) {
        say(self, BLOCK_ERROR, "%s", err.message);
        return;
    }
    say(self, BLOCK_NOTE, "%s is %s%s", entry->name, setting_value(self, entry).text,
        reloads ? "; loading the model again" : "");
    if (reloads)
        models_switch(self, self->models.source);
}

void slash_show(console *self, const char *argument)
{
    (void)argument;
    buffer table = {0};
    describe_model(self->models.current, &table);
    for (const flag *entry = flag_table; entry->name; entry++)
        if (entry->group == FLAGS_SAMPLING && *flag_value(entry, self->chosen).text)
            buffer_printf(&table, "set\t%s %s\n", entry->name, flag_value(entry, self->chosen).text);
    add_table(self, &table);
}

static void add_latency(buffer *table, const char *name, const stk_histogram *histogram)
{
    if (histogram->count > 0)
        buffer_printf(table, "%s\tmedian %s, p99 %s\n", name,
                      format_duration(stk_histogram_quantile(histogram, 0.5)).text,
                      format_duration(stk_histogram_quantile(histogram, 0.99)).text);
}

void slash_stats(console *self, const char *argument)
{
    (void)argument;
    monitor_update(&self->watch, self->engine);
    buffer table = {0};
    for (int i = 0; i < self->watch.stats->model_count; i++) {
        const stk_model_stats *model = self->watch.stats->models[i];
        buffer_printf(&table, "%s\nrequests\t%s done, %d running, %d waiting\n", model->name,
                      format_count((int64_t)model->request_latency.count).text, model->running,
                      model->waiting);
        buffer_printf(&table, "tokens\t%s in prompts, %s of them cached; %s generated\n",
                      format_count((int64_t)model->prompt_tokens).text,
                      format_count((int64_t)model->prefix_hit_tokens).text,
                      format_count((int64_t)model->generated_tokens).text);
        buffer_printf(&table, "steps\t%s, with %s\n", format_count((int64_t)model->steps).text,
                      format_counted((int64_t)model->preemptions, "preemption").text);
        if (model->encoded_tiles > 0)
            buffer_printf(&table, "images\t%s encoded, %s reused\n",
                          format_counted((int64_t)model->encoded_tiles, "tile").text,
                          format_count((int64_t)model->reused_tiles).text);
        if (model->drafts > 0)
            buffer_printf(&table, "drafts\t%s of %s accepted; %.2f tokens for each check\n",
                          format_count((int64_t)model->accepted_tokens).text,
                          format_counted((int64_t)model->drafted_tokens, "token").text,
                          1 + (double)model->accepted_tokens / (double)model->drafts);
        add_latency(&table, "first token", &model->first_token_latency);
        add_latency(&table, "next token", &model->inter_token_latency);
        buffer_printf(&table, "memory\t%s of weights, %s of cache, %s of workspace\n",
                      format_bytes(model->weight_bytes).text, format_bytes(model->cache_bytes).text,
                      format_bytes(model->workspace_bytes).text);
    }
    add_table(self, &table);
}

void slash_load_test(console *self, const char *argument)
{
    int count = DEFAULT_LOAD_REQUESTS;
    if (strcmp(argument, "stop") == 0 && self->load_test.unfinished == 0)
        say(self, BLOCK_NOTE, "no load test is running");
    else if (strcmp(argument, "stop") == 0)
        load_test_stop(self);
    else if (!*argument || command_number(self, argument, 1, MOST_LOAD_REQUESTS, &count))
        load_test_start(self, count);
}

void slash_http(console *self, const char *argument)
{
    if (strcmp(argument, "off") == 0 || (!*argument && self->server)) {
        http_server_stop(self->server, 0);
        self->server = NULL;
        say(self, BLOCK_NOTE, "the HTTP port is closed");
        return;
    }
    int port = self->chosen->http.port == NOT_GIVEN ? DEFAULT_PORT : self->chosen->http.port;
    if (*argument && strcmp(argument, "on") != 0 && !command_number(self, argument, 0, UINT16_MAX, &port))
        return;
    stk_error err;
    if (self->server && port == http_server_port(self->server))
        say(self, BLOCK_NOTE, "already listening on %s/v1", http_server_url(self->server));
    else if (!open_port(self, port, &err))
        say(self, BLOCK_ERROR, "%s", err.message);
}
