/* What the program's own commands need of the engine beyond stoker.h. */
#include "engine/tools.h"

#include <stdio.h>

#include "base/file.h"
#include "engine/core/runner.h"
#include "engine/parallel/ranks.h"

typedef struct {
    double bytes_per_second;
    stk_error *err;
    bool ok;
} measurement;

static void measure(stk_engine *engine, void *context)
{
    measurement *result = context;
    for (runner *one = engine->runners; one; one = one->next)
        runner_drain(one);
    result->ok = engine->target.ops->measure_read_bandwidth(engine->target.dev, &result->bytes_per_second,
                                                            result->err);
}

bool tools_measure_read_bandwidth(stk_engine *engine, double *bytes_per_second, stk_error *err)
{
    measurement result = {.err = err};
    step_loop_call(engine, measure, &result);
    *bytes_per_second = result.bytes_per_second;
    return result.ok;
}

void tools_hurry_ranks(stk_engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    if (engine->ranks && engine->unfinished_requests > 0)
        engine->ranks->guard.hurried = true;
    pthread_mutex_unlock(&engine->lock);
}

bool tools_find_mpi(char name[TOOLS_NAME_BYTES], stk_error *err)
{
    const mpi_table *mpi = meeting_find_mpi(err);
    if (mpi)
        mpi->name_library(name, TOOLS_NAME_BYTES);
    return mpi != NULL;
}

bool tools_find_nccl(stk_engine *engine, char name[TOOLS_NAME_BYTES], stk_error *err)
{
    const char *found = teams_find_nccl(engine->target.ops, err);
    return found && snprintf(name, TOOLS_NAME_BYTES, "%s", found) > 0;
}

static chat_template *find_template(const char *source, stk_error *err)
{
    if (path_is_file(source))
        return chat_template_load(NULL, source, err);
    hub_location location;
    if (!hub_resolve(source, &(hub_options){.without_weights = true}, &location, err))
        return NULL;
    return chat_template_load(location.folder, NULL, err);
}

static bool read_input(const json_t *fields, chat_input *input, stk_error *err)
{
    const json_t *prompted = json_member(fields, "add_generation_prompt");
    *input =
        (chat_input){.messages = json_member(fields, "messages"),
                     .tools = json_member(fields, "tools"),
                     .kwargs = json_member(fields, "kwargs"),
                     .add_generation_prompt = json_is_true(prompted),
                     .continue_final_message = json_is_true(json_member(fields, "continue_final_message"))};
    if (json_is_array(input->messages) && (!input->tools || json_is_array(input->tools)) &&
        (!input->kwargs || json_is_object(input->kwargs)) && (!prompted || json_is_boolean(prompted)))
        return true;
    return FAIL(err, STK_INVALID,
                "the input must be an object with a list `messages`, and may have a list `tools`, an object "
                "`kwargs` and a boolean `add_generation_prompt`");
}

bool tools_render_template(const char *source, const char *input, size_t input_length, buffer *out,
                           stk_error *err)
{
    json_t *fields = json_parse(input, input_length, err);
    chat_input conversation;
    chat_template *template =
        fields && read_input(fields, &conversation, err) ? find_template(source, err) : NULL;
    chat_prompt rendered = {0};
    bool ok = template && chat_render_raw(template, &conversation, &rendered, err);
    if (ok)
        buffer_append(out, rendered.text.data, rendered.text.length);
    chat_prompt_free(&rendered);
    chat_template_free(template);
    json_decref(fields);
    return ok && (!out->failed || FAIL_NO_MEMORY(err));
}
