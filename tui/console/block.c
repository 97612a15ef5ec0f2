/* How messages, replies and notes look. */
#include "tui/console/block.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "engine/stoker.h"
#include "tui/console/bars.h"
#include "tui/console/preview.h"
#include "tui/console/screen/canvas.h"
#include "tui/console/text/markdown.h"
#include "tui/format.h"

enum {
    INDENT = 2,
    GLIMPSE_LINES = 3, /* of folded reasoning, while it streams */
    GLIMPSE_BYTES = 4096,
    LOGO_WIDTH = 27
};

const char *short_model_name(const char *name)
{
    const char *start = name;
    for (const char *at = name; *at; at++)
        if (at[0] == '/' && at[1] && at[1] != '/')
            start = at + 1;
    return start;
}

/* Wraps `text` after a marker, and empties it. Later lines get `margin`, which is as wide. */
static void add_marked(text_lines *lines, cell_run *text, style look, const char *marker, const char *margin,
                       int width)
{
    cell_run first = {0};
    cell_run rest = {0};
    run_append_text(&first, look, marker);
    run_append_text(&rest, look, margin);
    lines_wrap(lines, run_span(text),
               &(wrapping){.width = width, .first_prefix = run_span(&first), .prefix = run_span(&rest)});
    run_free(&first);
    run_free(&rest);
    run_free(text);
}

static void lay_out_welcome(text_lines *lines, int width)
{
    static const char *const logo[] = {"▄▄▄ ▄▄▄ ▄▄▄ ▄ ▄ ▄▄▄ ▄▄▄", "█▄▄  █  █ █ █▄▀ █▄  █▄▀",
                                       "▄▄█  █  █▄█ █ █ █▄▄ █ █"};
    static const style flames[] = {INK_YELLOW, INK_ACCENT, INK_RED};
    for (size_t i = 0; width >= LOGO_WIDTH && i < COUNT_OF(logo); i++)
        lines_add(lines, flames[i], logo[i], INDENT, width);
    lines_end(lines);
    lines_add(lines, INK_SOFT, "stoker " STK_VERSION ". Type a message, or try:", INDENT, width);
    lines_add_table(lines,
                    "/\tthe commands\n"
                    "F2\twatch the engine\n"
                    "F3\tchoose a model\n"
                    "/load-test 16\tsee requests batched\n"
                    "/resume\tgo back to a conversation",
                    INK_ACCENT, INDENT, width);
}

static void lay_out_note(block *self, int width)
{
    const char *text = self->text ? self->text : "out of memory";
    cell_run run = {0};
    if (self->kind == BLOCK_WELCOME) {
        lay_out_welcome(&self->body, width);
    } else if (self->kind == BLOCK_BARS) {
        bars_lay_out(&self->body, text, INDENT, width);
    } else if (self->kind == BLOCK_TABLE) {
        lines_add_table(&self->body, text, INK_SOFT, INDENT, width);
    } else {
        style ink = self->kind == BLOCK_ERROR ? INK_RED : self->kind == BLOCK_WARNING ? INK_YELLOW : INK_SOFT;
        run_append_text(&run, ink, text);
        add_marked(&self->body, &run, ink,
                   self->kind == BLOCK_ERROR     ? "✗ "
                   : self->kind == BLOCK_WARNING ? "! "
                                                 : "· ",
                   "  ", width);
    }
}

static void lay_out_message(block *self, const turn *source, int width)
{
    cell_run run = {0};
    run_append_text(&run, INK_BLUE | MARK_BOLD, "you");
    add_marked(&self->body, &run, INK_BLUE, "▌ ", "▌ ", width);
    preview_lay_out(&self->body, &source->pictures, &(preview_room){width, PREVIEW_ROWS, INK_BLUE, "▌ "});
    if (source->content.length == 0)
        return;
    if (source->typed_start > 0)
        run_printf(&run, INK_CYAN, "[%s]\n", source->label);
    run_append(&run, INK_PLAIN, buffer_text(&source->content) + source->typed_start,
               source->content.length - source->typed_start);
    add_marked(&self->body, &run, INK_BLUE, "▌ ", "▌ ", width);
}

static void add_reasoning(text_lines *lines, const char *text, size_t length, int width)
{
    while (length > 0 && text[length - 1] == '\n')
        length--;
    size_t start = MIN(strspn(text, "\n"), length);
    cell_run run = {0};
    run_append(&run, INK_SOFT | MARK_ITALIC, text + start, length - start);
    add_marked(lines, &run, INK_FAINT, "  ▎ ", "  ▎ ", width);
}

static void add_glimpse(text_lines *lines, const buffer *reasoning, int width)
{
    /* Moves in jumps, so that the lines seldom wrap anew. */
    size_t start = reasoning->length / GLIMPSE_BYTES * GLIMPSE_BYTES;
    start -= MIN(start, GLIMPSE_BYTES);
    text_lines all = {0};
    add_reasoning(&all, reasoning->data + start, reasoning->length - start, width);
    for (int i = MAX(all.count - GLIMPSE_LINES, 0); i < all.count; i++) {
        run_append_span(&lines->cells, lines_get(&all, i));
        lines_end(lines);
    }
    lines_free(&all);
}

static void lay_out_reply_head(text_lines *lines, const block_context *context)
{
    const turn *source = context->source;
    cell_run run = {0};
    run_append_text(&run, INK_ACCENT | MARK_BOLD,
                    *source->label ? short_model_name(source->label) : "assistant");
    add_marked(lines, &run, INK_ACCENT, "● ", "  ", context->width);
    if (source->reasoning.length == 0)
        return;
    bool is_thinking = context->is_streaming && source->content.length == 0;
    run_append_text(&run, INK_SOFT, is_thinking ? "thinking" : "thought");
    if (source->figures.thinking_seconds > 0)
        run_printf(&run, INK_SOFT, " for %s", format_duration(source->figures.thinking_seconds).text);
    run_append_text(&run, INK_FAINT, context->shows_reasoning ? "  Ctrl-O folds" : "  Ctrl-O unfolds");
    add_marked(lines, &run, INK_SOFT, context->shows_reasoning ? "  ▾ " : "  ▸ ", "    ", context->width);
    if (context->shows_reasoning)
        add_reasoning(lines, source->reasoning.data, source->reasoning.length, context->width);
    else if (is_thinking)
        add_glimpse(lines, &source->reasoning, context->width);
}

static void lay_out_reply_body(block *self, const block_context *context)
{
    const buffer *content = &context->source->content;
    if (content->length == self->shown_bytes)
        return;
    lines_truncate(&self->body, self->settled_lines);
    const char *rest = content->data + self->settled_bytes;
    size_t settled =
        context->is_streaming ? markdown_settled_length(rest, content->length - self->settled_bytes) : 0;
    markdown_render(&self->body, rest, settled, INDENT, context->width);
    self->settled_bytes += settled;
    self->settled_lines = self->body.count;
    markdown_render(&self->body, rest + settled, content->length - self->settled_bytes, INDENT,
                    context->width);
    self->shown_bytes = content->length;
}

/* A figure moves to the next line whole. */
static void add_figure(text_lines *lines, int *used, int width, style look, const char *text)
{
    bool goes_on = *used > 0 && *used + text_width(" · ") + text_width(text) <= width;
    if (*used > 0 && !goes_on)
        lines_end(lines);
    run_append_text(&lines->cells, INK_FAINT, goes_on ? " · " : "  ");
    run_append_text(&lines->cells, look, text);
    *used = (goes_on ? *used + text_width(" · ") : INDENT) + text_width(text);
}

static void lay_out_reply_foot(text_lines *lines, const block_context *context)
{
    static const char *const endings[] = {[ENDING_UNFINISHED] = "unfinished; /continue goes on",
                                          [ENDING_LENGTH] = "cut short; /continue goes on",
                                          [ENDING_STOPPED] = "stopped",
                                          [ENDING_FAILED] = "failed"};
    const reply_figures *figures = &context->source->figures;
    int width = context->width;
    int used = 0;
    char text[128];

    if (figures->output_tokens > 0)
        add_figure(lines, &used, width, INK_SOFT,
                   format_counted((int64_t)figures->output_tokens, "token").text);
    if (figures->output_tokens > 1 && figures->decode_seconds > 0) {
        snprintf(text, sizeof text, "%s tok/s",
                 format_amount((figures->output_tokens - 1) / figures->decode_seconds).text);
        add_figure(lines, &used, width, INK_SOFT, text);
    }
    if (figures->output_tokens > 0 && !context->is_streaming) {
        snprintf(text, sizeof text, "first in %s queue + %s prefill",
                 format_duration(figures->queue_seconds).text,
                 format_duration(figures->prefill_seconds).text);
        add_figure(lines, &used, width, INK_SOFT, text);
        snprintf(text, sizeof text, "%s/%s cached", format_count((int64_t)figures->cached_tokens).text,
                 format_count((int64_t)figures->prompt_tokens).text);
        add_figure(lines, &used, width, INK_SOFT, text);
    }
    if (figures->drafted_tokens > 0) {
        snprintf(text, sizeof text, "%s/%s drafts accepted",
                 format_count((int64_t)figures->accepted_tokens).text,
                 format_count((int64_t)figures->drafted_tokens).text);
        add_figure(lines, &used, width, INK_SOFT, text);
    }
    if (context->is_streaming)
        add_figure(lines, &used, width, INK_ACCENT, spinner());
    else if (context->source->fills_context)
        add_figure(lines, &used, width, INK_YELLOW, "cut short by the context");
    else if (endings[context->source->ending])
        add_figure(lines, &used, width, INK_YELLOW, endings[context->source->ending]);
    if (used > 0)
        lines_end(lines);
}

int block_lay_out(block *self, const block_context *context)
{
    bool is_stale = self->width != context->width;
    if (is_stale) {
        lines_truncate(&self->body, 0);
        self->shown_bytes = self->settled_bytes = 0;
        self->settled_lines = 0;
        self->width = context->width;
    }
    if (is_stale || context->is_streaming) {
        lines_truncate(&self->head, 0);
        lines_truncate(&self->foot, 0);
        if (!context->follows_note)
            lines_end(&self->head);
        if (!context->source) {
            lay_out_note(self, context->width);
        } else if (context->source->from_user) {
            lay_out_message(self, context->source, context->width);
        } else {
            lay_out_reply_head(&self->head, context);
            lay_out_reply_body(self, context);
            lay_out_reply_foot(&self->foot, context);
        }
    }
    return self->head.count + self->body.count + self->foot.count;
}

cell_span block_line(const block *self, int index)
{
    if (index < self->head.count)
        return lines_get(&self->head, index);
    index -= self->head.count;
    return index < self->body.count ? lines_get(&self->body, index)
                                    : lines_get(&self->foot, index - self->body.count);
}

void block_free(block *self)
{
    free(self->text);
    lines_free(&self->head);
    lines_free(&self->body);
    lines_free(&self->foot);
}
