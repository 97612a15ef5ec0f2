/* Drives chat templates: {"template"} or {"folder"} loads one, and {"messages"} renders it. */
#include "tests/drivers/driver.h"

#include "chat_templates/chat.h"

static json_t *render(const chat_template *template, const json_t *request, stk_error *err)
{
    chat_input input = {.messages = json_object_get(request, "messages"),
                        .tools = json_member(request, "tools"),
                        .kwargs = json_member(request, "kwargs"),
                        .add_generation_prompt = request_flag(request, "add_generation_prompt"),
                        .continue_final_message = request_flag(request, "continue_final_message")};
    chat_prompt prompt = {0};
    if (!(request_flag(request, "raw") ? chat_render_raw : chat_render)(template, &input, &prompt, err))
        return NULL;
    json_t *traced = json_array();
    for (size_t i = 0; i < prompt.span_count; i++)
        json_array_append_new(traced, json_stringn(prompt.text.data + prompt.spans[i].start,
                                                   prompt.spans[i].end - prompt.spans[i].start));
    json_t *answer =
        json_pack("{s:s%, s:o}", "text", buffer_text(&prompt.text), prompt.text.length, "traced", traced);
    chat_prompt_free(&prompt);
    return answer;
}

static json_t *handle(void *context, const json_t *request, stk_error *err)
{
    chat_template **current = context;
    size_t length;
    const char *source = request_text(request, "template", &length);
    const char *folder = request_text(request, "folder", NULL);
    if (source || folder) {
        chat_template_free(*current);
        *current =
            folder ? chat_template_load(folder, source, err) : chat_template_compile(source, length, err);
    }
    if (!*current)
        return NULL;
    return json_object_get(request, "messages") ? render(*current, request, err) : json_object();
}

int main(void)
{
    chat_template *current = NULL;
    driver_serve(handle, &current);
    chat_template_free(current);
    return 0;
}
