/* The requests that `stoker bench serve` sends: random prompts, perhaps after a shared prefix or a picture.
 */
#include "tui/cli/workload.h"

#include <png.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/hash.h"
#include "tui/image_file.h"

enum {
    FIRST_TOKEN = 32, /* the ids from here to the next are plain tokens in any vocabulary */
    TOKEN_END = 256,
    IMAGE_SIDE = 448,
    IMAGE_TILE = 8,
    CHANNELS = 3
};

/* Each is one token, with its space, for the usual tokenizers. */
static const char *const words[] = {"the",  "of",   "and",  "to",   "in",   "is",   "that", "it",
                                    "for",  "was",  "on",   "are",  "as",   "with", "they", "at",
                                    "time", "year", "work", "life", "hand", "part", "day",  "way",
                                    "new",  "good", "long", "old",  "see",  "make", "know", "take"};

static bool is_workload(const settings *chosen, const char *name)
{
    return strcmp(chosen->traffic.workload, name) == 0;
}

static bool is_chat(const settings *chosen)
{
    return is_workload(chosen, "image") || strcmp(chosen->traffic.endpoint, "chat") == 0;
}

const char *workload_path(const settings *chosen)
{
    return is_chat(chosen) ? "/v1/chat/completions" : "/v1/completions";
}

/* Tiles of random colours, so that no two pictures share a cache entry. */
static json_t *random_image(uint64_t seed)
{
    png_image image = {
        .version = PNG_IMAGE_VERSION, .width = IMAGE_SIDE, .height = IMAGE_SIDE, .format = PNG_FORMAT_RGB};
    png_alloc_size_t length = PNG_IMAGE_PNG_SIZE_MAX(image);
    size_t pixel_count = (size_t)IMAGE_SIDE * IMAGE_SIDE;
    unsigned char *pixels = malloc(pixel_count * CHANNELS + length);
    if (!pixels)
        return NULL;
    for (size_t i = 0; i < pixel_count; i++) {
        uint64_t colour =
            hash_mix(seed, i / IMAGE_SIDE / IMAGE_TILE * IMAGE_SIDE + i % IMAGE_SIDE / IMAGE_TILE);
        memcpy(pixels + i * CHANNELS, &colour, CHANNELS);
    }
    unsigned char *file = pixels + pixel_count * CHANNELS;
    json_t *url = png_image_write_to_memory(&image, file, &length, 0, pixels, 0, NULL)
                      ? image_data_url(&(buffer){.data = (char *)file, .length = length})
                      : NULL;
    free(pixels);
    return url;
}

/* Token ids for a completion, and words for a chat. */
static json_t *random_prompt(const settings *chosen, uint64_t shared_seed, uint64_t own_seed)
{
    int64_t shared_count = is_workload(chosen, "shared-prefix") ? chosen->traffic.prefix_length : 0;
    json_t *tokens = json_array();
    buffer text = {0};
    bool ok = tokens != NULL;
    for (int64_t i = 0; ok && i < shared_count + chosen->input_length; i++) {
        uint64_t bits = hash_mix(i < shared_count ? shared_seed : own_seed, (uint64_t)i);
        if (is_chat(chosen))
            buffer_printf(&text, "%s%s", i > 0 ? " " : "", words[bits % COUNT_OF(words)]);
        else
            ok = json_array_append_new(
                     tokens, json_integer(FIRST_TOKEN + (int)(bits % (TOKEN_END - FIRST_TOKEN)))) == 0;
    }
    json_t *prompt = !ok || text.failed ? NULL
                     : is_chat(chosen)  ? json_string(text.data)
                                        : json_incref(tokens);
    json_decref(tokens);
    buffer_free(&text);
    return prompt;
}

char *workload_body(const settings *chosen, const char *model_name, uint64_t seed, int index)
{
    uint64_t own_seed = hash_mix(seed, (uint64_t)index);
    json_t *prompt = random_prompt(chosen, ~seed, own_seed);
    if (is_workload(chosen, "image"))
        prompt = json_pack("[o {ss so}]", image_part(random_image(own_seed)), "type", "text", "text", prompt);
    if (is_chat(chosen))
        prompt = json_pack("[{ss so}]", "role", "user", "content", prompt);
    json_t *body =
        json_pack("{ss so si si sb sb s{sb}}", "model", model_name, is_chat(chosen) ? "messages" : "prompt",
                  prompt, "max_tokens", chosen->output_length, "temperature", 0, "ignore_eos", true, "stream",
                  true, "stream_options", "include_usage", true);
    char *text = json_text(body, JSON_COMPACT);
    json_decref(body);
    return text;
}
