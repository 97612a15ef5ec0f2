/* All that a running console knows, and what its parts do for one another. */
#ifndef STOKER_TUI_CONSOLE_STATE_H
#define STOKER_TUI_CONSOLE_STATE_H

#include <limits.h>
#include <stdatomic.h>

#include "tui/console/monitor.h"
#include "tui/console/screen/keys.h"
#include "tui/console/transcript.h"
#include "tui/settings.h"

enum {
    ALTERNATIVES = 5,
    DEFAULT_LOAD_REQUESTS = 16,
    TOKEN_TEXT_BYTES = 32
};

typedef struct console console;

/* What fills the screen between the header and the hints. */
typedef struct {
    const char *hints; /* "KEY what" items with a tab between, the most needed first */
    void (*draw)(console *self, rect area);
    void (*press)(console *self, const key_press *key);
    void (*close)(console *self); /* or NULL */
} view;

typedef struct {
    size_t end; /* of its bytes in the reply's token_text */
    float logprob;
    int rank;
    int alternative_count;
    struct {
        char text[TOKEN_TEXT_BYTES];
        float logprob;
        bool is_chosen;
    } alternatives[ALTERNATIVES];
} scored_token;

/* A message that has been entered, or is being put together. */
typedef struct {
    buffer content;
    size_t typed_start;
    char files[LABEL_BYTES];
    picture_list pictures;
    bool is_classified; /* so the next attachment takes the place of these */
} message;

typedef enum {
    THINK_DEFAULT,
    THINK_ON,
    THINK_OFF,
} think_mode;

typedef struct {
    stk_id request; /* 0 between replies */
    int reply_index;
    bool is_continuation;
    bool is_new_message; /* which goes back to the draft if the engine refuses it */
    bool is_accepted;
    size_t stored_content;
    size_t stored_reasoning;
    double stored_time;
    double ended_time;

    message attached; /* files for the next message */
    message *waiting; /* entered during a reply or a load */
    size_t waiting_capacity;
    int waiting_count;
    bool is_editing; /* the next message takes the place of the last */

    think_mode think;
    int think_budget;   /* -1 is no limit */
    int first_sent;     /* the turns before it no longer fit in the context */
    int context_tokens; /* in the last request and its reply */
    int counted_end;    /* that is the count of the turns from first_sent up to this one; or 0 */

    scored_token *tokens; /* of the last reply */
    size_t token_capacity;
    int token_count;
    buffer token_text;
} chat_state;

typedef struct {
    stk_model_info *current;     /* or NULL */
    char source[PATH_MAX];       /* of the current one */
    char first_source[PATH_MAX]; /* which alone has --served-model-name */
    bool keeps_own_drafts;       /* its draft model or its head, which would not suit another */
    stk_id load;                 /* or 0 */
    char load_source[PATH_MAX];
    stk_model_options load_options;
    stk_model_options good_options; /* to go back to if a reload fails */
    double load_start_time;
    bool is_downloading;
    uint64_t done_bytes;
    uint64_t total_bytes;
} model_state;

typedef struct {
    char chosen[PATH_MAX]; /* the adapter that replies, or empty */
    stk_id load;           /* or 0 */
    char loading[LABEL_BYTES];
} lora_state;

typedef struct {
    stk_id *requests;
    int count;
    int unfinished;
    int completed;
    int64_t output_tokens;
    uint64_t preemptions_before;
    double start_time;
    char failure[STK_ERROR_BYTES];
} load_test_state;

typedef struct {
    stk_id request; /* or 0 */
    char title[LABEL_BYTES];
} classify_state;

/* The downloading thread writes the atomic fields, and the outcome before it ends. */
typedef struct {
    bool is_running;
    pthread_t thread;
    char name[PATH_MAX];
    atomic_bool is_cancelled;
    atomic_bool has_ended;
    _Atomic uint64_t done_bytes;
    _Atomic uint64_t total_bytes;
    stk_error outcome;
} pull_state;

typedef struct {
    char *text;
    char *help;
} candidate;

typedef struct {
    candidate *candidates;
    size_t capacity;
    int count;
    int selected; /* -1 until Tab cycles */
    size_t start; /* of the word in the draft */
    char word[PATH_MAX];
} completion_menu;

struct console {
    settings *chosen;
    stk_engine *engine;
    stk_queue *queue;
    http_server *server; /* or NULL */
    conversation talk;
    transcript shown;
    monitor watch;
    chat_state chat;
    model_state models;
    lora_state lora;
    pull_state pull;
    load_test_state load_test;
    classify_state classify;
    completion_menu menu;

    const view *view;
    void *view_state; /* the view's own */
    bool flips_pane;  /* from what the width would choose */
    bool is_animated; /* the last frame showed something that moves by itself */
    bool is_quitting;
    char flash[128];
    double flash_end_time;
};

/* ---- console.c ---- */

/* Adds a note to the transcript, and flashes it if that is out of sight. */
void say(console *self, block_kind kind, const char *format, ...) __attribute__((format(printf, 3, 4)));
/* Shows a line in place of the hints, for a moment. */
void flash(console *self, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Handles what the engine has sent, and gives whether there was any. */
bool take_events(console *self);
/* Closes the view that is open. Gives `state_bytes` of zeroed state, or NULL and the chat if memory ran out.
 */
void *open_view(console *self, const view *next, size_t state_bytes);
void close_view(console *self);
/* Closes the view, and types the key into the draft. */
void return_to_chat(console *self, const key_press *key);
bool open_port(console *self, int port, stk_error *err);

/* ---- chat.c ---- */

/* Sends the text with the attached files, at once or when the engine is ready for it. */
void chat_send(console *self, const char *text);
/* Sends a message that has been waiting, if it now can go. */
void chat_send_waiting(console *self);
/* Gives the messages that wait back to the draft. */
void chat_recall_waiting(console *self);
/* Asks for the reply that will be turn `index`, or for more of it. */
void chat_ask(console *self, int index, bool is_continuation);
void chat_handle(console *self, const stk_event *event);
/* Shows a conversation that has changed from the turn `first` on. */
void chat_changed(console *self, int first);
/* The index of the user's last message, or -1. */
int chat_last_message(const console *self);
/* Adds text that stands for files, and their names. */
void message_add_files(message *target, const char *content, size_t length, const char *names);
void message_clear(message *target);
/* Clears it if it has been classified. */
void message_renew(message *target);
/* Puts a message's text in the draft, and attaches its files again. */
void chat_recall_turn(console *self, int index);
void chat_free(console *self);

/* ---- chat_keys.c ---- */

extern const view chat_view;

/* ---- conversations.c ---- */

/* Closes the conversation, and takes `next` in its place. */
void conversations_replace(console *self, const conversation *next);
/* Says what the one that has just been opened holds. */
void conversations_report(console *self, const char *how, int damaged_count);
/* Goes on with a saved conversation, by its file's name. */
void conversations_resume(console *self, const char *name);

/* ---- prompt.c ---- */

/* Sets the request's model and prompt, from the system prompt and the turns from `first` up to `end`. Gives
 * the text that the request borrows, for the caller to free; NULL for want of memory. */
char *prompt_fill(const console *self, int first, int end, bool is_continuation, stk_request *request);
int prompt_count_images(const console *self, int first, int end);
/* Leaves out old turns, and says so, if those up to `end` leave no room for a reply. */
void prompt_make_room(console *self, int end, bool is_continuation);
/* These two need a current model, and say why not. The first is about the last reply. The second goes by size
 * alone, to spare storing and tokenizing a text that is far too long. */
bool prompt_can_continue(console *self);
bool prompt_may_fit(console *self, const char *what, size_t bytes);

/* ---- models.c ---- */

/* Loads in the background. The current model stays in use unless that succeeds. */
void models_switch(console *self, const char *source);
void models_unload(console *self, const char *asked);
void models_handle(console *self, const stk_event *event);
/* The engine's name for a listed model, if it has loaded it; otherwise the name to load it by. */
const char *models_name_for(const console *self, const stk_local_model *model);
/* The name that requests give: the adapter's in use, or else the current model's. */
const char *models_speaker(const console *self);
/* Says what is wrong if there is no current model. */
bool models_require(console *self);
/* Says what is wrong unless the model takes images, or one is loading that may. */
bool models_require_images(console *self);
bool models_may_take_images(const console *self);

/* ---- pull.c ---- */

void pull_start(console *self, const char *name);
/* Reports a download that has ended. */
void pull_check(console *self);
void pull_stop(console *self);

/* ---- load_test.c ---- */

void load_test_start(console *self, int count);
void load_test_stop(console *self);
void load_test_handle(console *self, const stk_event *event);

#endif
