/* `stoker perplexity`: how well a model predicts a text. The text is cut into windows, and only the later
 * half of each is scored, so that every scored token has some context. */
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/file.h"
#include "tui/cli/command.h"
#include "tui/cli/output.h"

enum {
    DEFAULT_WINDOW = 512,
    SHORTEST_WINDOW = 4,
    WINDOWS_IN_FLIGHT = 32,
    MAX_TEXT_BYTES = 64 << 20,
    NO_TOKEN = -1
};

typedef struct {
    stk_engine *engine;
    stk_queue *queue;
    stk_prompt *text;
    int32_t opening; /* the token that the tokenizer starts every text with, or NO_TOKEN */
    int32_t *window;
    int window_length;
    int window_count;
    int64_t scored_count;
    double sum; /* of negative log-probabilities */
    double squares;
} evaluation;

static stk_prompt *tokenize(const evaluation *self, const char *text, size_t length, bool framed,
                            stk_error *err)
{
    stk_request request = STK_REQUEST_INIT;
    request.text = text;
    request.text_length = length;
    request.no_special_tokens = !framed;
    return stk_tokenize(self->engine, &request, err);
}

static bool find_opening(evaluation *self, stk_error *err)
{
    stk_prompt *bare = tokenize(self, "a", 1, false, err);
    stk_prompt *framed = bare ? tokenize(self, "a", 1, true, err) : NULL;
    bool found = framed != NULL;
    bool opens = found && bare->token_count > 0 && framed->token_count > bare->token_count &&
                 framed->tokens[0] != bare->tokens[0];
    self->opening = opens ? framed->tokens[0] : NO_TOKEN;
    stk_free(bare);
    stk_free(framed);
    return found;
}

static bool cut_text(evaluation *self, const buffer *text, int requested_length, stk_error *err)
{
    stk_model_info *info = stk_model_describe(self->engine, NULL, err);
    if (!info)
        return false;
    int longest = info->max_request_tokens;
    stk_free(info);
    if (requested_length > longest)
        return FAIL(err, STK_INVALID, "--window %d is more than the %d tokens that the model takes",
                    requested_length, longest);
    self->text = find_opening(self, err) ? tokenize(self, buffer_text(text), text->length, false, err) : NULL;
    if (!self->text)
        return false;
    int token_count = self->text->token_count;
    self->window_length =
        MIN(requested_length ? requested_length : MIN(DEFAULT_WINDOW, longest), token_count);
    if (self->window_length < SHORTEST_WINDOW)
        return FAIL(err, STK_INVALID, "the text has %d tokens, and needs at least %d", token_count,
                    SHORTEST_WINDOW);
    self->window_count = token_count / self->window_length;
    self->window = calloc((size_t)self->window_length, sizeof *self->window);
    return self->window || FAIL_NO_MEMORY(err);
}

static bool submit_window(evaluation *self, int index, stk_error *err)
{
    memcpy(self->window, self->text->tokens + (size_t)index * self->window_length,
           self->window_length * sizeof *self->window);
    if (self->opening != NO_TOKEN)
        self->window[0] = self->opening;
    stk_request request = STK_REQUEST_INIT;
    request.source = "perplexity";
    request.tokens = self->window;
    request.token_count = self->window_length;
    request.max_tokens = 0;
    request.prompt_logprobs = 0;
    return stk_submit(self->engine, &request, self->queue, NULL, err);
}

static bool score_windows(evaluation *self, stk_error *err)
{
    for (int submitted = 0, ended = 0; ended < self->window_count;) {
        for (; submitted < MIN(self->window_count, ended + WINDOWS_IN_FLIGHT); submitted++)
            if (!submit_window(self, submitted, err))
                return false;
        const stk_event *event = stk_queue_next(self->queue, -1);
        if (event->kind == STK_EVENT_END && event->status != STK_OK)
            return FAIL(err, event->status, "%s", event->message);
        ended += event->kind == STK_EVENT_END;
        if (event->kind != STK_EVENT_OUTPUT || !event->prompt_logprobs)
            continue;
        for (int i = self->window_length / 2 + 1; i < self->window_length; i++) {
            double loss = -event->prompt_logprobs[i].token.logprob;
            self->sum += loss;
            self->squares += loss * loss;
            self->scored_count++;
        }
    }
    return true;
}

static int print_result(const evaluation *self, bool as_json)
{
    double count = (double)self->scored_count;
    double mean = self->sum / count;
    double perplexity = exp(mean);
    double error = perplexity * sqrt(fmax(self->squares / count - mean * mean, 0) / fmax(count - 1, 1));
    if (!isfinite(perplexity + error))
        return report_failure(
            &(stk_error){STK_INVALID, "the model gives some token of the text no chance at all"});
    if (as_json)
        return print_json_result(json_pack("{sf sf sI si si}", "perplexity", perplexity, "standard_error",
                                           error, "scored_tokens", (json_int_t)self->scored_count, "windows",
                                           self->window_count, "window", self->window_length));
    printf("perplexity %.4f +/- %.4f, over %s tokens in %s of %d\n", perplexity, error,
           format_count(self->scored_count).text, format_counted(self->window_count, "window").text,
           self->window_length);
    return finish_output();
}

int perplexity_command(invocation *call)
{
    settings *chosen = &call->chosen;
    chosen->model.no_prefix_caching = true;
    stk_error err;
    buffer text = {0};
    evaluation self = {0};
    if (file_read_text(call->arguments[1], MAX_TEXT_BYTES, &text, &err))
        self.engine = stk_engine_open(&chosen->engine, &err);
    self.queue = self.engine ? stk_queue_open(&err) : NULL;
    bool scored = self.queue && load_model(self.engine, chosen, call->arguments[0], &err) &&
                  cut_text(&self, &text, chosen->window_length, &err) && score_windows(&self, &err);
    int status = scored ? print_result(&self, chosen->json) : report_failure(&err);
    stk_queue_close(self.queue);
    stk_engine_close(self.engine);
    stk_free(self.text);
    free(self.window);
    buffer_free(&text);
    return status;
}
