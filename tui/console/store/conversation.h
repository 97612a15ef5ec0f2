/* A conversation, and the file that follows each change to it. Start from {0}. docs/console.md has the
 * format.
 *
 * A change always takes effect in memory. If it cannot be stored, that is logged, and the next change tries
 * to write the whole conversation to a new file. */
#ifndef STOKER_TUI_CONSOLE_STORE_CONVERSATION_H
#define STOKER_TUI_CONSOLE_STORE_CONVERSATION_H

#include "base/buffer.h"
#include "tui/console/store/picture.h"

#define CONVERSATION_FOLDER "stoker/conversations"
#define CONVERSATION_SUFFIX ".jsonl"

enum {
    LABEL_BYTES = 256
};

typedef enum {
    ENDING_COMPLETE,
    ENDING_UNFINISHED, /* still streaming, or the console died */
    ENDING_LENGTH,
    ENDING_STOPPED,
    ENDING_FAILED,
} reply_ending;

/* Doubles all, so that one table stores them. */
typedef struct {
    double prompt_tokens;
    double cached_tokens;
    double output_tokens;
    double queue_seconds;
    double prefill_seconds;
    double decode_seconds;
    double thinking_seconds;
    double drafted_tokens;
    double accepted_tokens;
} reply_figures;

typedef struct {
    bool from_user;
    buffer content;
    buffer reasoning;
    picture_list pictures;   /* a user's; they come before the content */
    size_t typed_start;      /* what comes before it in the content is attached files */
    char label[LABEL_BYTES]; /* the files' names, or the model's */
    reply_figures figures;
    reply_ending ending;
    bool fills_context; /* so it cannot go on; not stored, since the next model may have more room */
} turn;

typedef struct {
    turn *turns;
    size_t capacity;
    int count;
    buffer system;
    char title[LABEL_BYTES]; /* or empty */
    bool has_file;
    int descriptor;         /* holds a lock, so no other console writes here */
    char name[LABEL_BYTES]; /* of the file, in CONVERSATION_FOLDER */
    bool has_failed;        /* to store the latest change */
} conversation;

/* Drops the turns from `index` on, and adds an empty one there, which is not stored yet. NULL for want of
 * memory. */
turn *conversation_put(conversation *self, int index, bool from_user);
/* Stores the last turn as it now is. */
void conversation_store_turn(conversation *self);
/* Stores what the last turn has gained past these lengths. */
void conversation_store_growth(conversation *self, size_t content_length, size_t reasoning_length);
void conversation_truncate(conversation *self, int count);
void conversation_set_system(conversation *self, const char *text);
void conversation_set_title(conversation *self, const char *title);
/* Leaves the file as it is, and goes on in a new one with the first `count` turns. */
void conversation_branch(conversation *self, int count);
void conversation_free(conversation *self);

/* Reads our format, or OpenAI messages as an array or under "messages", into an empty conversation that has
 * no file. Lines that are damaged are passed over and counted. */
bool conversation_read(conversation *self, const char *path, int *damaged_count, stk_error *err);
/* The same for a file of CONVERSATION_FOLDER, which goes on there unless another console has it. */
bool conversation_resume(conversation *self, const char *name, int *damaged_count, stk_error *err);
/* Appends the whole conversation in our format. */
void conversation_serialize(const conversation *self, buffer *out);
/* The turn as an OpenAI message. */
json_t *turn_message(const turn *self);
/* Copies as much as fits, in whole characters. */
void label_set(char label[LABEL_BYTES], const char *text);

#endif
