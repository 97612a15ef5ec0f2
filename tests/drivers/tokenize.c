/* Drives the tokenizer: {"load"}, {"text"}, {"first"} or {"decode"}. */
#include "tests/drivers/driver.h"

#include "engine/text/detokenizer.h"

static json_t *take_ids(token_list *list)
{
    json_t *ids = json_array();
    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(ids, json_integer(list->ids[i]));
    free(list->ids);
    return ids;
}

static json_t *load(tokenizer **current, const char *folder, stk_error *err)
{
    tokenizer_free(*current);
    double start = cpu_seconds();
    *current = tokenizer_load(folder, err);
    if (!*current)
        return NULL;
    return json_pack("{s:f, s:i, s:i}", "seconds", cpu_seconds() - start, "size",
                     tokenizer_vocabulary_size(*current), "eos", tokenizer_eos_id(*current));
}

static json_t *encode(const tokenizer *source, const json_t *request, stk_error *err)
{
    const json_t *plain = json_object_get(request, "plain");
    text_span span = {(size_t)json_integer_value(json_array_get(plain, 0)),
                      (size_t)json_integer_value(json_array_get(plain, 1))};
    tokenizer_input input = {.add_special_tokens = request_flag(request, "special"),
                             .plain_spans = &span,
                             .plain_span_count = plain != NULL};
    input.text = request_text(request, "text", &input.length);
    token_list ids = {0};
    double start = cpu_seconds();
    if (!tokenizer_encode(source, &input, &ids, err)) {
        free(ids.ids);
        return NULL;
    }
    double seconds = cpu_seconds() - start;
    return json_pack("{s:f, s:o}", "seconds", seconds, "ids", take_ids(&ids));
}

static json_t *encode_framed(const tokenizer *source, const json_t *request, stk_error *err)
{
    framed_input input = {.max_tokens = (size_t)json_integer_value(json_object_get(request, "max_tokens"))};
    input.first = request_text(request, "first", &input.first_length);
    input.second = request_text(request, "second", &input.second_length);
    token_list ids = {0};
    token_list segments = {0};
    bool ok = tokenizer_encode_framed(source, &input, &ids, &segments, err);
    json_t *answer = json_pack("{s:o, s:o}", "ids", take_ids(&ids), "segments", take_ids(&segments));
    if (ok)
        return answer;
    json_decref(answer);
    return NULL;
}

/* The first `prompt_count` ids are the prompt. Each later one gives a chunk, and so does the finish. */
static json_t *decode(const tokenizer *source, const json_t *request)
{
    const json_t *list = json_object_get(request, "decode");
    size_t count = json_array_size(list);
    size_t prompt_count = (size_t)json_integer_value(json_object_get(request, "prompt_count"));
    int32_t *ids = calloc(count + 1, sizeof *ids);
    if (!ids)
        return NULL;
    for (size_t i = 0; i < count; i++)
        ids[i] = (int32_t)json_integer_value(json_array_get(list, i));
    const char *kept[] = {request_text(request, "keep", NULL), NULL};
    detokenizer state;
    detokenizer_init(&state, source, (detokenizer_options){request_flag(request, "skip_special"), kept}, ids,
                     prompt_count);
    json_t *chunks = json_array();
    for (size_t i = prompt_count; i <= count; i++) {
        buffer text = {0};
        if (i < count)
            detokenizer_push(&state, ids[i], &text);
        else
            detokenizer_finish(&state, &text);
        json_t *chunk = json_stringn(buffer_text(&text), text.length); /* NULL unless valid UTF-8 */
        json_array_append_new(chunks, chunk ? chunk : json_null());
        buffer_free(&text);
    }
    free(ids);
    return json_pack("{s:o}", "chunks", chunks);
}

static json_t *handle(void *context, const json_t *request, stk_error *err)
{
    tokenizer **current = context;
    if (json_member(request, "load"))
        return load(current, request_text(request, "load", NULL), err);
    if (json_member(request, "decode"))
        return decode(*current, request);
    return json_member(request, "first") ? encode_framed(*current, request, err)
                                         : encode(*current, request, err);
}

int main(void)
{
    tokenizer *current = NULL;
    driver_serve(handle, &current);
    tokenizer_free(current);
    return 0;
}
