/* Turns md4c's events into styled lines. Raw HTML stays text, and a line break in the source stays one. */
#include "tui/console/text/markdown.h"

#include <md4c.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/utf8.h"
#include "tui/console/text/highlight.h"
#include "tui/console/text/mend.h"
#include "tui/console/text/table.h"

enum {
    MAX_DEPTH = 32, /* deeper blocks and spans look like their parents */
    PARSER_FLAGS = MD_FLAG_TABLES | MD_FLAG_STRIKETHROUGH | MD_FLAG_TASKLISTS | MD_FLAG_NOHTML
};

/* A quote, a list or an item. */
typedef struct {
    size_t prefix_count; /* cells before it was entered */
    bool is_ordered;
    bool is_tight;
    unsigned next_number;
} container;

typedef struct {
    text_lines *out;
    int width;
    buffer source;
    buffer masked;         /* the source, as md4c gets it */
    cell_run first_prefix; /* of the next line: has the bullets that have not been shown yet */
    cell_run prefix;
    container containers[MAX_DEPTH];
    int depth;
    int list_depth;
    style looks[MAX_DEPTH];
    int look_depth;
    cell_run text;
    buffer code;
    bool in_code_block;
    bool needs_gap;
    text_table table;
} renderer;

static style current_look(const renderer *self)
{
    return self->looks[MIN(self->look_depth, MAX_DEPTH - 1)];
}

static void push_look(renderer *self, style look)
{
    if (++self->look_depth < MAX_DEPTH)
        self->looks[self->look_depth] = look;
}

/* md4c leaves some spans that it never entered. */
static void pop_look(renderer *self)
{
    self->look_depth -= self->look_depth > 0;
}

static container *innermost(renderer *self)
{
    return &self->containers[MIN(self->depth, MAX_DEPTH - 1)];
}

static void leave_gap(renderer *self)
{
    if (self->needs_gap && self->out->count > 0) {
        run_append_span(&self->out->cells, run_span(&self->prefix));
        lines_end(self->out);
    }
    self->needs_gap = false;
}

static void emit(renderer *self, cell_span text, bool anywhere, style fill)
{
    leave_gap(self);
    lines_wrap(
        self->out, text,
        &(wrapping){self->width, run_span(&self->first_prefix), run_span(&self->prefix), anywhere, fill});
    self->first_prefix.count = 0;
    run_append_span(&self->first_prefix, run_span(&self->prefix));
}

static void flush_text(renderer *self)
{
    if (self->text.count > 0)
        emit(self, run_span(&self->text), false, 0);
    self->text.count = 0;
}

/* Both prefixes grow by the same number of cells, unless they already take half of the line. */
static void enter_container(renderer *self, container entered, style look, const char *marker, bool repeats)
{
    entered.prefix_count = self->prefix.count;
    if (++self->depth >= MAX_DEPTH)
        return;
    self->containers[self->depth] = entered;
    if ((int)self->prefix.count > self->width / 2)
        return;
    run_append_text(&self->first_prefix, look, marker);
    if (repeats)
        run_append_text(&self->prefix, look, marker);
    else
        run_repeat(&self->prefix, current_look(self) & GROUND_BITS, ' ', text_width(marker));
}

static void leave_container(renderer *self)
{
    if (self->depth < MAX_DEPTH) {
        self->prefix.count = MIN(self->prefix.count, innermost(self)->prefix_count);
        self->first_prefix.count = MIN(self->first_prefix.count, self->prefix.count);
    }
    self->depth--;
}

static void enter_item(renderer *self, const MD_BLOCK_LI_DETAIL *detail)
{
    container *list = innermost(self);
    char marker[32];
    if (detail->is_task)
        snprintf(marker, sizeof marker, "[%s] ", detail->task_mark == ' ' ? " " : "✓");
    else if (list->is_ordered)
        snprintf(marker, sizeof marker, "%u. ", list->next_number++);
    else
        snprintf(marker, sizeof marker, "%s ", self->list_depth % 2 ? "•" : "◦");
    leave_gap(self);
    enter_container(self, *list, INK_ACCENT, marker, false);
}

static void emit_code(renderer *self, const MD_BLOCK_CODE_DETAIL *detail)
{
    char language[32];
    snprintf(language, sizeof language, "%.*s", (int)detail->lang.size,
             detail->lang.text ? detail->lang.text : "");
    if (self->code.length > 0)
        buffer_truncate(&self->code, self->code.length - 1);
    leave_gap(self);
    push_look(self, GROUND_PANEL);
    enter_container(self, *innermost(self), GROUND_PANEL, " ", true);
    if (*language) {
        run_repeat(&self->text, GROUND_PANEL, ' ',
                   self->width - (int)self->prefix.count - text_width(language) - 1);
        run_printf(&self->text, INK_SOFT | GROUND_PANEL, "%s\n", language);
    }
    highlight_code(&self->text, language, buffer_text(&self->code), GROUND_PANEL);
    emit(self, run_span(&self->text), true, GROUND_PANEL);
    leave_container(self);
    pop_look(self);
    self->text.count = 0;
    buffer_free(&self->code);
}

static int enter_block(MD_BLOCKTYPE type, void *detail, void *context)
{
    renderer *self = context;
    flush_text(self);
    switch (type) {
    case MD_BLOCK_QUOTE:
        leave_gap(self);
        enter_container(self, (container){0}, INK_FAINT, "▎ ", true);
        push_look(self, with_ink(current_look(self), INK_SOFT | MARK_ITALIC));
        break;
    case MD_BLOCK_UL:
        self->list_depth++;
        enter_container(self, (container){.is_tight = ((MD_BLOCK_UL_DETAIL *)detail)->is_tight}, 0, "", true);
        break;
    case MD_BLOCK_OL: {
        const MD_BLOCK_OL_DETAIL *list = detail;
        self->list_depth++;
        enter_container(self, (container){0, true, list->is_tight, list->start}, 0, "", true);
        break;
    }
    case MD_BLOCK_LI:
        enter_item(self, detail);
        break;
    case MD_BLOCK_H: {
        unsigned level = ((MD_BLOCK_H_DETAIL *)detail)->level;
        push_look(self,
                  MARK_BOLD | (level <= 3 ? INK_ACCENT : INK_PLAIN) | (level == 1 ? MARK_UNDERLINE : 0));
        break;
    }
    case MD_BLOCK_CODE:
        self->in_code_block = true;
        break;
    case MD_BLOCK_TABLE:
        self->out->cells.failed |=
            !table_start(&self->table, (int)((MD_BLOCK_TABLE_DETAIL *)detail)->col_count);
        break;
    case MD_BLOCK_TH:
        push_look(self, MARK_BOLD);
        break;
    default:
        break;
    }
    return 0;
}

static void leave_table_entry(renderer *self, const MD_BLOCK_TD_DETAIL *detail)
{
    alignment align = detail->align == MD_ALIGN_RIGHT    ? ALIGN_RIGHT
                      : detail->align == MD_ALIGN_CENTER ? ALIGN_CENTER
                                                         : ALIGN_LEFT;
    table_add(&self->table, run_span(&self->text), align);
    self->text.count = 0;
}

static int leave_block(MD_BLOCKTYPE type, void *detail, void *context)
{
    renderer *self = context;
    if (type == MD_BLOCK_TH || type == MD_BLOCK_TD)
        leave_table_entry(self, detail);
    flush_text(self);
    if (type == MD_BLOCK_QUOTE || type == MD_BLOCK_H || type == MD_BLOCK_TH)
        pop_look(self);
    switch (type) {
    case MD_BLOCK_LI:
        /* An empty item still shows its bullet. */
        if (self->first_prefix.count >= 2 &&
            self->first_prefix.cells[self->first_prefix.count - 2].look == INK_ACCENT)
            emit(self, (cell_span){0}, false, 0);
        leave_container(self);
        break;
    case MD_BLOCK_UL:
    case MD_BLOCK_OL:
        self->list_depth--;
        leave_container(self);
        break;
    case MD_BLOCK_QUOTE:
        leave_container(self);
        break;
    case MD_BLOCK_HR:
        run_repeat(&self->text, INK_FAINT, L'─', self->width - (int)self->prefix.count);
        flush_text(self);
        break;
    case MD_BLOCK_CODE:
        self->in_code_block = false;
        emit_code(self, detail);
        break;
    case MD_BLOCK_TABLE:
        leave_gap(self);
        table_finish(&self->table, self->out, run_span(&self->prefix), self->width);
        break;
    case MD_BLOCK_P:
    case MD_BLOCK_H:
        break;
    default:
        return 0;
    }
    self->needs_gap = !innermost(self)->is_tight;
    return 0;
}

static int enter_span(MD_SPANTYPE type, void *detail, void *context)
{
    (void)detail;
    renderer *self = context;
    style look = current_look(self);
    if (type == MD_SPAN_EM)
        look |= MARK_ITALIC;
    else if (type == MD_SPAN_STRONG)
        look |= MARK_BOLD;
    else if (type == MD_SPAN_CODE)
        look = with_ink(look, INK_CYAN);
    else if (type == MD_SPAN_DEL)
        look = with_ink(look, INK_SOFT);
    else
        look = with_ink(look, INK_BLUE | MARK_UNDERLINE);
    push_look(self, look);
    /* Curses cannot strike text through. */
    if (type == MD_SPAN_DEL)
        run_append_text(&self->text, look, "~~");
    return 0;
}

static int leave_span(MD_SPANTYPE type, void *detail, void *context)
{
    renderer *self = context;
    if (type == MD_SPAN_DEL)
        run_append_text(&self->text, current_look(self), "~~");
    pop_look(self);
    if (type != MD_SPAN_A && type != MD_SPAN_IMG)
        return 0;
    const MD_ATTRIBUTE *target =
        type == MD_SPAN_A ? &((MD_SPAN_A_DETAIL *)detail)->href : &((MD_SPAN_IMG_DETAIL *)detail)->src;
    bool is_shown = target->size <= self->text.count;
    for (size_t i = 0; is_shown && i < target->size; i++)
        is_shown =
            self->text.cells[self->text.count - target->size + i].character == (uint32_t)target->text[i];
    if (!is_shown) {
        run_append_text(&self->text, INK_SOFT, " (");
        run_append(&self->text, INK_SOFT, target->text, target->size);
        run_append_text(&self->text, INK_SOFT, ")");
    }
    return 0;
}

/* One that is not known stays as it was written. */
static void append_entity(renderer *self, const char *text, size_t size)
{
    static const struct {
        const char *name;
        uint32_t character;
    } entities[] = {{"&amp;", '&'},   {"&lt;", '<'},    {"&gt;", '>'},     {"&quot;", '"'},
                    {"&apos;", '\''}, {"&nbsp;", ' '},  {"&mdash;", L'—'}, {"&ndash;", L'–'},
                    {"&copy;", L'©'}, {"&times;", L'×'}};
    unsigned long character = 0;
    if (text[1] == '#')
        character =
            text[2] == 'x' || text[2] == 'X' ? strtoul(text + 3, NULL, 16) : strtoul(text + 2, NULL, 10);
    for (size_t i = 0; i < COUNT_OF(entities); i++)
        if (strlen(entities[i].name) == size && memcmp(entities[i].name, text, size) == 0)
            character = entities[i].character;
    char bytes[UTF8_MAX_BYTES];
    if (character >= ' ' && character <= 0x10FFFF)
        run_append(&self->text, current_look(self), bytes, utf8_encode((uint32_t)character, bytes));
    else
        run_append(&self->text, current_look(self), text, size);
}

static int add_text(MD_TEXTTYPE type, const MD_CHAR *text, MD_SIZE size, void *context)
{
    renderer *self = context;
    uintptr_t offset = (uintptr_t)text - (uintptr_t)self->masked.data;
    if (offset < self->masked.length) /* md4c's line breaks and indents come from elsewhere */
        text = self->source.data + offset;
    if (self->in_code_block && type == MD_TEXT_NULLCHAR)
        buffer_append_text(&self->code, "␀");
    else if (self->in_code_block)
        buffer_append(&self->code, text, size);
    else if (type == MD_TEXT_ENTITY)
        append_entity(self, text, size);
    else
        run_append(&self->text, current_look(self), text, size);
    return 0;
}

void markdown_render(text_lines *out, const char *text, size_t length, int indent, int width)
{
    static const MD_PARSER parser = {.flags = PARSER_FLAGS,
                                     .enter_block = enter_block,
                                     .leave_block = leave_block,
                                     .enter_span = enter_span,
                                     .leave_span = leave_span,
                                     .text = add_text};
    renderer self = {.out = out, .width = width, .needs_gap = out->count > 0};
    run_repeat(&self.first_prefix, INK_PLAIN, ' ', indent);
    run_repeat(&self.prefix, INK_PLAIN, ' ', indent);
    mend_tables(&self.source, text, length);
    buffer_append(&self.masked, buffer_text(&self.source), self.source.length);
    mask_maths(self.masked.data, self.masked.length);
    out->cells.failed |=
        self.source.failed || self.masked.failed ||
        md_parse(buffer_text(&self.masked), (MD_SIZE)self.masked.length, &parser, &self) != 0;
    table_finish(&self.table, out, run_span(&self.prefix), width);
    run_free(&self.first_prefix);
    run_free(&self.prefix);
    run_free(&self.text);
    buffer_free(&self.code);
    buffer_free(&self.source);
    buffer_free(&self.masked);
}

size_t markdown_settled_length(const char *text, size_t length)
{
    size_t settled = 0;
    code_fence fence = {0};
    bool after_blank = false;
    for (const char *line = text, *end; (end = memchr(line, '\n', length - (size_t)(line - text)));
         line = end + 1) {
        const char *start = line + strspn(line, " \t\r");
        /* An item may belong to the list before it, whose numbers and spacing it would then change. */
        if (!fence.mark && after_blank && start == line && start < end && !strchr("-+*0123456789", *start))
            settled = (size_t)(line - text);
        after_blank = start == end;
        fence_follow(&fence, line, end);
    }
    return settled;
}

typedef struct {
    int wanted;
    int count;
    bool is_inside;
    buffer *out;
} code_search;

static int cross_block(MD_BLOCKTYPE type, void *detail, void *context)
{
    (void)detail;
    code_search *search = context;
    if (type == MD_BLOCK_CODE) {
        search->is_inside = !search->is_inside;
        search->count += search->is_inside;
    }
    return 0;
}

static int pass_span(MD_SPANTYPE type, void *detail, void *context)
{
    (void)type;
    (void)detail;
    (void)context;
    return 0;
}

static int collect_code(MD_TEXTTYPE type, const MD_CHAR *text, MD_SIZE size, void *context)
{
    (void)type;
    const code_search *search = context;
    if (search->is_inside && search->count == search->wanted)
        buffer_append(search->out, text, size);
    return 0;
}

int markdown_code_block(const char *text, size_t length, int wanted, buffer *out)
{
    static const MD_PARSER parser = {.flags = PARSER_FLAGS,
                                     .enter_block = cross_block,
                                     .leave_block = cross_block,
                                     .enter_span = pass_span,
                                     .leave_span = pass_span,
                                     .text = collect_code};
    code_search search = {.wanted = wanted, .out = out};
    md_parse(text, (MD_SIZE)length, &parser, &search);
    return search.count;
}
