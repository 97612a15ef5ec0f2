/* The images of a message. */
#include "tui/console/store/picture.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/array.h"
#include "base/utf8.h"
#include "mm/source.h"
#include "tui/image_file.h"

enum {
    THUMBNAIL_SIDE = 64
};

static void release(picture *self)
{
    if (--self->reference_count > 0)
        return;
    json_decref(self->name);
    json_decref(self->url);
    image_free(&self->thumbnail);
    free(self);
}

/* Takes both references. */
static picture *add(picture_list *self, json_t *name, json_t *url, stk_error *err)
{
    picture *added = self->count < STK_MAX_IMAGES && name && url ? malloc(sizeof *added) : NULL;
    if (added) {
        *added = (picture){.reference_count = 1, .name = name, .url = url};
        return self->items[self->count++] = added;
    }
    if (self->count == STK_MAX_IMAGES)
        error_set(err, STK_INVALID, "a message takes up to %d images", STK_MAX_IMAGES);
    else
        (void)FAIL_NO_MEMORY(err);
    json_decref(name);
    json_decref(url);
    return NULL;
}

static bool decode(picture *self, const buffer *bytes, stk_error *err)
{
    image whole;
    if (!image_decode(buffer_text(bytes), bytes->length, &whole, err))
        return false;
    self->width = whole.width;
    self->height = whole.height;
    bool ok = image_resize(&whole, MIN(whole.width, THUMBNAIL_SIDE), MIN(whole.height, THUMBNAIL_SIDE),
                           RESAMPLE_BILINEAR, &self->thumbnail, err);
    image_free(&whole);
    return ok;
}

void picture_look(picture *self)
{
    if (self->is_seen)
        return;
    self->is_seen = true;
    buffer bytes = {0};
    if (image_source_read(json_string_value(self->url), json_string_length(self->url), &(media_policy){0},
                          &bytes, NULL))
        decode(self, &bytes, NULL);
    buffer_free(&bytes);
}

bool pictures_add_file(picture_list *self, const char *path, stk_error *err)
{
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    buffer bytes = {0};
    picture *added = NULL;
    if (image_file_read(path, &bytes, err))
        added =
            add(self, json_stringn(name, utf8_valid_prefix(name, strlen(name))), image_data_url(&bytes), err);
    bool ok = added && (decode(added, &bytes, err) || FAIL_WITHIN(err, "%s", path));
    if (ok)
        added->is_seen = true;
    else if (added)
        release(self->items[--self->count]);
    buffer_free(&bytes);
    return ok;
}

bool pictures_add_part(picture_list *self, const json_t *part, json_t *name)
{
    json_t *given = json_member(part, "image_url");
    json_t *url = json_is_object(given) ? json_member(given, "url") : given;
    return json_is_string(url) && strncasecmp(json_string_value(url), "data:", strlen("data:")) == 0 &&
           add(self, json_is_string(name) ? json_incref(name) : json_string("image"), json_incref(url), NULL);
}

void pictures_share(picture_list *self, const picture_list *others)
{
    for (int i = 0; i < others->count && self->count < STK_MAX_IMAGES; i++) {
        bool has_it = false;
        for (int j = 0; j < self->count; j++)
            has_it |= self->items[j] == others->items[i];
        if (has_it)
            continue;
        others->items[i]->reference_count++;
        self->items[self->count++] = others->items[i];
    }
}

void pictures_free(picture_list *self)
{
    while (self->count > 0)
        release(self->items[--self->count]);
}

bool pictures_to_parts(const picture_list *self, json_t *parts)
{
    bool ok = true;
    for (int i = 0; ok && i < self->count; i++)
        ok = json_array_append_new(parts, image_part(json_incref(self->items[i]->url))) == 0;
    return ok;
}

json_t *pictures_names(const picture_list *self)
{
    json_t *names = json_array();
    for (int i = 0; i < self->count; i++) {
        if (json_array_append(names, self->items[i]->name) != 0) {
            json_decref(names);
            return NULL;
        }
    }
    return names;
}
