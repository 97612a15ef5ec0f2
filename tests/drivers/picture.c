/* Drives images: decodes the file {"path"}, resizes it if there is a {"size"}, and writes the pixels to
 * {"out"}. */
#include "tests/drivers/driver.h"

#include "base/file.h"
#include "mm/image.h"

enum {
    MAX_FILE_BYTES = 64 << 20
};

static bool resize(image *picture, const json_t *request, stk_error *err)
{
    const json_t *size = json_object_get(request, "size");
    if (!size)
        return true;
    image source = *picture;
    bool ok =
        image_resize(&source, (int)json_integer_value(json_array_get(size, 0)),
                     (int)json_integer_value(json_array_get(size, 1)),
                     (resample_filter)json_integer_value(json_object_get(request, "filter")), picture, err);
    image_free(&source);
    return ok;
}

static bool write_pixels(const image *picture, const char *path, stk_error *err)
{
    FILE *file = fopen(path, "wb");
    size_t count = (size_t)picture->width * (size_t)picture->height;
    bool is_written = file && fwrite(picture->pixels, IMAGE_CHANNELS, count, file) == count;
    return (file && fclose(file) == 0 && is_written) || FAIL(err, STK_IO, "cannot write %s", path);
}

static json_t *handle(void *context, const json_t *request, stk_error *err)
{
    (void)context;
    buffer file = {0};
    image picture = {0};
    bool ok = file_read(request_text(request, "path", NULL), MAX_FILE_BYTES, &file, err) &&
              image_decode(buffer_text(&file), file.length, &picture, err);
    ok = ok && resize(&picture, request, err) &&
         write_pixels(&picture, request_text(request, "out", NULL), err);
    json_t *answer = ok ? json_pack("{s:[i, i]}", "size", picture.width, picture.height) : NULL;
    image_free(&picture);
    buffer_free(&file);
    return answer;
}

int main(void)
{
    driver_serve(handle, NULL);
    return 0;
}
