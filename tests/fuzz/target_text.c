/* Templates, replies and Markdown. */
#include <locale.h>
#include <string.h>

#include "base/array.h"
#include "base/utf8.h"
#include "chat_templates/chat.h"
#include "chat_templates/reply_parser.h"
#include "tests/fuzz/targets.h"
#include "tui/console/text/markdown.h"

static const char conversation[] =
    "{\"messages\": [{\"role\": \"system\", \"content\": \"Be brief.\"},"
    " {\"role\": \"user\", \"content\": [{\"type\": \"text\", \"text\": \"Z\\u00fcrich <|im_end|>?\"}]},"
    " {\"role\": \"assistant\", \"content\": \"\", \"reasoning_content\": \"Hm.\", \"tool_calls\": [{\"id\":"
    " \"abcdefghi\", \"type\": \"function\", \"function\": {\"name\": \"f\", \"arguments\": \"{}\"}}]},"
    " {\"role\": \"tool\", \"tool_call_id\": \"abcdefghi\", \"content\": \"7\"}],"
    " \"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"f\", \"description\": \"Counts.\","
    " \"parameters\": {\"type\": \"object\", \"properties\": {\"n\": {\"type\": \"integer\"}, \"s\": "
    "{\"type\": \"string\"}}}}}, {\"type\": \"function\", \"function\": {\"name\": \"g\"}}]}";

static json_t *sample(const char *key)
{
    static json_t *parsed;
    if (!parsed)
        parsed = json_parse(conversation, sizeof conversation - 1, NULL);
    HOLDS(parsed);
    return json_object_get(parsed, key);
}

void fuzz_jinja(const char *bytes, size_t length)
{
    stk_error problem;
    chat_template *compiled = chat_template_compile(bytes, length, &problem);
    chat_input input = {
        .messages = sample("messages"), .tools = sample("tools"), .add_generation_prompt = true};
    chat_prompt prompt = {0};
    if (compiled && chat_render(compiled, &input, &prompt, &problem)) {
        HOLDS(utf8_valid_prefix(buffer_text(&prompt.text), prompt.text.length) == prompt.text.length);
        for (size_t i = 0; i < prompt.span_count; i++) {
            text_span span = prompt.spans[i];
            HOLDS(span.start <= span.end && span.end <= prompt.text.length);
            HOLDS(i == 0 || prompt.spans[i - 1].end <= span.start);
        }
    }
    chat_prompt_free(&prompt);
    chat_template_free(compiled);
}

static void record_delta(void *context, const reply_delta *delta)
{
    buffer *parts = context;
    HOLDS(delta->length > 0 && utf8_valid_prefix(delta->text, delta->length) == delta->length);
    if (delta->kind == REPLY_TOOL_NAME)
        buffer_append_byte(&parts[REPLY_TOOL_ARGUMENTS], '\n');
    buffer_append(&parts[delta->kind], delta->text, delta->length);
}

static void parse_reply(reply_format format, const json_t *reply, bool whole, buffer *parts)
{
    reply_parser_options options = {
        .format = format, .prompt = "", .tools = sample("tools"), .sink = record_delta, .context = parts};
    reply_parser *parser = reply_parser_create(&options, NULL);
    HOLDS(parser);
    const char *text = json_string_value(reply);
    for (size_t left = json_string_length(reply), size; left > 0; text += size, left -= size) {
        uint32_t character;
        size = whole ? left : utf8_decode(text, left, &character);
        HOLDS(reply_parser_push(parser, text, size, NULL));
    }
    HOLDS(reply_parser_finish(parser, NULL));
    reply_parser_free(parser);
}

/* Takes [tool format, reasoning format, text]. How the text is cut changes nothing. */
void fuzz_reply(const char *bytes, size_t length)
{
    json_t *input = json_parse(bytes, length, NULL);
    reply_format format = {0};
    if (reply_format_override(&format, json_string_value(json_array_get(input, 0)),
                              json_string_value(json_array_get(input, 1)), NULL)) {
        buffer whole[REPLY_TOOL_ARGUMENTS + 1] = {0};
        buffer cut[REPLY_TOOL_ARGUMENTS + 1] = {0};
        parse_reply(format, json_array_get(input, 2), true, whole);
        parse_reply(format, json_array_get(input, 2), false, cut);
        for (size_t i = 0; i < COUNT_OF(whole); i++) {
            HOLDS(whole[i].length == cut[i].length);
            HOLDS(memcmp(buffer_text(&whole[i]), buffer_text(&cut[i]), cut[i].length) == 0);
            buffer_free(&whole[i]);
            buffer_free(&cut[i]);
        }
    }
    json_decref(input);
}

/* No control character reaches the screen. */
void fuzz_markdown(const char *bytes, size_t length)
{
    HOLDS(setlocale(LC_CTYPE, "C.UTF-8"));
    buffer text = {0};
    buffer_append(&text, bytes, utf8_valid_prefix(bytes, length));
    text_lines lines = {0};
    markdown_render(&lines, buffer_text(&text), text.length, 1, 4 + (int)(length % 80));
    for (size_t i = 0; i < lines.cells.count; i++)
        HOLDS(lines.cells.cells[i].character >= ' ');
    HOLDS(markdown_settled_length(buffer_text(&text), text.length) <= text.length);
    buffer code = {0};
    markdown_code_block(buffer_text(&text), text.length, 1, &code);
    buffer_free(&code);
    lines_free(&lines);
    buffer_free(&text);
}
