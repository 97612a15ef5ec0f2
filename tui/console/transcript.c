/* The list of blocks, scrolling and searching. */
#include "tui/console/transcript.h"

#include <stdlib.h>
#include <string.h>
#include <wctype.h>

#include "base/array.h"

static void add_block(transcript *self, block added)
{
    if (ARRAY_RESERVE(self->blocks, self->capacity, (size_t)self->count + 1))
        self->blocks[self->count++] = added;
    else
        block_free(&added);
}

static void drop_blocks(transcript *self, int count)
{
    while (self->count > count)
        block_free(&self->blocks[--self->count]);
    self->is_scrolled &= self->anchor.block < count;
    self->needle.count = 0;
}

void transcript_note(transcript *self, block_kind kind, const char *text)
{
    add_block(self, (block){.kind = kind, .text = strdup(text)});
}

void transcript_show_turns(transcript *self, int first)
{
    int kept = self->count;
    for (int i = self->count - 1; i >= 0; i--) {
        if (self->blocks[i].kind == BLOCK_TURN && self->blocks[i].turn < first)
            break;
        if (self->blocks[i].kind == BLOCK_TURN)
            kept = i;
    }
    drop_blocks(self, kept);
    for (int index = first; index < self->source->count; index++)
        add_block(self, (block){.kind = BLOCK_TURN, .turn = index});
}

bool transcript_has_turn(const transcript *self, int index)
{
    for (int i = self->count - 1; i >= 0; i--)
        if (self->blocks[i].kind == BLOCK_TURN && self->blocks[i].turn == index)
            return true;
    return false;
}

void transcript_set_streaming(transcript *self, bool is_streaming)
{
    self->is_streaming = is_streaming;
    for (int i = self->count - 1; i >= 0; i--) {
        if (self->blocks[i].kind == BLOCK_TURN) {
            self->blocks[i].width = 0;
            return;
        }
    }
}

void transcript_show_reasoning(transcript *self, bool shows)
{
    self->shows_reasoning = shows;
    for (int i = 0; i < self->count; i++)
        if (self->blocks[i].kind == BLOCK_TURN &&
            self->source->turns[self->blocks[i].turn].reasoning.length > 0)
            self->blocks[i].width = 0;
}

void transcript_clear(transcript *self)
{
    drop_blocks(self, 0);
}

void transcript_free(transcript *self)
{
    transcript_clear(self);
    free(self->blocks);
    run_free(&self->needle);
}

/* ---- Places ---- */

static bool is_note(const block *entry)
{
    return entry->kind == BLOCK_NOTE || entry->kind == BLOCK_WARNING || entry->kind == BLOCK_ERROR;
}

/* Lays the block out if it needs it. Every block has at least one line. */
static int line_count(transcript *self, int index)
{
    block *target = &self->blocks[index];
    block_context context = {.width = MAX(self->area.width, 1), .shows_reasoning = self->shows_reasoning};
    context.follows_note = index > 0 && is_note(target) && is_note(target - 1);
    if (target->kind == BLOCK_TURN) {
        context.source = &self->source->turns[target->turn];
        context.is_streaming = self->is_streaming && target->turn == self->source->count - 1;
    }
    return MAX(block_lay_out(target, &context), 1);
}

/* Stops at the first and the last line. */
static place move_place(transcript *self, place at, int lines)
{
    at.line += lines;
    while (at.line < 0 && at.block > 0)
        at.line += line_count(self, --at.block);
    for (int count; at.line >= (count = line_count(self, at.block));) {
        if (at.block == self->count - 1)
            return (place){at.block, count - 1};
        at = (place){at.block + 1, at.line - count};
    }
    return (place){at.block, MAX(at.line, 0)};
}

static place last_place(transcript *self)
{
    return (place){self->count - 1, line_count(self, self->count - 1) - 1};
}

static bool is_before(place a, place b)
{
    return a.block < b.block || (a.block == b.block && a.line < b.line);
}

static place top_at_end(transcript *self)
{
    return move_place(self, last_place(self), 1 - MAX(self->area.height, 1));
}

/* The anchor itself is never changed by a resize, so going back to a size restores the view exactly. */
static place top_place(transcript *self)
{
    place end = top_at_end(self);
    if (!self->is_scrolled)
        return end;
    place top = self->anchor;
    int count = line_count(self, top.block);
    if (self->anchor_width != self->area.width)
        top.line = (int)((int64_t)top.line * count / self->anchor_block_lines);
    top.line = MIN(top.line, count - 1);
    return is_before(top, end) ? top : end;
}

static void scroll_to(transcript *self, place top)
{
    self->is_scrolled = is_before(top, top_at_end(self));
    self->anchor = top;
    self->anchor_width = self->area.width;
    self->anchor_block_lines = line_count(self, top.block);
}

void transcript_scroll(transcript *self, int lines)
{
    if (self->count > 0)
        scroll_to(self, move_place(self, top_place(self), lines));
}

/* ---- Searching ---- */

static bool is_gap(cell one)
{
    return one.character == ' ' || one.character == L'▌' || one.character == L'▎';
}

/* Gives how many of the line's cells match from `start` on, or 0. A match may go on in the next line. */
static size_t match_length(const transcript *self, place at, size_t start)
{
    cell_span line = block_line(&self->blocks[at.block], at.line);
    size_t first_count = line.count;
    size_t position = start;
    bool has_wrapped = false;
    for (size_t i = 0; i < self->needle.count; i++) {
        uint32_t wanted = self->needle.cells[i].character;
        if (position == line.count && !has_wrapped) {
            line = block_line(&self->blocks[at.block], at.line + 1);
            has_wrapped = true;
            for (position = 0; position < line.count && is_gap(line.cells[position]);)
                position++;
            if (wanted == ' ')
                continue;
        }
        if (position >= line.count || towlower(line.cells[position++].character) != towlower(wanted))
            return 0;
    }
    return (has_wrapped ? first_count : position) - start;
}

static bool has_match(const transcript *self, place at)
{
    size_t count = block_line(&self->blocks[at.block], at.line).count;
    for (size_t start = 0; self->blocks[at.block].kind == BLOCK_TURN && start < count; start++)
        if (match_length(self, at, start) > 0)
            return true;
    return false;
}

static bool find_up_from(transcript *self, place at)
{
    for (at = move_place(self, at, 0); !has_match(self, at); at = move_place(self, at, -1))
        if (at.block == 0 && at.line == 0)
            return false;
    self->found = at;
    scroll_to(self, move_place(self, at, -self->area.height / 3));
    return true;
}

bool transcript_find(transcript *self, const char *text)
{
    self->needle.count = 0;
    run_append_text(&self->needle, INK_PLAIN, text);
    if (self->needle.count > 0 && self->count > 0 && find_up_from(self, last_place(self)))
        return true;
    self->needle.count = 0;
    return false;
}

bool transcript_find_earlier(transcript *self)
{
    return find_up_from(self, (place){self->found.block, self->found.line - 1}) ||
           find_up_from(self, last_place(self));
}

/* ---- Drawing ---- */

static void draw_line(const transcript *self, place at, pen *line_pen)
{
    cell_span line = block_line(&self->blocks[at.block], at.line);
    if (self->needle.count == 0 || !has_match(self, at)) {
        pen_span(line_pen, line);
        return;
    }
    bool is_found = at.block == self->found.block && at.line == self->found.line;
    cell_run marked = {0};
    run_append_span(&marked, line);
    for (size_t start = 0; start < marked.count; start++)
        for (size_t i = match_length(self, at, start); i > 0; i--)
            marked.cells[start + i - 1].look = MARK_REVERSE | (is_found ? INK_ACCENT | MARK_BOLD : INK_SOFT);
    pen_span(line_pen, run_span(&marked));
    run_free(&marked);
}

void transcript_draw(transcript *self, rect area)
{
    self->area = area;
    if (self->count == 0)
        return;
    place at = top_place(self);
    for (int row = 0; row < area.height && at.block < self->count; at = (place){at.block + 1, 0}) {
        for (int count = line_count(self, at.block); row < area.height && at.line < count; at.line++) {
            pen line_pen = pen_at(area, row++);
            draw_line(self, at, &line_pen);
        }
    }
}
