/* Probing a template with sample conversations. A shape suits the template if the sample's marked words come
 * out, and come out as text and not inside a printed list or a quoted string of JSON. */
#include "chat_templates/probe.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"

enum {
    MAX_PROBE_STEPS = 1000 * 1000
};

static const char sample_tools[] = "[{\"type\": \"function\", \"function\": {\"name\": \"f\", "
                                   "\"description\": \"d\", \"parameters\": {\"type\": "
                                   "\"object\", \"properties\": {\"x\": {\"type\": \"string\", "
                                   "\"description\": \"d\"}}, \"required\": [\"x\"]}}}]";
static const char sample_chat[] = "[{\"role\": \"system\", \"content\": \"PROBE_system\"},"
                                  " {\"role\": \"user\", \"content\": \"PROBE_user\"},"
                                  " {\"role\": \"assistant\", \"content\": \"PROBE_assistant\"},"
                                  " {\"role\": \"user\", \"content\": \"again\"}]";
static const char sample_tool_chat[] =
    "[{\"role\": \"user\", \"content\": \"question\"},"
    " {\"role\": \"assistant\", \"tool_calls\": [{\"id\": \"call_0123456789\", \"function\": {\"name\": "
    "\"f\","
    " \"arguments\": {\"x\": \"PROBE_argument\"}}}]},"
    " {\"role\": \"tool\", \"tool_call_id\": \"call_0123456789\", \"content\": \"PROBE_tool\"}]";

typedef struct {
    const char *messages;
    size_t skipped_count; /* of messages at the start */
    const char *tools;
    const char *mark;
} sample;

static bool shows_mark(const jinja_template *template, const message_shape *shape, sample trial)
{
    json_t *given = json_parse(trial.messages, strlen(trial.messages), NULL);
    for (size_t i = 0; i < trial.skipped_count; i++)
        json_array_remove(given, 0);
    json_t *messages = messages_normalize(given, shape, NULL);
    const char *tools_text = trial.tools ? trial.tools : shape->needs_tool_list ? "[]" : "null";
    json_t *tools = json_parse(tools_text, strlen(tools_text), NULL);
    json_t *empty = json_string("");
    jinja_variable variables[] = {
        {"messages", messages, false}, {"tools", tools, false},
        {"documents", NULL, false},    {"add_generation_prompt", json_true(), false},
        {"bos_token", empty, false},   {"eos_token", empty, false}};
    jinja_output out = {0};
    jinja_render(template, &(jinja_input){variables, COUNT_OF(variables), NULL, MAX_PROBE_STEPS}, &out, NULL);
    const char *text = buffer_text(&out.text);
    bool is_shown = strstr(text, trial.mark) && !strstr(text, "'text': '") && !strstr(text, "\"text\": \"") &&
                    !strstr(text, "\\\"PROBE_");
    buffer_free(&out.text);
    free(out.spans);
    json_decref(empty);
    json_decref(tools);
    json_decref(messages);
    json_decref(given);
    return is_shown;
}

static void probe_content(const jinja_template *template, message_shape *shape, message_role role,
                          sample trial)
{
    shape->content[role] = CONTENT_TEXT;
    bool takes_text = shows_mark(template, shape, trial);
    shape->content[role] = CONTENT_PARTS;
    bool takes_parts = shows_mark(template, shape, trial);
    shape->content[role] = !takes_parts ? CONTENT_TEXT : takes_text ? CONTENT_EITHER : CONTENT_PARTS;
}

/* Takes the first combination that works, the most usual first. */
static void probe_calls(const jinja_template *template, message_shape *shape)
{
    sample trial = {sample_tool_chat, 0, sample_tools, "PROBE_argument"};
    for (unsigned choice = 0; choice < 8; choice++) {
        message_shape candidate = *shape;
        candidate.needs_short_ids = choice & 1;
        candidate.needs_null_content = choice & 2;
        candidate.needs_text_arguments = choice & 4;
        if (shows_mark(template, &candidate, trial)) {
            *shape = candidate;
            return;
        }
    }
}

static bool mentions(const char *source, const char *const *spellings, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strstr(source, spellings[i]))
            return true;
    return false;
}

message_shape probe_message_shape(const jinja_template *template, const char *source)
{
    static const char *const developer[] = {"'developer'", "\"developer\""};
    static const char *const thinking[] = {"message.thinking", "['thinking']", "[\"thinking\"]"};
    message_shape shape = {.knows_developer = mentions(source, developer, COUNT_OF(developer)),
                           .reads_thinking = mentions(source, thinking, COUNT_OF(thinking))};
    sample plain = {sample_chat, 1, NULL, "PROBE_user"};
    if (!shows_mark(template, &shape, plain))
        shape.needs_tool_list = shows_mark(template, &(message_shape){.needs_tool_list = true}, plain);
    if (!shows_mark(template, &shape, plain))
        shape.content[ROLE_ASSISTANT] = CONTENT_PARTS; /* so that the answer does not spoil the next probe */
    probe_content(template, &shape, ROLE_USER, plain);
    probe_content(template, &shape, ROLE_ASSISTANT, (sample){sample_chat, 1, NULL, "PROBE_assistant"});
    probe_content(template, &shape, ROLE_SYSTEM, (sample){sample_chat, 0, NULL, "PROBE_system"});
    shape.content[ROLE_TOOL] = shape.content[ROLE_USER] == CONTENT_PARTS ? CONTENT_PARTS : CONTENT_TEXT;
    probe_calls(template, &shape);
    probe_content(template, &shape, ROLE_TOOL, (sample){sample_tool_chat, 0, sample_tools, "PROBE_tool"});
    return shape;
}
