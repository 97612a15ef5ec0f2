/* The known formats of reasoning and of tool calls. */
#include <string.h>

#include "base/array.h"
#include "base/buffer.h"
#include "chat_templates/reply_syntax.h"

#define NAME "\1"
#define ID "\2"
#define JSON_ARGUMENTS "\3"
#define JSON_CALL "\4"
#define PYTHON_ARGUMENTS "\5"
#define PARAMETERS "\6"
#define VALUE "\7"

#define DEEPSEEK_CALLS_BEGIN "<｜tool▁calls▁begin｜>"
#define DEEPSEEK_CALLS_END "<｜tool▁calls▁end｜>"
#define DEEPSEEK_CALL_BEGIN "<｜tool▁call▁begin｜>"
#define DEEPSEEK_CALL_END "<｜tool▁call▁end｜>"
#define DEEPSEEK_SEPARATOR "<｜tool▁sep｜>"
#define DEEPSEEK_TOKENS                                                                                      \
    {                                                                                                        \
        DEEPSEEK_CALLS_BEGIN, DEEPSEEK_CALLS_END, DEEPSEEK_CALL_BEGIN, DEEPSEEK_CALL_END, DEEPSEEK_SEPARATOR \
    }

/* The first whose signs a template shows is taken, so the more particular come first. */
static const tool_format tool_formats[] = {
    {.name = "gpt_oss",
     .signs = {"<|channel|>"},
     .opening = "",
     .call = "<|channel|>commentary to=functions." NAME " <|constrain|>json<|message|>" JSON_ARGUMENTS,
     .closing = "",
     .uses_channels = true},
    {.name = "qwen3_coder",
     .signs = {"<function=", "<parameter="},
     .marker = "<tool_call>",
     .opening = "",
     .call = "<tool_call>\n<function=" NAME ">\n" PARAMETERS "</function>\n</tool_call>",
     .separator = "\n",
     .closing = "",
     .parameter = "<parameter=" NAME ">\n" VALUE "\n</parameter>\n",
     .tokens = {"<tool_call>", "</tool_call>"}},
    {.name = "glm45",
     .signs = {"<arg_key>"},
     .marker = "<tool_call>",
     .opening = "",
     .call = "<tool_call>" NAME "\n" PARAMETERS "</tool_call>",
     .separator = "\n",
     .closing = "",
     .parameter = "<arg_key>" NAME "</arg_key>\n<arg_value>" VALUE "</arg_value>\n",
     .tokens = {"<tool_call>", "</tool_call>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"}},
    {.name = "hermes",
     .signs = {"<tool_call>"},
     .marker = "<tool_call>",
     .opening = "",
     .call = "<tool_call>\n" JSON_CALL "\n</tool_call>",
     .separator = "\n",
     .closing = "",
     .name_key = "name",
     .arguments_key = "arguments",
     .tokens = {"<tool_call>", "</tool_call>"}},
    {.name = "deepseek_v3",
     .signs = {DEEPSEEK_CALLS_BEGIN, "```json"},
     .marker = DEEPSEEK_CALLS_BEGIN,
     .opening = DEEPSEEK_CALLS_BEGIN,
     .call = DEEPSEEK_CALL_BEGIN "function" DEEPSEEK_SEPARATOR NAME "\n```json\n" JSON_ARGUMENTS
                                 "\n```" DEEPSEEK_CALL_END,
     .separator = "\n",
     .closing = DEEPSEEK_CALLS_END,
     .tokens = DEEPSEEK_TOKENS},
    {.name = "deepseek_v31",
     .signs = {DEEPSEEK_CALLS_BEGIN},
     .marker = DEEPSEEK_CALLS_BEGIN,
     .opening = DEEPSEEK_CALLS_BEGIN,
     .call = DEEPSEEK_CALL_BEGIN NAME DEEPSEEK_SEPARATOR JSON_ARGUMENTS DEEPSEEK_CALL_END,
     .separator = "",
     .closing = DEEPSEEK_CALLS_END,
     .tokens = DEEPSEEK_TOKENS},
    {.name = "kimi_k2",
     .signs = {"<|tool_calls_section_begin|>"},
     .marker = "<|tool_calls_section_begin|>",
     .opening = "<|tool_calls_section_begin|>",
     .call = "<|tool_call_begin|>functions." NAME ":" ID "<|tool_call_argument_begin|>" JSON_ARGUMENTS
             "<|tool_call_end|>",
     .separator = "",
     .closing = "<|tool_calls_section_end|>",
     .id_regex = "[0-9]{1,4}",
     .tokens = {"<|tool_calls_section_begin|>", "<|tool_call_begin|>", "<|tool_call_argument_begin|>",
                "<|tool_call_end|>", "<|tool_calls_section_end|>"}},
    {.name = "mistral_v11",
     .signs = {"[TOOL_CALLS]", "[CALL_ID]"},
     .marker = "[TOOL_CALLS]",
     .opening = "",
     .call = "[TOOL_CALLS]" NAME "[CALL_ID]" ID "[ARGS]" JSON_ARGUMENTS,
     .separator = "",
     .closing = "",
     .id_regex = "[A-Za-z0-9]{9}",
     .tokens = {"[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"}},
    {.name = "mistral_v13",
     .signs = {"[TOOL_CALLS]", "[ARGS]"},
     .marker = "[TOOL_CALLS]",
     .opening = "",
     .call = "[TOOL_CALLS]" NAME "[ARGS]" JSON_ARGUMENTS,
     .separator = "",
     .closing = "",
     .tokens = {"[TOOL_CALLS]", "[ARGS]"}},
    {.name = "mistral",
     .signs = {"[TOOL_CALLS]"},
     .marker = "[TOOL_CALLS]",
     .opening = "[TOOL_CALLS] [",
     .call = JSON_CALL,
     .separator = ", ",
     .closing = "]",
     .name_key = "name",
     .arguments_key = "arguments",
     .tokens = {"[TOOL_CALLS]"}},
    {.name = "granite",
     .signs = {"<|start_of_role|>", "tool"},
     .marker = "<|tool_call|>",
     .other_marker = "<tool_call>", /* what Granite 3.1 writes, whatever its template asks for */
     .marker_use = MARKER_USUAL,
     .opening = "<|tool_call|>[",
     .call = JSON_CALL,
     .separator = ", ",
     .closing = "]",
     .name_key = "name",
     .arguments_key = "arguments",
     .tokens = {"<|tool_call|>"}},
    {.name = "command_r",
     .signs = {"<|START_ACTION|>"},
     .marker = "<|START_ACTION|>",
     .opening = "<|START_ACTION|>[",
     .call = JSON_CALL,
     .separator = ", ",
     .closing = "]<|END_ACTION|>",
     .name_key = "tool_name",
     .arguments_key = "parameters",
     .tokens = {"<|START_ACTION|>", "<|END_ACTION|>"}},
    {.name = "lfm2",
     .signs = {"<|tool_call_start|>"},
     .marker = "<|tool_call_start|>",
     .opening = "<|tool_call_start|>[",
     .call = NAME PYTHON_ARGUMENTS,
     .separator = ", ",
     .closing = "]<|tool_call_end|>",
     .tokens = {"<|tool_call_start|>", "<|tool_call_end|>"}},
    {.name = "pythonic",
     .signs = {"func_name1("},
     .marker = "<|python_start|>",
     .marker_use = MARKER_RARE,
     .opening = "<|python_start|>[",
     .call = NAME PYTHON_ARGUMENTS,
     .separator = ", ",
     .closing = "]"},
    {.name = "llama3_json",
     .signs = {"ipython", "\"parameters\""},
     .marker = "<|python_tag|>",
     .marker_use = MARKER_RARE,
     .opening = "<|python_tag|>",
     .call = JSON_CALL,
     .separator = "; ",
     .closing = "",
     .name_key = "name",
     .arguments_key = "parameters",
     .tokens = {"<|python_tag|>"}},
};

static const char *const channel_tokens[] = {"<|start|>", "<|channel|>", "<|constrain|>", "<|message|>",
                                             "<|end|>",   "<|call|>",    "<|return|>",    NULL};

static const reasoning_format reasoning_formats[] = {
    {.name = "gpt_oss",
     .signs = {"<|channel|>"},
     .opening = "<|channel|>analysis<|message|>",
     .closing = "<|end|>",
     .after_closing = "<|start|>assistant",
     .answer_opening = "<|channel|>final<|message|>",
     .uses_channels = true},
    {.name = "granite",
     .signs = {"<response></response>"},
     .opening = "<think>",
     .closing = "</think>",
     .answer_opening = "<response>",
     .answer_closing = "</response>"},
    {.name = "think",
     .signs = {"<think>", "</think>"},
     .opening = "<think>",
     .closing = "</think>",
     .tokens = {"<think>", "</think>"}},
    {.name = "mistral",
     .signs = {"[THINK]"},
     .opening = "[THINK]",
     .closing = "[/THINK]",
     .tokens = {"[THINK]", "[/THINK]"}},
    {.name = "gemma4",
     .signs = {"<|channel>thought"},
     .opening = "<|channel>thought",
     .closing = "<channel|>",
     .tokens = {"<|channel>", "<channel|>"}},
    {.name = "command_r",
     .signs = {"<|START_THINKING|>"},
     .opening = "<|START_THINKING|>",
     .closing = "<|END_THINKING|>",
     .tokens = {"<|START_THINKING|>", "<|END_THINKING|>"}},
};

/* vLLM's names for the same formats. */
static const char *const aliases[][2] = {{"openai", "gpt_oss"},
                                         {"openai_gptoss", "gpt_oss"},
                                         {"qwen3_xml", "qwen3_coder"},
                                         {"llama4_json", "llama3_json"},
                                         {"llama4_pythonic", "pythonic"},
                                         {"deepseek_r1", "think"},
                                         {"qwen3", "think"}};

reply_format reply_format_infer(const char *template_source)
{
    reply_format format = {0};
    for (size_t i = 0; i < COUNT_OF(tool_formats) && !format.tools; i++) {
        const char *const *signs = tool_formats[i].signs;
        if (strstr(template_source, signs[0]) && (!signs[1] || strstr(template_source, signs[1])))
            format.tools = &tool_formats[i];
    }
    for (size_t i = 0; i < COUNT_OF(reasoning_formats) && !format.reasoning; i++) {
        const char *const *signs = reasoning_formats[i].signs;
        if (strstr(template_source, signs[0]) || (signs[1] && strstr(template_source, signs[1])))
            format.reasoning = &reasoning_formats[i];
    }
    return format;
}

static const char *format_name(bool of_tools, size_t index)
{
    if (index >= (of_tools ? COUNT_OF(tool_formats) : COUNT_OF(reasoning_formats)))
        return NULL;
    return of_tools ? tool_formats[index].name : reasoning_formats[index].name;
}

static bool override_one(reply_format *self, bool of_tools, const char *name, stk_error *err)
{
    if (!name || strcmp(name, "auto") == 0)
        return true;
    const char *own_name = name;
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        own_name = strcmp(name, aliases[i][0]) == 0 ? aliases[i][1] : own_name;
    size_t index = 0;
    while (format_name(of_tools, index) && strcmp(format_name(of_tools, index), own_name) != 0)
        index++;
    bool is_known = format_name(of_tools, index) != NULL;
    if (!is_known && strcmp(name, "none") != 0) {
        buffer known = {0};
        for (size_t i = 0; i < index; i++)
            buffer_printf(&known, ", %s", format_name(of_tools, i));
        error_set(err, STK_INVALID, "there is no %s format \"%s\"; choose from auto, none%s",
                  of_tools ? "tool-call" : "reasoning", name, buffer_text(&known));
        buffer_free(&known);
        return false;
    }
    if (of_tools)
        self->tools = is_known ? &tool_formats[index] : NULL;
    else
        self->reasoning = is_known ? &reasoning_formats[index] : NULL;
    return true;
}

bool reply_format_override(reply_format *self, const char *tools_name, const char *reasoning_name,
                           stk_error *err)
{
    return override_one(self, true, tools_name, err) && override_one(self, false, reasoning_name, err);
}

const char *reply_format_tools_name(reply_format format)
{
    return format.tools ? format.tools->name : "none";
}

const char *reply_format_reasoning_name(reply_format format)
{
    return format.reasoning ? format.reasoning->name : "none";
}

const char *reply_format_reasoning_end(reply_format format, bool has_grammar)
{
    if (!format.reasoning)
        return NULL;
    return format.reasoning->uses_channels && !has_grammar
               ? "<|end|><|start|>assistant<|channel|>final<|message|>"
               : format.reasoning->closing;
}

void reply_format_markers(reply_format format, const char *markers[REPLY_MAX_MARKERS])
{
    size_t count = 0;
    if ((format.tools && format.tools->uses_channels) ||
        (format.reasoning && format.reasoning->uses_channels)) {
        memcpy(markers, channel_tokens, sizeof channel_tokens);
        return;
    }
    for (size_t i = 0; format.tools && format.tools->tokens[i]; i++)
        markers[count++] = format.tools->tokens[i];
    for (size_t i = 0; format.reasoning && format.reasoning->tokens[i]; i++)
        markers[count++] = format.reasoning->tokens[i];
    markers[count] = NULL;
}

static const char *find_last(const char *text, size_t length, const char *part)
{
    const char *last = NULL;
    for (const char *at = text; (at = memmem(at, length - (size_t)(at - text), part, strlen(part)));)
        last = at++;
    return last;
}

/* An opening counts only in the last turn: a user may well ask about one. */
reasoning_state reasoning_state_after(const reasoning_format *format, const char *prompt, size_t length)
{
    static const char *const turn_signs[] = {"<|", "<｜", "_turn>", "[/INST]"};
    if (!format || !prompt)
        return format ? REASONING_AHEAD : REASONING_CLOSED;
    const char *end = prompt + length;
    const char *opening = find_last(prompt, length, format->opening);
    const char *closing = find_last(prompt, length, format->closing);
    bool is_open = opening && (!closing || closing < opening);
    if (!is_open && !closing)
        return REASONING_AHEAD;
    const char *rest = is_open ? opening + strlen(format->opening) : closing + strlen(format->closing);
    for (size_t i = 0; i < COUNT_OF(turn_signs); i++)
        if (memmem(rest, (size_t)(end - rest), turn_signs[i], strlen(turn_signs[i])))
            return REASONING_AHEAD;
    return is_open ? REASONING_OPEN : REASONING_CLOSED;
}
