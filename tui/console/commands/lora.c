/* /lora: the adapters of the current model. */
#include <string.h>

#include "base/array.h"
#include "tui/console/commands/commands.h"

typedef struct {
    const char *verb;
    bool takes_argument;
    const char *help;
    command_action *run;
    completer *complete; /* or NULL */
} lora_verb;

/* NULL unless the current model is listed. */
static const stk_model_stats *listed_model(const console *self)
{
    return self->models.current ? monitor_model(&self->watch, self->models.current->name) : NULL;
}

static bool is_loaded(const console *self, const char *name)
{
    const stk_model_stats *model = listed_model(self);
    for (int i = 0; model && i < model->adapter_count; i++)
        if (strcmp(model->adapters[i], name) == 0)
            return true;
    return false;
}

static bool require_loaded(console *self, const char *name)
{
    if (is_loaded(self, name))
        return true;
    say(self, BLOCK_ERROR, "%s has no adapter named %s; /lora lists them",
        short_model_name(self->models.current->name), name);
    return false;
}

static void choose(console *self, const char *name)
{
    snprintf(self->lora.chosen, sizeof self->lora.chosen, "%s", name);
    self->chat.counted_end = 0;
}

static void list(console *self)
{
    const stk_model_stats *model = listed_model(self);
    if (!model || model->adapter_count == 0) {
        say(self, BLOCK_NOTE, "there are no adapters; /lora load NAME FOLDER loads one");
        return;
    }
    buffer table = {0};
    for (int i = 0; i < model->adapter_count; i++)
        buffer_printf(&table, "%s\t%s\n", model->adapters[i],
                      strcmp(model->adapters[i], self->lora.chosen) == 0 ? "in use" : "loaded");
    transcript_note(&self->shown, BLOCK_TABLE, buffer_text(&table));
    buffer_free(&table);
}

static void load(console *self, const char *argument)
{
    lora_state *lora = &self->lora;
    size_t length = strcspn(argument, " ");
    const char *typed = argument + length + strspn(argument + length, " ");
    char folder[PATH_MAX];
    stk_error err;
    if (!*typed || length >= sizeof lora->loading) {
        say(self, BLOCK_ERROR, "/lora load needs a short NAME, and then a FOLDER");
    } else if (lora->load) {
        say(self, BLOCK_ERROR, "%s is still loading", lora->loading);
    } else {
        snprintf(lora->loading, sizeof lora->loading, "%.*s", (int)length, argument);
        if (path_resolve(folder, typed, &err))
            lora->load = stk_adapter_load(self->engine, self->models.current->name, lora->loading, folder,
                                          self->queue, lora, &err);
        if (!lora->load)
            say(self, BLOCK_ERROR, "%s", err.message);
    }
}

static void use(console *self, const char *name)
{
    if (!require_loaded(self, name))
        return;
    choose(self, name);
    say(self, BLOCK_NOTE, "replies now come from the adapter %s", name);
}

static void off(console *self, const char *argument)
{
    (void)argument;
    choose(self, "");
    say(self, BLOCK_NOTE, "replies now come from %s alone", short_model_name(self->models.current->name));
}

static void unload(console *self, const char *name)
{
    stk_error err;
    if (!require_loaded(self, name))
        return;
    if (!stk_adapter_unload(self->engine, name, self->queue, NULL, &err)) {
        say(self, BLOCK_ERROR, "%s", err.message);
        return;
    }
    say(self, BLOCK_NOTE, "unloaded the adapter %s", name);
    if (strcmp(name, self->lora.chosen) == 0)
        off(self, "");
}

static void complete_names(console *self)
{
    const stk_model_stats *model = listed_model(self);
    for (int i = 0; model && i < model->adapter_count; i++)
        completion_offer(&self->menu, model->adapters[i], "loaded");
}

/* Moves the menu past a word that has been finished, and gives whether there was one. */
static bool skip_word(completion_menu *menu)
{
    size_t length = strcspn(menu->word, " ");
    if (!menu->word[length])
        return false;
    length += strspn(menu->word + length, " ");
    menu->start += length;
    memmove(menu->word, menu->word + length, strlen(menu->word + length) + 1);
    return true;
}

static void complete_folder(console *self)
{
    if (skip_word(&self->menu))
        complete_paths(self);
}

static const lora_verb verbs[] = {
    {"load", true, "load a PEFT folder, and use it", load, complete_folder},
    {"use", true, "reply with an adapter", use, complete_names},
    {"off", false, "reply with the model alone", off, NULL},
    {"unload", true, "free an adapter", unload, complete_names},
};

static const lora_verb *find_verb(const char *line)
{
    size_t length = strcspn(line, " ");
    for (size_t i = 0; i < COUNT_OF(verbs); i++)
        if (strlen(verbs[i].verb) == length && strncmp(verbs[i].verb, line, length) == 0)
            return &verbs[i];
    return NULL;
}

void slash_lora(console *self, const char *argument)
{
    const lora_verb *entry = find_verb(argument);
    const char *rest = argument + strcspn(argument, " ");
    rest += strspn(rest, " ");
    monitor_update(&self->watch, self->engine);
    if (!*argument)
        list(self);
    else if (!entry || (*rest != '\0') != entry->takes_argument)
        say(self, BLOCK_ERROR, "/lora takes load NAME FOLDER, use NAME, off or unload NAME");
    else
        entry->run(self, rest);
}

void complete_lora(console *self)
{
    const lora_verb *entry = find_verb(self->menu.word);
    if (!skip_word(&self->menu)) {
        for (size_t i = 0; i < COUNT_OF(verbs); i++)
            completion_offer(&self->menu, verbs[i].verb, verbs[i].help);
    } else if (entry && entry->complete) {
        entry->complete(self);
    }
}

void lora_handle(console *self, const stk_event *event)
{
    if (event->kind != STK_EVENT_END)
        return;
    self->lora.load = 0;
    monitor_update(&self->watch, self->engine);
    if (event->status != STK_OK) {
        say(self, BLOCK_ERROR, "%s", event->message);
        chat_recall_waiting(self);
    } else if (is_loaded(self, self->lora.loading)) {
        use(self, self->lora.loading);
    }
}

void lora_follow_model(console *self)
{
    if (!*self->lora.chosen || is_loaded(self, self->lora.chosen))
        return;
    say(self, BLOCK_NOTE, "the adapter %s is no longer in use", self->lora.chosen);
    choose(self, "");
}
