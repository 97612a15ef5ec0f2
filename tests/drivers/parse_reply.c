/* Drives the reply parser: infers formats from {"template"}, and parses the {"pieces"} of a reply. */
#include "tests/drivers/driver.h"

#include "chat_templates/reply_parser.h"

/* The text of a delta is null unless it is valid UTF-8. */
static void record(void *context, const reply_delta *delta)
{
    json_array_append_new(context, json_pack("[i, i, o?]", (int)delta->kind, delta->call_index,
                                             json_stringn(delta->text, delta->length)));
}

static json_t *handle(void *context, const json_t *request, stk_error *err)
{
    (void)context;
    const char *source = request_text(request, "template", NULL);
    reply_parser_options options = {.format = reply_format_infer(source ? source : ""),
                                    .tools = json_member(request, "tools"),
                                    .sink = record};
    if (!reply_format_override(&options.format, request_text(request, "calls", NULL),
                               request_text(request, "reasoning", NULL), err))
        return NULL;
    options.prompt = request_text(request, "prompt", &options.prompt_length);
    json_t *deltas = options.context = json_array();
    reply_parser *parser = reply_parser_create(&options, err);
    const json_t *pieces = json_object_get(request, "pieces");
    bool ok = parser != NULL;
    for (size_t i = 0; ok && i < json_array_size(pieces); i++) {
        const json_t *piece = json_array_get(pieces, i);
        ok = reply_parser_push(parser, json_string_value(piece), json_string_length(piece), err);
    }
    size_t early_count = json_array_size(deltas);
    json_t *answer = NULL;
    if (ok && reply_parser_finish(parser, err))
        answer = json_pack("{s:O, s:i, s:i, s:s, s:s}", "deltas", deltas, "early_count", (int)early_count,
                           "call_count", reply_parser_call_count(parser), "calls",
                           reply_format_tools_name(options.format), "reasoning",
                           reply_format_reasoning_name(options.format));
    json_decref(deltas);
    reply_parser_free(parser);
    return answer;
}

int main(void)
{
    driver_serve(handle, NULL);
    return 0;
}
