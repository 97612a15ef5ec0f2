/* Sends a workload to an OpenAI-compatible server, on one thread, through libcurl. */
#include "tui/cli/traffic.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/random.h"
#include "tui/cli/workload.h"

enum {
    STATUS_OK = 200,
    MAX_UNREAD_BYTES = 4 << 20,
    CONNECT_SECONDS = 30,
    SILENT_SECONDS = 3600,
    POLL_MS = 1000,
    STARTS_PER_TURN = 16 /* then the replies are read, so that starting many does not skew their times */
};

typedef struct exchange exchange;

typedef struct {
    const settings *chosen;
    const char *url;
    traffic_report *report;
    struct curl_slist *headers;
    CURLM *multi;
    exchange *exchanges; /* one for each request */
    uint64_t seed;
    int active_count;
    bool out_of_memory;
} traffic;

struct exchange {
    traffic *owner;
    CURL *handle;
    char *body;
    buffer unread;
    bool is_stream;
    bool finished;   /* a finish reason has come */
    json_t *usage;   /* or NULL */
    json_t *error;   /* one sent in the stream, or NULL */
    int chunk_count; /* of those that carry tokens */
    double start_time;
    double first_time;
    double last_time;
};

static void record(traffic *self, durations *list, double seconds)
{
    if (ARRAY_RESERVE(list->seconds, list->capacity, list->count + 1))
        list->seconds[list->count++] = seconds;
    else
        self->out_of_memory = true;
}

/* A chunk with only the role, or with only the finish reason, is no token. */
static bool carries_token(const json_t *choice)
{
    const json_t *delta = json_member(choice, "delta");
    if (json_string_length(json_member(choice, "text")) > 0 ||
        json_string_length(json_member(delta, "content")) > 0)
        return true;
    return choice && !json_member(delta, "role") && !json_member(choice, "finish_reason");
}

static void keep(json_t **kept, json_t *value)
{
    if (!value)
        return;
    json_decref(*kept);
    *kept = json_incref(value);
}

static void take_chunk(exchange *self, const char *text, size_t length, double now)
{
    json_t *chunk = json_parse(text, length, NULL);
    const json_t *choice = json_array_get(json_member(chunk, "choices"), 0);
    bool finishes = json_member(choice, "finish_reason") != NULL;
    if (carries_token(choice) || (finishes && self->chunk_count == 0)) {
        if (self->chunk_count++ == 0)
            self->first_time = now;
        else
            record(self->owner, &self->owner->report->between_tokens, now - self->last_time);
        self->last_time = now;
    }
    self->finished |= finishes;
    keep(&self->usage, json_member(chunk, "usage"));
    keep(&self->error, json_member(chunk, "error"));
    json_decref(chunk);
}

static long status_of(const exchange *self)
{
    long status = 0;
    curl_easy_getinfo(self->handle, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t on_bytes(char *bytes, size_t size, size_t count, void *context)
{
    static const char field[] = "data:";
    exchange *self = context;
    buffer *unread = &self->unread;
    buffer_append(unread, bytes, size * count);
    if (unread->failed || unread->length > MAX_UNREAD_BYTES)
        return 0;
    if (!self->is_stream || status_of(self) != STATUS_OK || unread->length == 0)
        return size * count;
    double now = clock_seconds();
    char *line = unread->data;
    char *end = unread->data + unread->length;
    for (char *newline; (newline = memchr(line, '\n', (size_t)(end - line))); line = newline + 1) {
        if (strncmp(line, field, strlen(field)) == 0)
            take_chunk(self, line + strlen(field), (size_t)(newline - line) - strlen(field), now);
    }
    memmove(unread->data, line, (size_t)(end - line));
    buffer_truncate(unread, (size_t)(end - line));
    return size * count;
}

static bool open_exchange(exchange *self, const char *path, stk_error *err)
{
    buffer url = {0};
    buffer_printf(&url, "%s%s", self->owner->url, path);
    CURL *handle = self->handle = curl_easy_init();
    bool ok = handle && !url.failed && curl_easy_setopt(handle, CURLOPT_URL, url.data) == CURLE_OK;
    buffer_free(&url);
    if (!ok)
        return FAIL_NO_MEMORY(err);
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, self->owner->headers);
    curl_easy_setopt(handle, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_bytes);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, self);
    curl_easy_setopt(handle, CURLOPT_PRIVATE, self);
    curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, (long)SILENT_SECONDS);
    if (self->body)
        curl_easy_setopt(handle, CURLOPT_POSTFIELDS, self->body);
    return true;
}

static void close_exchange(exchange *self)
{
    if (self->handle && self->is_stream)
        curl_multi_remove_handle(self->owner->multi, self->handle);
    curl_easy_cleanup(self->handle);
    free(self->body);
    buffer_free(&self->unread);
    json_decref(self->usage);
    json_decref(self->error);
    *self = (exchange){0};
}

static bool check_exchange(const exchange *self, CURLcode outcome, stk_error *err)
{
    const char *message = json_string_value(json_member(self->error, "message"));
    if (outcome != CURLE_OK)
        return FAIL(err, STK_IO, "%s: %s", self->owner->url, curl_easy_strerror(outcome));
    if (status_of(self) != STATUS_OK)
        return FAIL(err, STK_IO, "%s answered %ld: %.600s", self->owner->url, status_of(self),
                    buffer_text(&self->unread));
    if (self->error || (self->is_stream && !self->finished))
        return FAIL(err, STK_IO, "a stream broke off: %.600s", message ? message : "it has no finish reason");
    return true;
}

static bool choose_model(traffic *self, stk_error *err)
{
    const char *name = self->chosen->model.served_name;
    json_t *list = NULL;
    if (!name) {
        exchange asking = {.owner = self};
        bool ok = open_exchange(&asking, "/v1/models", err) &&
                  check_exchange(&asking, curl_easy_perform(asking.handle), err);
        list = ok ? json_parse(buffer_text(&asking.unread), asking.unread.length, NULL) : NULL;
        close_exchange(&asking);
        if (!ok)
            return false;
        name = json_string_value(json_member(json_array_get(json_member(list, "data"), 0), "id"));
    }
    self->report->model_name = name ? strdup(name) : NULL;
    json_decref(list);
    if (!name)
        return FAIL(err, STK_NOT_FOUND, "%s lists no model; name one with --served-model-name", self->url);
    return self->report->model_name || FAIL_NO_MEMORY(err);
}

static bool start_request(traffic *self, int index, stk_error *err)
{
    exchange *started = &self->exchanges[index];
    *started = (exchange){.owner = self, .is_stream = true};
    started->body = workload_body(self->chosen, self->report->model_name, self->seed, index);
    if (!started->body || !open_exchange(started, workload_path(self->chosen), err) ||
        curl_multi_add_handle(self->multi, started->handle) != CURLM_OK)
        return FAIL_NO_MEMORY(err);
    started->start_time = clock_seconds();
    self->active_count++;
    self->report->peak_concurrency = MAX(self->report->peak_concurrency, self->active_count);
    return true;
}

static void count_request(traffic *self, const exchange *done)
{
    traffic_report *report = self->report;
    double now = clock_seconds();
    const json_t *reported = json_member(done->usage, "completion_tokens");
    int64_t output_tokens = reported ? json_integer_value(reported) : done->chunk_count;
    report->completed_count++;
    report->output_tokens += output_tokens;
    report->input_tokens += json_integer_value(json_member(done->usage, "prompt_tokens"));
    report->cached_tokens +=
        json_integer_value(json_member(json_member(done->usage, "prompt_tokens_details"), "cached_tokens"));
    record(self, &report->first_token, done->first_time - done->start_time);
    record(self, &report->whole, now - done->start_time);
    if (output_tokens > 1)
        record(self, &report->per_output_token, (now - done->first_time) / (double)(output_tokens - 1));
}

static void finish_requests(traffic *self)
{
    int left;
    for (const CURLMsg *news; (news = curl_multi_info_read(self->multi, &left));) {
        char *context = NULL;
        curl_easy_getinfo(news->easy_handle, CURLINFO_PRIVATE, &context);
        exchange *done = (exchange *)context;
        traffic_report *report = self->report;
        if (check_exchange(done, news->data.result,
                           report->failed_count == 0 ? &report->first_failure : NULL))
            count_request(self, done);
        else
            report->failed_count++;
        close_exchange(done);
        self->active_count--;
    }
}

/* Arrivals are a Poisson process at the chosen rate, held back while too many requests are under way. */
static bool send_all(traffic *self, stk_error *err)
{
    const traffic_settings *limits = &self->chosen->traffic;
    int total = self->chosen->prompt_count;
    int most_active = limits->max_concurrency > 0 ? limits->max_concurrency : total;
    double start = clock_seconds();
    double due = start;
    for (int sent = 0; sent < total || self->active_count > 0;) {
        int end = MIN(total, sent + MIN(STARTS_PER_TURN, most_active - self->active_count));
        for (; sent < end && clock_seconds() >= due; sent++) {
            if (!start_request(self, sent, err))
                return false;
            if (limits->request_rate > 0)
                due -= logf(hash_uniform(self->seed + 1, (uint64_t)sent)) / limits->request_rate;
        }
        int running;
        CURLMcode outcome = curl_multi_perform(self->multi, &running);
        finish_requests(self);
        bool may_send = sent < total && self->active_count < most_active;
        double wait_ms = may_send ? (due - clock_seconds()) * 1e3 : self->active_count > 0 ? POLL_MS : 0;
        if (outcome == CURLM_OK && wait_ms > 0)
            outcome = curl_multi_poll(self->multi, NULL, 0, (int)ceil(fmin(wait_ms, POLL_MS)), NULL);
        if (outcome != CURLM_OK)
            return FAIL(err, STK_IO, "libcurl: %s", curl_multi_strerror(outcome));
    }
    self->report->seconds = clock_seconds() - start;
    return !self->out_of_memory || FAIL_NO_MEMORY(err);
}

static bool make_headers(traffic *self)
{
    const char *key = self->chosen->traffic.api_key;
    buffer authorization = {0};
    buffer_printf(&authorization, "Authorization:%s%s", key ? " Bearer " : "", key ? key : "");
    /* libcurl leaves out a header that has no value. */
    self->headers = curl_slist_append(NULL, "Content-Type: application/json");
    bool ok = self->headers && !authorization.failed && curl_slist_append(self->headers, "Expect:") &&
              curl_slist_append(self->headers, authorization.data);
    buffer_free(&authorization);
    return ok;
}

bool traffic_run(const settings *chosen, const char *url, traffic_report *report, stk_error *err)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    traffic self = {.chosen = chosen,
                    .url = url,
                    .report = report,
                    .multi = curl_multi_init(),
                    .exchanges = calloc((size_t)chosen->prompt_count, sizeof(exchange)),
                    .seed =
                        chosen->sampling.seed == NOT_GIVEN ? random_bits() : (uint64_t)chosen->sampling.seed};
    bool ok = (self.multi && self.exchanges && make_headers(&self)) || FAIL_NO_MEMORY(err);
    ok = ok && choose_model(&self, err) && send_all(&self, err);
    for (int i = 0; self.exchanges && i < chosen->prompt_count; i++)
        close_exchange(&self.exchanges[i]);
    free(self.exchanges);
    curl_multi_cleanup(self.multi);
    curl_slist_free_all(self.headers);
    return ok;
}

void traffic_report_free(traffic_report *report)
{
    free(report->model_name);
    free(report->first_token.seconds);
    free(report->between_tokens.seconds);
    free(report->per_output_token.seconds);
    free(report->whole.seconds);
}
