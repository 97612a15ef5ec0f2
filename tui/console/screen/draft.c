/* Readline's callback interface, with a queue for a keyboard. The history is JSON Lines, so that an entry can
 * have several lines and two consoles can add to it at once. */
#include "tui/console/screen/draft.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <readline/history.h>
#include <readline/readline.h>

#include "base/array.h"
#include "base/json.h"
#include "base/log.h"
#include "base/user_folder.h"
#include "base/utf8.h"
#include "tui/console/store/private_file.h"

#define HISTORY_FILE "stoker/history.jsonl"

enum {
    MAX_NESTED_STATES = 5,
    HISTORY_ENTRIES = 2000,
    HISTORY_READ_BYTES = 4 << 20
};

static struct {
    FILE *nowhere;
    const char *queue;
    size_t queued;
    draft_wish wish;
    char *sent;
    bool history_failed;
} draft;

/* ---- What readline calls ---- */

static int has_input(void)
{
    return draft.queued > 0;
}

/* Waiting here would hold up the screen, so a command that wants a key too soon is aborted. */
static int next_byte(FILE *stream)
{
    (void)stream;
    if (draft.queued == 0)
        return CONTROL_KEY('G');
    draft.queued--;
    return (unsigned char)*draft.queue++;
}

static void draw_nothing(void)
{
}

/* A command that takes the next key as its argument takes only the first byte of a character. */
static void replace_stray_bytes(char *text)
{
    size_t length = strlen(text);
    for (size_t at = 0; (at += utf8_valid_prefix(text + at, length - at)) < length;)
        text[at] = '?';
}

static void take_line(char *line)
{
    if (line)
        replace_stray_bytes(line);
    free(draft.sent);
    draft.sent = line;
    draft.wish = line ? DRAFT_SEND : DRAFT_NOTHING;
}

static int add_line(int count, int key)
{
    (void)count;
    (void)key;
    rl_insert_text("\n");
    return 0;
}

static int ask_completion(int count, int key)
{
    (void)count;
    (void)key;
    draft.wish = DRAFT_COMPLETE;
    return 0;
}

static int ask_editor(int count, int key)
{
    (void)count;
    (void)key;
    draft.wish = DRAFT_OPEN_EDITOR;
    return 0;
}

/* ---- History ---- */

static void read_history_file(void)
{
    char path[PATH_MAX];
    FILE *file = user_path(path, USER_STATE, HISTORY_FILE, NULL) ? fopen(path, "re") : NULL;
    if (!file)
        return;
    fseek(file, -HISTORY_READ_BYTES, SEEK_END); /* fails, harmlessly, in a shorter file */
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, file)) > 0;) {
        json_t *entry = json_parse(line, (size_t)length, NULL);
        if (json_is_string(entry))
            add_history(json_string_value(entry));
        json_decref(entry);
    }
    free(line);
    fclose(file);
}

void draft_remember(const char *text)
{
    const HIST_ENTRY *last = history_get(history_base + history_length - 1);
    if (!*text || (last && strcmp(last->line, text) == 0))
        return;
    add_history(text);
    using_history();
    stk_error err;
    int file = private_file_open(USER_STATE, HISTORY_FILE, &err);
    if ((file < 0 || !private_file_append(file, json_string(text), &err)) && !draft.history_failed) {
        draft.history_failed = true;
        log_line(LOG_LEVEL_WARNING, "the input history is not being kept: %s", err.message);
    }
    if (file >= 0)
        close(file);
}

/* ---- Setting up ---- */

/* Before the inputrc is read, so that it has the last word. */
static void bind_defaults(void)
{
    static const struct {
        const char *sequence;
        rl_command_func_t *function;
    } bindings[] = {{"\\C-j", add_line},        {"\\C-i", ask_completion},  {"\\C-g", ask_editor},
                    {"\\e[1~", rl_beg_of_line}, {"\\e[7~", rl_beg_of_line}, {"\\e[4~", rl_end_of_line},
                    {"\\e[8~", rl_end_of_line}, {"\\e[3~", rl_delete}};
    rl_add_defun("stoker-add-line", add_line, -1);
    rl_add_defun("stoker-complete", ask_completion, -1);
    rl_add_defun("stoker-open-editor", ask_editor, -1);
    for (size_t i = 0; i < COUNT_OF(bindings); i++) {
        rl_bind_keyseq_in_map(bindings[i].sequence, bindings[i].function, emacs_standard_keymap);
        rl_bind_keyseq_in_map(bindings[i].sequence, bindings[i].function, vi_insertion_keymap);
    }
    rl_bind_keyseq_in_map("\\C-x\\C-e", ask_editor, emacs_standard_keymap);
    /* Playing back a recorded macro can crash the callback interface. An inputrc's macros are not affected.
     */
    rl_unbind_function_in_map(rl_start_kbd_macro, emacs_ctlx_keymap);
    rl_unbind_function_in_map(rl_end_kbd_macro, emacs_ctlx_keymap);
}

/* Readline's own completion would ask questions on a terminal that it does not have. */
static char **complete_nothing(const char *text, int start, int end)
{
    (void)text;
    (void)start;
    (void)end;
    rl_attempted_completion_over = 1;
    draft.wish = DRAFT_COMPLETE;
    return NULL;
}

bool draft_open(stk_error *err)
{
    draft.nowhere = fopen("/dev/null", "r+e");
    if (!draft.nowhere)
        return FAIL(err, STK_IO, "cannot open /dev/null: %s", strerror(errno));
    rl_readline_name = "stoker";
    rl_instream = rl_outstream = draft.nowhere;
    rl_catch_signals = rl_catch_sigwinch = rl_change_environment = 0;
    rl_prep_term_function = NULL;
    rl_deprep_term_function = NULL;
    rl_getc_function = next_byte;
    rl_input_available_hook = has_input;
    rl_redisplay_function = draw_nothing;
    rl_attempted_completion_function = complete_nothing;
    bind_defaults();
    stifle_history(HISTORY_ENTRIES);
    read_history_file();
    rl_callback_handler_install("", take_line);
    rl_variable_bind("input-meta", "on");
    rl_variable_bind("convert-meta", "off");
    rl_variable_bind("blink-matching-paren", "off");

    return true;
}

void draft_close(void)
{
    if (!draft.nowhere)
        return;
    rl_callback_handler_remove();
    fclose(draft.nowhere);
    draft.nowhere = NULL;
}

/* ---- Editing ---- */

const char *draft_text(void)
{
    return rl_line_buffer;
}

size_t draft_cursor(void)
{
    return (size_t)rl_point;
}

const char *draft_prompt(void)
{
    bool is_asking = RL_ISSTATE(RL_STATE_ISEARCH | RL_STATE_NSEARCH | RL_STATE_NUMERICARG);
    return is_asking && rl_display_prompt && *rl_display_prompt ? rl_display_prompt : NULL;
}

/* Readline 8.2 can leave one undo list with both the line and a history entry, and then frees it twice. So
 * entries keep none, at the price of a few bytes that are never freed. Some commands also leave the cursor,
 * or the length, past the end of the text. */
static void mend_readline(void)
{
    rl_end = (int)strnlen(rl_line_buffer, (size_t)MAX(rl_end, 0));
    rl_line_buffer[rl_end] = '\0';
    rl_point = MAX(MIN(rl_point, rl_end), 0);
    replace_stray_bytes(rl_line_buffer);
    for (HIST_ENTRY **entry = history_list(); entry && *entry; entry++)
        (*entry)->data = NULL;
}

void draft_replace(size_t start, size_t end, const char *text)
{
    rl_begin_undo_group();
    rl_delete_text((int)start, (int)end);
    rl_point = (int)start;
    rl_insert_text(text);
    rl_end_undo_group();
}

void draft_set(const char *text)
{
    using_history();
    draft_replace(0, (size_t)rl_end, text);
    if (rl_get_keymap() == vi_movement_keymap)
        rl_vi_insertion_mode(1, 'i');
}

void draft_interrupt(void)
{
    /* Each call ends one state, and they nest. */
    for (int i = 0; i < MAX_NESTED_STATES; i++)
        rl_callback_sigcleanup();
    rl_clear_message();
    mend_readline();
}

static bool is_continuation(int at)
{
    return ((unsigned char)rl_line_buffer[at] & 0xC0) == 0x80;
}

static int line_start(int at)
{
    while (at > 0 && rl_line_buffer[at - 1] != '\n')
        at--;
    return at;
}

/* Gives false at the draft's first or last line, where the key is the history's. */
static bool move_between_lines(bool up)
{
    int start = line_start(rl_point);
    const char *next = strchr(rl_line_buffer + rl_point, '\n');
    if (up ? start == 0 : !next)
        return false;
    int column = 0;
    for (int at = start; at < rl_point; at++)
        column += !is_continuation(at);
    rl_point = up ? line_start(start - 1) : (int)(next - rl_line_buffer) + 1;
    for (; column > 0 && rl_point < rl_end && rl_line_buffer[rl_point] != '\n'; column--)
        for (rl_point++; is_continuation(rl_point);)
            rl_point++;
    return true;
}

static void feed(const char *bytes, size_t length)
{
    draft.queue = bytes;
    draft.queued = length;
    while (draft.queued > 0)
        rl_callback_read_char();
    mend_readline();
}

/* Readline would type the tail of a sequence that it does not know. */
static bool is_unbound_sequence(const key_press *key)
{
    bool is_sequence = key->length > 2 && key->bytes[0] == '\033' && strchr("[O]", key->bytes[1]);
    return is_sequence && !rl_function_of_keyseq(key->bytes, NULL, NULL);
}

static bool starts_longer_key(const key_press *key)
{
    int type = ISFUNC;
    rl_function_of_keyseq_len(key->bytes, 1, NULL, &type);
    return type == ISKMAP || key->bytes[0] == '\033';
}

/* Left to end these itself, readline's callback interface can crash, spin, or act a key late. */
static bool ends_pending_command(const key_press *key)
{
    if (RL_ISSTATE(RL_STATE_NUMERICARG) && (key->kind == PRESS_ENTER || is_control(key, 'J')))
        return true;
    return RL_ISSTATE(RL_STATE_ISEARCH | RL_STATE_CHARSEARCH | RL_STATE_VIMOTION) &&
           key->kind != PRESS_PASTE && starts_longer_key(key);
}

draft_wish draft_press(const key_press *key, char **sent)
{
    draft.wish = DRAFT_NOTHING;
    if (ends_pending_command(key))
        draft_interrupt();
    bool is_searching = RL_ISSTATE(RL_STATE_ISEARCH);
    bool is_vertical = key->kind == PRESS_UP || key->kind == PRESS_DOWN;
    if (key->kind == PRESS_PASTE && is_searching) {
        feed(key->bytes, strcspn(key->bytes, "\n\t\033"));
    } else if (key->kind == PRESS_PASTE || key->kind == PRESS_NEW_LINE) {
        draft_interrupt();
        rl_insert_text(key->kind == PRESS_PASTE ? key->bytes : "\n");
    } else if (key->kind == PRESS_ESCAPE && rl_editing_mode != 0) {
        /* Outside vi mode a lone Esc would make a command of the next key. */
    } else if (!(is_vertical && move_between_lines(key->kind == PRESS_UP)) && !is_unbound_sequence(key)) {
        feed(key->bytes, key->length);
    }
    *sent = draft.sent;
    draft.sent = NULL;
    return *sent ? DRAFT_SEND : draft.wish;
}
