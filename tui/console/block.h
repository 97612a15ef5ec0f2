/* One entry of the transcript, and its lines. */
#ifndef STOKER_TUI_CONSOLE_BLOCK_H
#define STOKER_TUI_CONSOLE_BLOCK_H

#include "tui/console/store/conversation.h"
#include "tui/console/text/cells.h"

typedef enum {
    BLOCK_TURN,
    BLOCK_WELCOME,
    BLOCK_NOTE,
    BLOCK_WARNING,
    BLOCK_ERROR,
    BLOCK_TABLE, /* see lines_add_table */
    BLOCK_BARS,  /* see bars_lay_out */
} block_kind;

typedef struct {
    block_kind kind;
    int turn;
    char *text; /* of any other kind */

    int width; /* of the lines; 0 has them made again */
    text_lines head;
    text_lines body;
    text_lines foot;
    size_t shown_bytes;   /* of a reply, in the body */
    size_t settled_bytes; /* the part of those whose lines stay as the reply grows */
    int settled_lines;
} block;

typedef struct {
    int width;
    const turn *source;
    bool is_streaming;
    bool shows_reasoning;
    bool follows_note; /* and is one too, so no gap is left */
} block_context;

/* Brings the lines up to date, and gives their number. */
int block_lay_out(block *self, const block_context *context);
/* Empty past the last. */
cell_span block_line(const block *self, int index);
void block_free(block *self);

/* A model's name without its owner or folder. */
const char *short_model_name(const char *name);

#endif
