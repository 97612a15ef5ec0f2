/* The images of a conversation. */
#include "engine/core/prompt_images.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "chat_templates/messages.h"
#include "mm/source.h"

bool prompt_images_are_likely(const served_model *served, const stk_request *params)
{
    return served->processor && params->messages && strstr(params->messages, "\"image");
}

/* The root is secret, so nobody can make two files that share a key. */
static uint64_t key_of(digest content, uint64_t root_key)
{
    uint64_t key;
    digest_add(&content, &root_key, sizeof root_key);
    memcpy(&key, content.bytes, sizeof key);
    return key;
}

static bool add_image(prompt_images *self, prepared_image *prepared, const buffer *file, uint64_t root_key,
                      stk_error *err)
{
    digest content = {0};
    digest_add(&content, file->data, file->length);
    for (int i = 0; i < prepared->tile_count; i++) {
        digest_add(&content, &i, sizeof i);
        if (!tile_list_add(&self->tiles, &prepared->tiles[i], key_of(content, root_key), &content))
            return FAIL_NO_MEMORY(err);
        prepared->tiles[i].picture = (image){0};
    }
    self->tile_ends[self->count] = self->tiles.count;
    self->texts[self->count++] = prepared->text;
    prepared->text = (buffer){0};
    return true;
}

static const json_t *url_of(const json_t *part)
{
    static const char *const keys[] = {"image_url", "image", "url"};
    const json_t *url = NULL;
    for (size_t i = 0; !url && i < COUNT_OF(keys); i++)
        url = json_member(part, keys[i]);
    return json_is_object(url) ? json_member(url, "url") : url;
}

static bool read_part(prompt_images *self, const served_model *served, const stk_request *params,
                      const json_t *part, uint64_t root_key, stk_error *err)
{
    const json_t *url = url_of(part);
    if (!served->processor)
        return FAIL(err, STK_UNSUPPORTED, "%s takes no images; choose a vision model",
                    served->options->served_name);
    if (!json_is_string(url))
        return FAIL(err, STK_INVALID,
                    "an image part needs image_url, as a string or as an object with a url");
    if (self->count == STK_MAX_IMAGES)
        return FAIL(err, STK_INVALID, "a prompt may have up to %d images", STK_MAX_IMAGES);
    media_policy policy = {.local_path = params->allowed_local_media_path,
                           .domains = params->allowed_media_domains};
    buffer file = {0};
    image decoded = {0};
    prepared_image prepared = {0};
    bool ok = image_source_read(json_string_value(url), json_string_length(url), &policy, &file, err) &&
              image_decode(file.data, file.length, &decoded, err) &&
              image_prepare(served->processor, &decoded, &prepared, err) &&
              add_image(self, &prepared, &file, root_key, err);
    prepared_image_free(&prepared);
    image_free(&decoded);
    buffer_free(&file);
    return ok;
}

bool prompt_images_read(prompt_images *self, const served_model *served, const stk_request *params,
                        const json_t *messages, uint64_t root_key, stk_error *err)
{
    self->tiles.indivisible = served->info.vision.attends_both_ways;
    for (size_t turn = 0; turn < json_array_size(messages); turn++) {
        const json_t *parts = json_member(json_array_get(messages, turn), "content");
        for (size_t i = 0; i < json_array_size(parts); i++) {
            const json_t *part = json_array_get(parts, i);
            if (message_part_is_image(part) && !read_part(self, served, params, part, root_key, err))
                return FAIL_WITHIN(err, "messages[%zu]: content[%zu]", turn, i);
        }
    }
    return true;
}

/* Appends text of the template's own, and counts the placeholders in it. */
static void expand_stretch(const prompt_images *self, const char *placeholder, const char *text,
                           const char *end, int *found_count, buffer *out)
{
    size_t length = strlen(placeholder);
    for (const char *found; (found = memmem(text, (size_t)(end - text), placeholder, length));
         ++*found_count) {
        buffer_append(out, text, (size_t)(found - text));
        if (*found_count < self->count)
            buffer_append(out, self->texts[*found_count].data, self->texts[*found_count].length);
        text = found + length;
    }
    buffer_append(out, text, (size_t)(end - text));
}

bool prompt_images_expand(const prompt_images *self, const served_model *served, const chat_prompt *rendered,
                          chat_prompt *out, stk_error *err)
{
    const char *placeholder = image_processor_placeholder(served->processor);
    const char *text = buffer_text(&rendered->text);
    out->spans = calloc(rendered->span_count + 1, sizeof *out->spans);
    if (!out->spans)
        return FAIL_NO_MEMORY(err);
    int found_count = 0;
    size_t copied = 0;
    for (const text_span *span = rendered->spans; out->span_count < rendered->span_count; span++) {
        expand_stretch(self, placeholder, text + copied, text + span->start, &found_count, &out->text);
        size_t start = out->text.length;
        buffer_append(&out->text, text + span->start, span->end - span->start);
        out->spans[out->span_count++] = (text_span){start, out->text.length};
        copied = span->end;
    }
    expand_stretch(self, placeholder, text + copied, text + rendered->text.length, &found_count, &out->text);
    if (out->text.failed)
        return FAIL_NO_MEMORY(err);
    return found_count == self->count || FAIL(err, STK_INVALID,
                                              "the messages have %d images, and the chat template made a "
                                              "place (%s) for %d; put images in user "
                                              "messages",
                                              self->count, placeholder, found_count);
}

bool prompt_images_locate(prompt_images *self, const served_model *served, const token_list *tokens,
                          stk_error *err)
{
    int index = 0;
    int run = 0;
    bool sound = true;
    for (size_t at = 0; sound && at < tokens->count; at++) {
        bool is_image = tokens->ids[at] == served->image_token;
        sound = is_image ? index < self->tiles.count : run == 0;
        if (!sound || !is_image || ++run < self->tiles.spans[index].token_count)
            continue;
        self->tiles.spans[index++].start = (int)at + 1 - run;
        run = 0;
    }
    return (sound && index == self->tiles.count) ||
           FAIL(err, STK_INVALID,
                "the prompt's %s tokens are not those of its images; leave it out of the text",
                image_processor_token(served->processor));
}

int prompt_images_drop_before(prompt_images *self, int end)
{
    tile_list *tiles = &self->tiles;
    int dropped_count = 0;
    for (int i = 0; i < self->count && tiles->spans[dropped_count].start < end; i++) {
        dropped_count = self->tile_ends[i];
        end = MAX(end, image_span_end(&tiles->spans[dropped_count - 1]));
    }
    tile_list_remove(tiles, 0, dropped_count);
    for (int i = 0; i < tiles->count; i++)
        tiles->spans[i].start -= end;
    return end;
}

void prompt_images_free(prompt_images *self)
{
    tile_list_free(&self->tiles);
    for (int i = 0; i < self->count; i++)
        buffer_free(&self->texts[i]);
}
