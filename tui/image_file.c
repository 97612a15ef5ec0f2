/* Image files, as the parts of a message. */
#include "tui/image_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/array.h"
#include "base/base64.h"
#include "base/file.h"
#include "mm/image.h"
#include "mm/source.h"

bool path_is_image(const char *path)
{
    static const char *const endings[] = {".png", ".jpg",  ".jpeg", ".webp", ".gif",
                                          ".bmp", ".heic", ".avif", ".tif",  ".tiff"};
    const char *dot = strrchr(path, '.');
    for (size_t i = 0; dot && i < COUNT_OF(endings); i++)
        if (strcasecmp(dot, endings[i]) == 0)
            return true;
    FILE *file = path_is_file(path) ? fopen(path, "rbe") : NULL;
    if (!file)
        return false;
    char start[IMAGE_SIGNATURE_BYTES];
    size_t length = fread(start, 1, sizeof start, file);
    fclose(file);
    return image_media_type(start, length, NULL) != NULL;
}

bool image_file_read(const char *path, buffer *out, stk_error *err)
{
    return file_check_plain(path, err) && file_read(path, IMAGE_MAX_FILE_BYTES, out, err) &&
           (image_media_type(buffer_text(out), out->length, err) || FAIL_WITHIN(err, "%s", path));
}

json_t *image_data_url(const buffer *bytes)
{
    buffer text = {0};
    buffer_printf(&text, "data:%s;base64,", image_media_type(bytes->data, bytes->length, NULL));
    base64_encode(bytes->data, bytes->length, &text);
    json_t *url = text.failed ? NULL : json_stringn_nocheck(text.data, text.length);
    buffer_free(&text);
    return url;
}

json_t *image_part(json_t *url)
{
    return json_pack("{s:s, s:{s:o}}", "type", "image_url", "image_url", "url", url);
}

json_t *image_file_part(const char *path, stk_error *err)
{
    buffer bytes = {0};
    json_t *part = NULL;
    if (image_file_read(path, &bytes, err) && !(part = image_part(image_data_url(&bytes))))
        (void)FAIL_NO_MEMORY(err);
    buffer_free(&bytes);
    return part;
}

json_t *user_message(const json_t *image_parts, const char *text, size_t length)
{
    if (json_array_size(image_parts) == 0)
        return json_pack("{s:s, s:s%}", "role", "user", "content", text, length);
    json_t *parts = json_copy((json_t *)image_parts);
    if (length > 0 &&
        json_array_append_new(parts, json_pack("{s:s, s:s%}", "type", "text", "text", text, length)) != 0) {
        json_decref(parts);
        return NULL;
    }
    return json_pack("{s:s, s:o}", "role", "user", "content", parts);
}

const char *problem_of_part(const char *message, int *part)
{
    char digits[8];
    int length = 0;
    bool has_place =
        sscanf(message, "messages[%*[0-9]]: content[%7[0-9]]: %n", digits, &length) == 1 && length > 0;
    *part = has_place ? (int)strtol(digits, NULL, 10) : -1;
    return message + length;
}
