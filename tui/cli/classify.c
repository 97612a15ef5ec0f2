/* `stoker classify`: a label and probabilities for each image or text. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/file.h"
#include "base/utf8.h"
#include "tui/cli/class_window.h"
#include "tui/cli/command.h"
#include "tui/cli/input_files.h"
#include "tui/cli/output.h"
#include "tui/image_file.h"
#include "tui/labels.h"

enum {
    MAX_TEXT_BYTES = 256 << 20,
    LINES_INPUT_WIDTH = 40,
    MAX_INPUT_WIDTH = 60,
};

#define STANDARD_INPUT "-"

static bool add_text(class_window *window, const char *name, const char *text, size_t length, stk_error *err)
{
    class_input input = {.name = name, .text = text, .text_length = length};
    return class_window_add(window, &input, err);
}

/* Each line that is not blank is its own name. */
static bool add_lines(class_window *window, char *text, size_t length, stk_error *err)
{
    bool ok = true;
    for (char *line = text, *end; ok && line < text + length; line = end + 1) {
        end = memchr(line, '\n', (size_t)(text + length - line));
        end = end ? end : text + length;
        size_t line_length = (size_t)(end - line);
        line[line_length] = '\0';
        if (strspn(line, " \t") < line_length)
            ok = add_text(window, line, line, line_length, err);
    }
    return ok;
}

static bool add_problem(class_window *window, const char *name, const char *problem, stk_error *err)
{
    return class_window_add(window, &(class_input){.name = name, .problem = problem}, err);
}

static bool read_text(const char *path, buffer *text, stk_error *err)
{
    if (strcmp(path, STANDARD_INPUT) == 0)
        return read_input(text, err);
    return file_check_plain(path, err) && file_read_text(path, MAX_TEXT_BYTES, text, err);
}

static bool add_text_file(class_window *window, const classify_settings *chosen, const char *path,
                          stk_error *err)
{
    stk_error problem;
    buffer text = {0};
    bool ok;
    if (!read_text(path, &text, &problem))
        ok = add_problem(window, path, problem.message, err);
    else if (chosen->text)
        ok = add_problem(window, path, "--text goes with images, and this is not one", err);
    else if (chosen->by_lines)
        ok = text.length == 0 || add_lines(window, text.data, text.length, err);
    else
        ok = add_text(window, path, buffer_text(&text), text.length, err);
    buffer_free(&text);
    return ok;
}

static bool add_file(class_window *window, const classify_settings *chosen, const input_file *file,
                     stk_error *err)
{
    if (file->listing_error)
        return add_problem(window, file->path, strerror(file->listing_error), err);
    if (!file->is_image)
        return add_text_file(window, chosen, file->path, err);
    stk_error problem;
    class_input input = {.name = file->path,
                         .text = chosen->text,
                         .text_length = chosen->text ? strlen(chosen->text) : 0,
                         .image = image_file_part(file->path, &problem)};
    input.problem = input.image ? NULL : problem.message;
    bool ok = class_window_add(window, &input, err);
    json_decref(input.image);
    return ok;
}

static int input_width(const classify_settings *chosen, const input_files *files)
{
    size_t width = chosen->by_lines ? LINES_INPUT_WIDTH : strlen("INPUT");
    if (files->count == 0)
        width = MAX(width, strlen(chosen->text));
    for (size_t i = 0; i < files->count && !chosen->by_lines; i++)
        width = MAX(width, strlen(files->items[i].path));
    return (int)MIN(width, MAX_INPUT_WIDTH);
}

static bool classify_all(stk_engine *engine, const settings *chosen, const label_list *labels,
                         const input_files *files, stk_error *err)
{
    const classify_settings *own = &chosen->classify;
    class_window window = {.report = {.format = chosen->json ? REPORT_JSON
                                                : own->csv   ? REPORT_CSV
                                                             : REPORT_TABLE,
                                      .input_width = input_width(own, files)},
                           .settings = STK_REQUEST_INIT,
                           .total_count = own->by_lines ? 0 : files->count};
    window.settings.task = STK_TASK_CLASSIFY;
    window.settings.source = "classify";
    window.settings.labels = labels->count > 0 ? labels->names : NULL;
    window.settings.label_count = labels->count;
    window.settings.instruction = own->prompt;
    window.settings.truncate_prompt_tokens = own->truncate_prompt_tokens;
    bool ok = class_window_open(&window, engine, err);
    if (ok && files->count == 0)
        ok = add_text(&window, own->text, own->text, strlen(own->text), err);
    for (size_t i = 0; ok && i < files->count; i++)
        ok = add_file(&window, own, &files->items[i], err);
    ok = ok && class_window_drain(&window, err);
    class_window_close(&window);
    return ok &&
           (window.failed_count == 0 || FAIL(err, STK_INVALID, "%s of %s could not be classified",
                                             format_count((int64_t)window.failed_count).text,
                                             format_counted((int64_t)window.reported_count, "input").text));
}

static bool check_model(stk_engine *engine, const label_list *labels, const input_files *files,
                        stk_error *err)
{
    stk_model_info *info = stk_model_describe(engine, NULL, err);
    if (!info)
        return false;
    bool has_only_images = files->count > 0;
    for (size_t i = 0; i < files->count; i++)
        has_only_images &= files->items[i].is_image;
    bool ok = true;
    if (labels->count == 0 && strcmp(info->task, "generate") == 0)
        ok = FAIL(err, STK_INVALID, "%s has no classes of its own; name some with --labels", info->name);
    else if (has_only_images && !info->takes_images)
        ok =
            FAIL(err, STK_INVALID, "%s takes no images; smolvlm-256m is a small model that does", info->name);
    stk_free(info);
    return ok;
}

static bool check_usage(const invocation *call, label_list *labels, stk_error *err)
{
    const classify_settings *own = &call->chosen.classify;
    if (call->chosen.json && own->csv)
        return FAIL(err, STK_INVALID, "give --json or --csv, not both");
    if (own->labels && own->labels_file)
        return FAIL(err, STK_INVALID, "give --labels or --labels-file, not both");
    if (own->prompt && !own->labels && !own->labels_file)
        return FAIL(err, STK_INVALID, "--prompt is the question that --labels answer, and there are none");
    if (call->argument_count == 1 && !own->text && isatty(STDIN_FILENO))
        return FAIL(err, STK_INVALID,
                    "there is nothing to classify: name files, give --text, or pipe text in");
    if (!utf8_is_valid(own->text) || !utf8_is_valid(own->prompt))
        return FAIL(err, STK_INVALID, "--text and --prompt must be UTF-8");
    if (own->labels_file)
        return label_list_read(labels, own->labels_file, err);
    return !own->labels || label_list_parse(labels, own->labels, strlen(own->labels), err) ||
           FAIL_WITHIN(err, "--labels");
}

static bool gather_files(const invocation *call, input_files *files, stk_error *err)
{
    if (call->argument_count == 1 && !call->chosen.classify.text)
        return input_files_add(files, STANDARD_INPUT, err);
    for (int i = 1; i < call->argument_count; i++)
        if (!input_files_add(files, call->arguments[i], err))
            return false;
    if (files->passed_over_count > 0)
        print_note("passing over %s among the images",
                   format_counted((int64_t)files->passed_over_count, "other file").text);
    return true;
}

int classify_command(invocation *call)
{
    stk_error err;
    label_list labels = {0};
    input_files files = {0};
    int status;
    if (!check_usage(call, &labels, &err)) {
        status = report_usage("%s\nSee `stoker classify --help`.", err.message);
    } else {
        call->chosen.engine.max_queued_requests = INT_MAX; /* the window is the limit */
        stk_engine *engine =
            gather_files(call, &files, &err) ? stk_engine_open(&call->chosen.engine, &err) : NULL;
        bool ok = engine && load_model(engine, &call->chosen, call->arguments[0], &err) &&
                  check_model(engine, &labels, &files, &err) &&
                  classify_all(engine, &call->chosen, &labels, &files, &err);
        stk_engine_close(engine);
        status = ok ? finish_output() : report_failure(&err);
    }
    input_files_free(&files);
    label_list_free(&labels);
    return status;
}
