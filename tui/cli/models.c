/* `stoker pull`, `list`, `show`, `rm` and `template`: the commands that run no model. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "engine/tools.h"
#include "tui/cli/command.h"
#include "tui/cli/output.h"
#include "tui/model_facts.h"

static bool show_download(void *context, const char *file, uint64_t done_bytes, uint64_t total_bytes)
{
    (void)context;
    progress_show("downloading", file, done_bytes, total_bytes);
    return true;
}

int pull_command(invocation *call)
{
    int status = EXIT_SUCCESS;
    for (int i = 0; i < call->argument_count; i++) {
        stk_error err;
        bool pulled = stk_local_pull(call->arguments[i], show_download, NULL, &err);
        progress_end();
        if (pulled)
            print_note("%s is ready", call->arguments[i]);
        else
            status = report_failure(&err);
    }
    return status;
}

int remove_command(invocation *call)
{
    int status = EXIT_SUCCESS;
    for (int i = 0; i < call->argument_count; i++) {
        stk_error err;
        if (stk_local_remove(call->arguments[i], &err))
            print_note("removed %s", call->arguments[i]);
        else
            status = report_failure(&err);
    }
    return status;
}

static json_t *list_as_json(stk_local_model *const *models)
{
    json_t *list = json_array();
    for (; *models; models++) {
        const stk_local_model *model = *models;
        json_t *entry =
            json_pack("{s:s, s:s?, s:b, s:s?, s:s, s:I, s:s}", "name", model->name, "alias", model->alias,
                      "downloaded", model->folder != NULL, "folder", model->folder, "task", model->task,
                      "bytes", (json_int_t)model->bytes, "description", model->description);
        if (json_array_append_new(list, entry) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static int print_list(stk_local_model *const *models)
{
    int name_width = (int)strlen("DOWNLOADED");
    int alias_width = (int)strlen("ALIAS");
    for (int i = 0; models[i]; i++) {
        name_width = MAX(name_width, (int)strlen(models[i]->name));
        alias_width = MAX(alias_width, models[i]->alias ? (int)strlen(models[i]->alias) : 0);
    }
    for (int i = 0; models[i]; i++) {
        const stk_local_model *model = models[i];
        if (i == 0 || !model->folder != !models[i - 1]->folder)
            printf("%s%-*s  %-*s  %8s  %-8s  %s\n", i ? "\n" : "", name_width,
                   model->folder ? "DOWNLOADED" : "SUGGESTED", alias_width, "ALIAS", "SIZE", "TASK",
                   model->folder ? "WHEN" : "NOTES");
        short_text age = format_age(model->modified_time);
        printf("%-*s  %-*s  %8s  %-8s  %s\n", name_width, model->name, alias_width,
               model->alias ? model->alias : "-", format_bytes(model->bytes).text, model->task,
               model->folder ? age.text : model->description);
    }
    return finish_output();
}

int list_command(invocation *call)
{
    stk_error err;
    stk_local_model **models = stk_local_list(&err);
    if (!models)
        return report_failure(&err);
    int status = call->chosen.json ? print_json_result(list_as_json(models)) : print_list(models);
    stk_free(models);
    return status;
}

static json_t *info_as_json(const stk_model_info *info)
{
    json_t *fields =
        json_pack("{s:s, s:s, s:s, s:s, s:s, s:s, s:b, s:b, s:b, s:s, s:s, s:b, s:s?, s:s?}", "name",
                  info->name, "folder", info->folder, "family", info->family, "task", info->task, "dtype",
                  info->dtype, "quantization", info->quantization, "fits", info->fits, "has_tokenizer",
                  info->has_tokenizer, "has_chat_template", info->has_chat_template, "tool_format",
                  info->tool_format, "reasoning_format", info->reasoning_format, "takes_images",
                  info->takes_images, "pooling", info->pooling, "speculation", info->speculation);
    const struct {
        const char *name;
        json_int_t value;
    } counts[] = {{"parameters", (json_int_t)info->parameter_count},
                  {"layers", info->layer_count},
                  {"vocabulary_size", info->vocabulary_size},
                  {"pooled_width", info->pooled_width},
                  {"max_model_len", info->max_model_len},
                  {"max_num_seqs", info->max_num_seqs},
                  {"max_num_batched_tokens", info->max_num_batched_tokens},
                  {"block_size", info->block_size},
                  {"weight_bytes", (json_int_t)info->weight_bytes},
                  {"kv_bytes_per_token", (json_int_t)info->kv_bytes_per_token},
                  {"kv_cache_tokens", info->kv_cache_tokens},
                  {"needed_bytes", (json_int_t)info->needed_bytes},
                  {"budget_bytes", (json_int_t)info->budget_bytes}};
    json_t *sampling = json_pack("{s:f, s:f, s:i, s:f, s:f}", "temperature", info->temperature, "top_p",
                                 info->top_p, "top_k", MAX(info->top_k, 0), "min_p", info->min_p,
                                 "repetition_penalty", info->repetition_penalty);
    bool ok = json_object_set_new(fields, "sampling", sampling) == 0;
    for (size_t i = 0; ok && i < COUNT_OF(counts); i++)
        ok = json_object_set_new(fields, counts[i].name, json_integer(counts[i].value)) == 0;
    if (!ok)
        json_decref(fields);
    return ok ? fields : NULL;
}

static int print_info(const stk_model_info *info)
{
    buffer facts = {0};
    describe_model(info, &facts);
    for (const char *line = buffer_text(&facts); *line;) {
        size_t name_length = strcspn(line, "\t");
        printf("%-10.*s", (int)name_length, line);
        line += name_length + (line[name_length] != '\0');
        size_t length = strcspn(line, "\n");
        print_text(stdout, line, length);
        putchar('\n');
        line += length + (line[length] != '\0');
    }
    buffer_free(&facts);
    return finish_output();
}

int show_command(invocation *call)
{
    stk_error err;
    stk_model_options options = call->chosen.model;
    options.source = call->arguments[0];
    stk_engine *engine = stk_engine_open(&call->chosen.engine, &err);
    stk_model_info *info = engine ? stk_model_inspect(engine, &options, &err) : NULL;
    int status = !info               ? report_failure(&err)
                 : call->chosen.json ? print_json_result(info_as_json(info))
                                     : print_info(info);
    stk_free(info);
    stk_engine_close(engine);
    return status;
}

int template_command(invocation *call)
{
    if (isatty(STDIN_FILENO))
        return report_usage("pipe in the JSON to render\nSee `stoker template --help`.");
    stk_error err;
    buffer input = {0};
    buffer rendered = {0};
    bool ok = read_input(&input, &err) &&
              tools_render_template(call->arguments[0], buffer_text(&input), input.length, &rendered, &err);
    if (ok)
        print_text(stdout, buffer_text(&rendered), rendered.length);
    buffer_free(&input);
    buffer_free(&rendered);
    return ok ? finish_output() : report_failure(&err);
}
