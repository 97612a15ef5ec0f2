/* Everything that a flag, config.json or the console's /set can choose. One table describes it all. */
#ifndef STOKER_TUI_SETTINGS_H
#define STOKER_TUI_SETTINGS_H

#include "base/json.h"
#include "engine/http/server.h"
#include "engine/stoker.h"
#include "tui/format.h"

enum {
    NOT_GIVEN = -1
};

/* NAN and NOT_GIVEN leave the choice to the model. */
typedef struct {
    double temperature;
    double top_p;
    int top_k;
    double min_p;
    double repetition_penalty;
    double frequency_penalty;
    double presence_penalty;
    int max_tokens;
    int64_t seed;
} sampling_settings;

/* For `bench serve`. Zero is no limit. */
typedef struct {
    const char *workload;
    const char *endpoint;
    const char *api_key; /* never the one that this machine's own server asks for */
    int prefix_length;
    int max_concurrency;
    double request_rate;
} traffic_settings;

typedef struct {
    const char *labels;
    const char *labels_file;
    const char *prompt;
    const char *text;
    bool by_lines;
    bool csv;
    int truncate_prompt_tokens;
} classify_settings;

typedef struct {
    const char *items[STK_MAX_IMAGES];
    int count;
} text_list;

/* Texts are borrowed from the command line or from `config`. */
typedef struct {
    stk_engine_options engine;
    stk_model_options model;
    http_options http; /* the port may be NOT_GIVEN */
    sampling_settings sampling;
    const char *mm_processor_kwargs;
    const char *system;
    text_list images;
    bool json;
    classify_settings classify;

    bool resume;
    bool ascii;
    bool no_mouse;
    const char *theme;

    int window_length; /* 0 leaves it to the command */
    int input_length;
    int output_length;
    int batch_size;
    int prompt_count;
    int iteration_count;
    int warmup_count;
    traffic_settings traffic;
    const char *input_file;
    const char *output_file;

    const char *default_model; /* or NULL */
    json_t *config;
    char *merged_overrides;
} settings;

typedef enum {
    FLAGS_CHAT = 1 << 0,
    FLAGS_SAMPLING = 1 << 1,
    FLAGS_CONSOLE = 1 << 2,
    FLAGS_BENCH = 1 << 3,
    FLAGS_LATENCY = 1 << 4,
    FLAGS_THROUGHPUT = 1 << 5,
    FLAGS_JSON = 1 << 6,
    FLAGS_HTTP = 1 << 7,
    FLAGS_ENGINE = 1 << 8,
    FLAGS_BATCH = 1 << 9,
    FLAGS_TRAFFIC = 1 << 10,
    FLAGS_PERPLEXITY = 1 << 11,
    FLAGS_CLASSIFY = 1 << 12,
} flag_group;

typedef enum {
    FLAG_ON,  /* a bool that the flag sets, and --no-NAME clears */
    FLAG_OFF, /* the reverse */
    FLAG_TEXT,
    FLAG_LIST,   /* a text_list, which each use of the flag adds to */
    FLAG_CHOICE, /* a text, one of those in the value's name */
    FLAG_INT,
    FLAG_INT64,
    FLAG_REAL,
} flag_kind;

typedef struct {
    const char *name;
    const char *value_name;
    const char *help;
    flag_group group;
    flag_kind kind;
    size_t offset;
    double lowest;
    double highest;
    char letter; /* of a short form, or 0 */
} flag;

/* Ended by a NULL name. */
extern const flag flag_table[];

settings settings_defaults(void);
/* Applies $XDG_CONFIG_HOME/stoker/config.json, if there is one. */
bool settings_read_config(settings *self, stk_error *err);
/* Once all is read: puts mm_processor_kwargs among the overrides of config.json, where the engine looks. */
bool settings_finish(settings *self, stk_error *err);
void settings_free(settings *self);

/* Finds a flag among `groups`. An underscore stands for a dash. A failure suggests the nearest name. */
const flag *flag_find(const char *name, unsigned groups, stk_error *err);
bool flag_is_switch(const flag *self);
/* A switch's value is "true" or "false". A text value must outlive the settings. */
bool flag_set(const flag *self, settings *target, const char *value, stk_error *err);
/* These two are for numbers. The value is empty where the choice is left to the model. */
void flag_reset(const flag *self, settings *target);
short_text flag_value(const flag *self, const settings *source);

void sampling_apply(const sampling_settings *sampling, stk_request *request);

#endif
