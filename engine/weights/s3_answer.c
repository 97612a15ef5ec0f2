/* S3's XML answers, through expat. */
#include "engine/weights/s3_answer.h"

#include <expat.h>
#include <limits.h>
#include <string.h>

#include "base/buffer.h"

enum {
    DEPTH_OF_ROOT = 1,
    DEPTH_OF_CHILD,
    DEPTH_OF_FIELD
};

typedef struct {
    const char *root;
    json_t *answer;
    json_t *item; /* the Contents that is open, borrowed; or NULL */
    int depth;
    buffer text;
    bool failed;
} reader;

static void on_start(void *context, const char *name, const char **attributes)
{
    (void)attributes;
    reader *self = context;
    buffer_free(&self->text);
    if (++self->depth == DEPTH_OF_ROOT)
        self->failed |= strcmp(name, self->root) != 0;
    if (self->depth != DEPTH_OF_CHILD || strcmp(name, "Contents") != 0)
        return;
    json_t *item = json_object();
    self->failed |= json_array_append_new(json_member(self->answer, "Contents"), item) != 0;
    self->item = self->failed ? NULL : item;
}

static void on_text(void *context, const char *text, int length)
{
    buffer_append(&((reader *)context)->text, text, (size_t)length);
}

static void on_end(void *context, const char *name)
{
    reader *self = context;
    json_t *owner = self->item ? self->item : self->answer;
    if (self->depth == (self->item ? DEPTH_OF_FIELD : DEPTH_OF_CHILD))
        self->failed |=
            self->text.failed || json_object_set_new(owner, name, json_string(buffer_text(&self->text))) != 0;
    if (self->depth-- == DEPTH_OF_CHILD)
        self->item = NULL;
}

json_t *s3_answer_parse(const char *text, size_t length, const char *root)
{
    reader self = {.root = root, .answer = json_pack("{s[]}", "Contents")};
    XML_Parser parser = self.answer && length <= INT_MAX ? XML_ParserCreate(NULL) : NULL;
    bool ok = parser != NULL;
    if (ok) {
        XML_SetUserData(parser, &self);
        XML_SetElementHandler(parser, on_start, on_end);
        XML_SetCharacterDataHandler(parser, on_text);
        ok = XML_Parse(parser, text, (int)length, XML_TRUE) == XML_STATUS_OK && !self.failed;
        XML_ParserFree(parser);
    }
    buffer_free(&self.text);
    if (!ok)
        json_decref(self.answer);
    return ok ? self.answer : NULL;
}
