/* What scrolls in the chat: the conversation's turns, with the console's notes between them. Only what is on
 * the screen is laid out, so a frame costs the same however long the history is. */
#ifndef STOKER_TUI_CONSOLE_TRANSCRIPT_H
#define STOKER_TUI_CONSOLE_TRANSCRIPT_H

#include "tui/console/block.h"
#include "tui/console/screen/canvas.h"

typedef struct {
    int block;
    int line;
} place;

/* Start from {.source = ...}. */
typedef struct {
    const conversation *source;
    block *blocks;
    size_t capacity;
    int count;
    bool shows_reasoning;
    bool is_streaming; /* into the last turn */
    rect area;         /* of the last frame */

    bool is_scrolled; /* otherwise the view follows the end */
    place anchor;     /* the top line, as it was laid out when the user scrolled */
    int anchor_width;
    int anchor_block_lines;

    cell_run needle; /* empty unless a search is on */
    place found;
} transcript;

void transcript_note(transcript *self, block_kind kind, const char *text);
/* Catches up with a conversation that has changed from the turn `first` on. */
void transcript_show_turns(transcript *self, int first);
bool transcript_has_turn(const transcript *self, int index);
void transcript_set_streaming(transcript *self, bool is_streaming);
void transcript_show_reasoning(transcript *self, bool shows);
void transcript_clear(transcript *self);
void transcript_free(transcript *self);

void transcript_draw(transcript *self, rect area);
/* Negative is up. */
void transcript_scroll(transcript *self, int lines);
/* Goes to the latest line that has `text`, ignoring case. An empty text ends the search. */
bool transcript_find(transcript *self, const char *text);
/* Goes to the match before, and from the first round to the last. */
bool transcript_find_earlier(transcript *self);

#endif
