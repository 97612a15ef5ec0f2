/* `stoker batch`: runs an OpenAI batch file, a window of lines at a time, and writes each row as it finishes.
 */
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "engine/api/api.h"
#include "tui/cli/batch_files.h"
#include "tui/cli/command.h"
#include "tui/cli/output.h"

enum {
    WINDOW_BATCHES = 2, /* of max_num_seqs lines, so that the engine always has the next ones */
    WINDOW_BYTES = 256 << 20,
    SIGNAL_CHECK_MS = 100,
    STATUS_OK = 200,
    STATUS_BAD_REQUEST = 400
};

static const char *const urls[] = {"/v1/chat/completions",
                                   "/v1/completions",
                                   "/v1/responses",
                                   "/v1/messages",
                                   "/v1/embeddings",
                                   "/classify",
                                   "/score",
                                   "/v1/score",
                                   "/rerank",
                                   "/v1/rerank",
                                   "/v2/rerank",
                                   "/pooling"};

static volatile sig_atomic_t interrupted;

typedef struct batch batch;

typedef struct {
    batch *owner; /* NULL while the place is free */
    row_name name;
    uint64_t bytes;
} pending_row;

struct batch {
    batch_files files;
    api_session *session;
    pending_row *window;
    int window_size;
    int pending_count;
    uint64_t pending_bytes;
    uint64_t read_bytes;
    int64_t succeeded_count;
    int64_t failed_count;
    int64_t skipped_count;
    bool broken; /* `problem` has stopped the run */
    stk_error problem;
};

static void note_interrupt(int number)
{
    (void)number;
    interrupted = true;
}

static void write_row(batch *self, row_name name, int status, const char *body, size_t length)
{
    self->broken =
        self->broken || !batch_files_write(&self->files, name, status, body, length, &self->problem);
    *(status == STATUS_OK ? &self->succeeded_count : &self->failed_count) += 1;
}

static void on_reply(void *context, int status, const char *content_type, const char *body, size_t length)
{
    (void)content_type;
    pending_row *row = context;
    batch *self = row->owner;
    write_row(self, row->name, status, body, length);
    self->pending_count--;
    self->pending_bytes -= row->bytes;
    json_decref(row->name.custom_id);
    *row = (pending_row){0};
}

static void write_refusal(batch *self, row_name name, stk_error *fault)
{
    buffer body = {0};
    error_prefix(fault, "line %lld", (long long)name.line_number);
    api_write_error("", STATUS_BAD_REQUEST, fault->message, &body);
    write_row(self, name, STATUS_BAD_REQUEST, buffer_text(&body), body.length);
    buffer_free(&body);
}

static bool check_request(const json_t *request, stk_error *fault)
{
    const char *method = json_string_value(json_member(request, "method"));
    const char *url = json_string_value(json_member(request, "url"));
    if (!json_is_string(json_member(request, "custom_id")) || !url ||
        !json_is_object(json_member(request, "body")))
        return FAIL(fault, STK_INVALID, "a request is an object with a custom_id, a url and a body");
    if (json_member(request, "method") && !(method && strcmp(method, "POST") == 0))
        return FAIL(fault, STK_INVALID, "method must be POST");
    error_set(fault, STK_INVALID, "url must be one of");
    for (size_t i = 0; i < COUNT_OF(urls); i++) {
        if (strcmp(url, urls[i]) == 0)
            return true;
        error_set(fault, STK_INVALID, "%s%s %s", fault->message, i > 0 ? "," : "", urls[i]);
    }
    return false;
}

static bool start_call(batch *self, const json_t *request, row_name name, uint64_t bytes)
{
    pending_row *row = self->window;
    while (row->owner)
        row++;
    char *body = json_text(json_member(request, "body"), JSON_COMPACT);
    api_request wanted = {.method = "POST",
                          .path = json_string_value(json_member(request, "url")),
                          .body = body,
                          .body_length = body ? strlen(body) : 0,
                          .whole_reply = true};
    bool started =
        body && api_call_start(self->session, &wanted, &(api_responder){.end = on_reply, .context = row});
    free(body);
    if (!started)
        return FAIL_NO_MEMORY(&self->problem);
    json_incref(name.custom_id);
    *row = (pending_row){.owner = self, .name = name, .bytes = bytes};
    self->pending_count++;
    self->pending_bytes += bytes;
    return true;
}

static bool take_request(batch *self, const batch_line *line, const json_t *request, stk_error *fault)
{
    json_t *custom_id = json_member(request, "custom_id");
    row_name name = {json_is_string(custom_id) ? custom_id : NULL, line->number};
    bool usable = request && check_request(request, fault);
    row_state before;
    if (!batch_files_claim(&self->files, name, &before, &self->problem))
        return false;
    if (before == ROW_CLAIMED) {
        usable = FAIL(fault, STK_INVALID, "an earlier line has the custom_id `%.200s`",
                      json_string_value(custom_id));
        name.custom_id = NULL;
        if (!batch_files_claim(&self->files, name, &before, &self->problem))
            return false;
    }
    if (before == ROW_WRITTEN)
        self->skipped_count++;
    else if (usable)
        return start_call(self, request, name, line->bytes);
    else
        write_refusal(self, name, fault);
    return !self->broken;
}

static bool take_line(batch *self, const batch_line *line)
{
    const char *text = buffer_text(&line->text);
    self->read_bytes += line->bytes;
    stk_error fault = line->fault;
    if (fault.status == STK_OK && strspn(text, " \t\r") == line->text.length)
        return true;
    json_t *request = fault.status == STK_OK ? json_parse(text, line->text.length, &fault) : NULL;
    bool ok = take_request(self, line, request, &fault);
    json_decref(request);
    return ok;
}

static bool run_lines(batch *self)
{
    batch_line line = {0};
    bool more = true;
    while (!self->broken && !interrupted && (more || self->pending_count > 0)) {
        if (more && self->pending_count < self->window_size && self->pending_bytes < WINDOW_BYTES &&
            api_session_work_count(self->session) < self->window_size) {
            self->broken = !batch_files_read(&self->files, &line, &self->problem) || !take_line(self, &line);
            more = line.bytes > 0;
        } else {
            api_session_pump(self->session, SIGNAL_CHECK_MS);
        }
        progress_show("running", "", self->read_bytes - self->pending_bytes, self->files.input_bytes);
    }
    progress_end();
    buffer_free(&line.text);
    if (!self->broken && (more || self->pending_count > 0))
        return FAIL(&self->problem, STK_CANCELLED, "interrupted; the same command goes on from here");
    return !self->broken;
}

static bool run_on(batch *self, stk_engine *engine, api_media media)
{
    stk_model_info *info = stk_model_describe(engine, NULL, &self->problem);
    if (!info)
        return false;
    self->window_size = WINDOW_BATCHES * info->max_num_seqs;
    stk_free(info);
    self->window = calloc((size_t)self->window_size, sizeof *self->window);
    if (!self->window)
        return FAIL_NO_MEMORY(&self->problem);
    struct sigaction action = {.sa_handler = note_interrupt, .sa_flags = SA_RESTART | SA_RESETHAND};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    self->session = api_session_open(engine, "batch", media, &self->problem);
    bool ok = self->session && run_lines(self);
    if (!self->broken)
        print_note("%s succeeded, %s failed, %s were done before", format_count(self->succeeded_count).text,
                   format_count(self->failed_count).text, format_count(self->skipped_count).text);
    api_session_close(self->session);
    for (int i = 0; i < self->window_size; i++)
        json_decref(self->window[i].name.custom_id);
    free(self->window);
    return ok;
}

int batch_command(invocation *call)
{
    settings *chosen = &call->chosen;
    if (!chosen->input_file || !chosen->output_file)
        return report_usage("batch needs -i IN and -o OUT\nSee `stoker batch --help`.");
    batch self = {.files = {.input_path = chosen->input_file, .output_path = chosen->output_file}};
    chosen->engine.max_queued_requests = INT_MAX; /* the window is the limit */
    stk_engine *engine =
        batch_files_open(&self.files, &self.problem) ? stk_engine_open(&chosen->engine, &self.problem) : NULL;
    bool ok = engine && load_model(engine, chosen, call->arguments[0], &self.problem) &&
              run_on(&self, engine, chosen->http.media);
    stk_engine_close(engine);
    ok &= batch_files_close(&self.files, ok ? &self.problem : NULL);
    return ok ? EXIT_SUCCESS : report_failure(&self.problem);
}
