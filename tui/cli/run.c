/* `stoker run`: one answer on stdout. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/utf8.h"
#include "engine/api/api.h"
#include "tui/cli/command.h"
#include "tui/cli/output.h"
#include "tui/image_file.h"
#include "tui/model_facts.h"

typedef struct {
    buffer text;
    json_t *images; /* a message's parts */
} question;

static bool gather_images(const text_list *paths, question *prompt, stk_error *err)
{
    prompt->images = json_array();
    for (int i = 0; i < paths->count; i++) {
        json_t *part = image_file_part(paths->items[i], err);
        if (!part)
            return false;
        if (json_array_append_new(prompt->images, part) != 0)
            return FAIL_NO_MEMORY(err);
    }
    return true;
}

static bool gather_prompt(const invocation *call, buffer *prompt, stk_error *err)
{
    const char *given = call->argument_count > 1 ? call->arguments[1] : "";
    if (!utf8_is_valid(given) || !utf8_is_valid(call->chosen.system))
        return FAIL(err, STK_INVALID, "the prompt is not UTF-8");
    buffer piped = {0};
    bool ok = isatty(STDIN_FILENO) || read_input(&piped, err);
    buffer_printf(prompt, "%s%s", given, *given && piped.length > 0 ? "\n\n" : "");
    buffer_append(prompt, buffer_text(&piped), piped.length);
    buffer_free(&piped);
    return ok && (!prompt->failed || FAIL_NO_MEMORY(err));
}

static json_t *make_messages(const char *system, const question *prompt)
{
    json_t *user = user_message(prompt->images, buffer_text(&prompt->text), prompt->text.length);
    return system ? json_pack("[{s:s, s:s}, o]", "role", "system", "content", system, user)
                  : json_pack("[o]", user);
}

/* The body of the request that an HTTP client would send. */
static char *make_body(const settings *chosen, const question *prompt, bool is_chat)
{
    json_t *body = is_chat ? json_pack("{s:o}", "messages", make_messages(chosen->system, prompt))
                           : json_pack("{s:s%}", "prompt", prompt->text.data, prompt->text.length);
    bool ok = body != NULL;
    for (const flag *entry = flag_table; ok && entry->name; entry++) {
        short_text value = entry->group == FLAGS_SAMPLING ? flag_value(entry, chosen) : (short_text){""};
        short_text field;
        snprintf(field.text, sizeof field.text, "%s", entry->name);
        for (char *dash; (dash = strchr(field.text, '-'));)
            *dash = '_';
        if (*value.text)
            ok = json_object_set_new(body, field.text, json_parse(value.text, strlen(value.text), NULL)) == 0;
    }
    char *text = ok ? json_text(body, 0) : NULL;
    json_decref(body);
    return text;
}

static bool print_object(stk_engine *engine, const settings *chosen, const question *prompt, bool is_chat,
                         stk_error *err)
{
    char *body = make_body(chosen, prompt, is_chat);
    if (!body)
        return FAIL_NO_MEMORY(err);
    buffer reply = {0};
    bool ok =
        api_post(engine, "run", is_chat ? "/v1/chat/completions" : "/v1/completions", body, &reply) == 200;
    if (ok) {
        puts(buffer_text(&reply));
    } else {
        json_t *refusal = json_parse(buffer_text(&reply), reply.length, NULL);
        const char *message = json_string_value(json_member(json_member(refusal, "error"), "message"));
        error_set(err, STK_INVALID, "%s", message ? message : "out of host memory");
        json_decref(refusal);
    }
    buffer_free(&reply);
    free(body);
    return ok;
}

/* Reasoning is no part of the answer, so only a person at a terminal sees it. */
static bool print_events(stk_queue *queue, stk_error *err)
{
    bool shows_reasoning = isatty(STDERR_FILENO);
    bool is_reasoning = false;
    char last = '\n';
    stk_finish finish = STK_FINISH_NONE;
    const stk_event *event;
    while ((event = stk_queue_next(queue, -1))->kind != STK_EVENT_END) {
        if (event->kind != STK_EVENT_OUTPUT)
            continue;
        if (shows_reasoning && event->reasoning_length > 0) {
            print_text(stderr, event->reasoning, event->reasoning_length);
            is_reasoning = true;
        }
        if (is_reasoning && (event->content_length > 0 || event->finish != STK_FINISH_NONE)) {
            fputs("\n\n", stderr);
            is_reasoning = false;
        }
        print_text(stdout, event->content, event->content_length);
        if (fflush(stdout) != 0)
            return true; /* finish_output reports it */
        if (event->content_length > 0)
            last = event->content[event->content_length - 1];
        finish = event->finish;
    }
    if (last != '\n')
        putchar('\n');
    if (finish == STK_FINISH_LENGTH && fflush(stdout) == 0)
        print_note("the reply was cut at its limit of %d tokens", event->output_token_count);
    return event->status == STK_OK || FAIL(err, event->status, "%s", event->message);
}

static bool print_answer(stk_engine *engine, const settings *chosen, const question *prompt, bool is_chat,
                         stk_error *err)
{
    stk_request request = STK_REQUEST_INIT;
    sampling_apply(&chosen->sampling, &request);
    request.source = "run";
    request.stream = true;
    char *messages = NULL;
    if (is_chat) {
        json_t *list = make_messages(chosen->system, prompt);
        request.messages = messages = json_text(list, 0);
        json_decref(list);
        if (!messages)
            return FAIL_NO_MEMORY(err);
    } else {
        request.text = prompt->text.data;
        request.text_length = prompt->text.length;
    }
    stk_queue *queue = stk_queue_open(err);
    bool ok = queue && stk_submit(engine, &request, queue, NULL, err) && print_events(queue, err);
    stk_queue_close(queue);
    free(messages);
    return ok;
}

static bool blame_image(const text_list *paths, stk_error *err)
{
    stk_error given = *err;
    int part;
    const char *problem = problem_of_part(given.message, &part);
    if (part >= 0 && part < paths->count)
        error_set(err, given.status, "%s: %s", paths->items[part], problem);
    return false;
}

static bool answer(stk_engine *engine, invocation *call, const question *prompt, stk_error *err)
{
    settings *chosen = &call->chosen;
    const char *source = call->argument_count > 0 ? call->arguments[0] : default_model_name(engine, chosen);
    stk_model_info *info =
        load_model(engine, chosen, source, err) ? stk_model_describe(engine, NULL, err) : NULL;
    if (!info)
        return false;
    /* With a system prompt or an image, the engine explains that a template is needed. */
    bool is_chat =
        info->has_chat_template || !info->has_tokenizer || chosen->system || chosen->images.count > 0;
    chosen->sampling = sampling_for_chat(info, chosen->sampling);
    stk_free(info);
    if (!is_chat)
        print_note("%s has no chat template, so it continues the prompt as plain text", source);
    return (chosen->json ? print_object : print_answer)(engine, chosen, prompt, is_chat, err) ||
           blame_image(&chosen->images, err);
}

int run_command(invocation *call)
{
    stk_error err;
    question prompt = {0};
    int status;
    if (!gather_images(&call->chosen.images, &prompt, &err) || !gather_prompt(call, &prompt.text, &err)) {
        status = report_failure(&err);
    } else if (prompt.text.length == 0 && call->chosen.images.count == 0) {
        status = report_usage("there is no prompt: give one after the model, or pipe one in");
    } else {
        stk_engine *engine = stk_engine_open(&call->chosen.engine, &err);
        status = engine && answer(engine, call, &prompt, &err) ? finish_output() : report_failure(&err);
        stk_engine_close(engine);
    }
    buffer_free(&prompt.text);
    json_decref(prompt.images);
    return status;
}
