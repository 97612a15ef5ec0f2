/* Drives image sources and processors. It reads {"url"} under {"local_path"} and {"domains"}, and writes to
 * {"out"} its bytes or, given a {"config"} and perhaps a {"folder"}, the values of its tiles. */
#include "tests/drivers/driver.h"

#include "mm/processor.h"
#include "mm/source.h"

static json_t *write_tiles(const image_processor *processor, const prepared_image *prepared, FILE *out)
{
    json_t *tiles = json_array();
    for (int i = 0; i < prepared->tile_count; i++) {
        const image_tile *tile = &prepared->tiles[i];
        size_t count = (size_t)tile->picture.width * (size_t)tile->picture.height * IMAGE_CHANNELS;
        for (size_t at = 0; at < count; at++)
            fwrite(&tile->levels->values[at % IMAGE_CHANNELS][tile->picture.pixels[at]], sizeof(float), 1,
                   out);
        json_array_append_new(
            tiles, json_pack("[i, i, i]", tile->picture.width, tile->picture.height, tile->token_count));
    }
    return json_pack("{s:o, s:s, s:s, s:s}", "tiles", tiles, "text", buffer_text(&prepared->text),
                     "placeholder", image_processor_placeholder(processor), "token",
                     image_processor_token(processor));
}

static json_t *prepare(const json_t *request, const buffer *file, FILE *out, stk_error *err)
{
    image_processor *processor =
        image_processor_load(request_text(request, "folder", NULL), json_member(request, "config"), err);
    image picture = {0};
    prepared_image prepared = {0};
    bool ok = processor && image_decode(buffer_text(file), file->length, &picture, err) &&
              image_prepare(processor, &picture, &prepared, err);
    json_t *answer = ok ? write_tiles(processor, &prepared, out) : NULL;
    prepared_image_free(&prepared);
    image_free(&picture);
    image_processor_free(processor);
    return answer;
}

static json_t *handle(void *context, const json_t *request, stk_error *err)
{
    (void)context;
    size_t length;
    const char *url = request_text(request, "url", &length);
    media_policy policy = {request_text(request, "local_path", NULL), request_text(request, "domains", NULL)};
    FILE *out = fopen(request_text(request, "out", NULL), "wb");
    if (!out) {
        error_set(err, STK_IO, "cannot write the output");
        return NULL;
    }
    buffer file = {0};
    json_t *answer = NULL;
    if (image_source_read(url, length, &policy, &file, err)) {
        if (json_member(request, "config"))
            answer = prepare(request, &file, out, err);
        else if (fwrite(buffer_text(&file), 1, file.length, out) == file.length)
            answer = json_object();
    }
    buffer_free(&file);
    fclose(out);
    return answer;
}

int main(void)
{
    driver_serve(handle, NULL);
    return 0;
}
