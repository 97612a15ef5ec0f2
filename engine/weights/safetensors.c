/* Reads the safetensors format: a 64-bit length, a JSON table of that length, then the tensors' bytes. */
#include "engine/weights/safetensors.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"

enum {
    LENGTH_BYTES = 8,
    MAX_HEADER_BYTES = 100 << 20
};

static bool read_exactly(int descriptor, uint64_t offset, size_t bytes, void *out, stk_error *err)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t count = pread(descriptor, (char *)out + done, bytes - done, (off_t)(offset + done));
        if (count == 0)
            return FAIL(err, STK_INVALID, "the file is cut short; download it again");
        if (count < 0 && errno != EINTR)
            return FAIL(err, STK_IO, "%s", strerror(errno));
        done += (size_t)MAX(count, 0);
    }
    return true;
}

/* 0 for a type that the format does not have. */
static uint64_t element_bytes(const char *type)
{
    static const struct {
        const char *name;
        uint64_t bytes;
    } types[] = {{"BOOL", 1}, {"U8", 1},  {"I8", 1},  {"F8_E4M3", 1}, {"F8_E5M2", 1}, {"F8_E8M0", 1},
                 {"I16", 2},  {"U16", 2}, {"F16", 2}, {"BF16", 2},    {"I32", 4},     {"U32", 4},
                 {"F32", 4},  {"I64", 8}, {"U64", 8}, {"F64", 8}};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (strcmp(type, types[i].name) == 0)
            return types[i].bytes;
    return 0;
}

static bool read_entry(json_t *entry, uint64_t data_start, uint64_t file_bytes, stored_tensor *tensor,
                       stk_error *err)
{
    json_t *shape = NULL;
    json_int_t start = 0;
    json_int_t end = 0;
    if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &tensor->type, "shape", &shape, "data_offsets",
                    &start, &end) != 0 ||
        !json_is_array(shape) || start < 0 || end < start)
        return json_was_starved() ? FAIL_NO_MEMORY(err) : FAIL(err, STK_INVALID, "its entry is malformed");
    if (json_array_size(shape) > MAX_TENSOR_RANK)
        return FAIL(err, STK_UNSUPPORTED, "it has more than %d dimensions", MAX_TENSOR_RANK);
    tensor->bytes = element_bytes(tensor->type);
    if (tensor->bytes == 0)
        return FAIL(err, STK_UNSUPPORTED, "its type %s is unknown", tensor->type);
    tensor->rank = (int)json_array_size(shape);
    for (int i = 0; i < tensor->rank; i++) {
        const json_t *size = json_array_get(shape, i);
        tensor->shape[i] = json_integer_value(size);
        if (!json_is_integer(size) || tensor->shape[i] < 0 ||
            __builtin_mul_overflow(tensor->bytes, (uint64_t)tensor->shape[i], &tensor->bytes))
            return FAIL(err, STK_INVALID, "its shape is malformed");
    }
    if (tensor->bytes != (uint64_t)(end - start))
        return FAIL(err, STK_INVALID, "its shape needs %" PRIu64 " bytes, and it has %lld", tensor->bytes,
                    end - start);
    if ((uint64_t)end > file_bytes - data_start)
        return FAIL(err, STK_INVALID, "the file is cut short at %" PRIu64 " bytes; download it again",
                    file_bytes);
    tensor->offset = data_start + (uint64_t)start;
    return true;
}

static bool read_header_length(int descriptor, uint64_t file_bytes, uint64_t *length, stk_error *err)
{
    unsigned char start[LENGTH_BYTES];
    if (!read_exactly(descriptor, 0, sizeof start, start, err))
        return false;
    if (memcmp(start, "version ", sizeof start) == 0)
        return FAIL(err, STK_INVALID, "this is a git-lfs pointer, not the weights; run `git lfs pull`");
    *length = 0;
    for (int i = LENGTH_BYTES - 1; i >= 0; i--)
        *length = *length << 8 | start[i];
    if (*length == 0 || *length > MAX_HEADER_BYTES)
        return FAIL(err, STK_INVALID, "this is not a safetensors file");
    if (*length > file_bytes - LENGTH_BYTES)
        return FAIL(err, STK_INVALID, "the file is cut short; download it again");
    return true;
}

static bool read_table(safetensors_file *self, stk_error *err)
{
    struct stat status;
    if (fstat(self->descriptor, &status) != 0 || !S_ISREG(status.st_mode))
        return FAIL(err, STK_INVALID, "this is not a regular file");
    uint64_t length = 0;
    if (!read_header_length(self->descriptor, (uint64_t)status.st_size, &length, err))
        return false;
    char *text = malloc(length);
    if (!text)
        return FAIL_NO_MEMORY(err);
    if (read_exactly(self->descriptor, LENGTH_BYTES, length, text, err))
        self->header = json_parse(text, length, err);
    free(text);
    if (!self->header)
        return FAIL_WITHIN(err, "its table of tensors");
    if (!json_is_object(self->header))
        return FAIL(err, STK_INVALID, "this is not a safetensors file");

    self->tensors = calloc(json_object_size(self->header) + 1, sizeof *self->tensors);
    if (!self->tensors)
        return FAIL_NO_MEMORY(err);
    json_object_del(self->header, "__metadata__");
    for (void *at = json_object_iter(self->header); at; at = json_object_iter_next(self->header, at)) {
        stored_tensor *tensor = &self->tensors[self->tensor_count++];
        *tensor = (stored_tensor){.name = json_object_iter_key(at), .file = self};
        if (!read_entry(json_object_iter_value(at), LENGTH_BYTES + length, (uint64_t)status.st_size, tensor,
                        err))
            return FAIL_WITHIN(err, "tensor %s", tensor->name);
    }
    return true;
}

static bool open_file(safetensors_file *self, const char *path, stk_error *err)
{
    self->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (self->descriptor < 0)
        return FAIL(err, errno == ENOENT ? STK_NOT_FOUND : STK_IO, "%s", strerror(errno));
    self->path = strdup(path);
    return self->path ? read_table(self, err) : FAIL_NO_MEMORY(err);
}

safetensors_file *safetensors_open(const char *path, stk_error *err)
{
    safetensors_file *self = calloc(1, sizeof *self);
    if (self ? open_file(self, path, err) : FAIL_NO_MEMORY(err))
        return self;
    error_prefix(err, "%s", path);
    safetensors_close(self);
    return NULL;
}

void safetensors_close(safetensors_file *self)
{
    if (!self)
        return;
    if (self->descriptor >= 0)
        close(self->descriptor);
    json_decref(self->header);
    free(self->tensors);
    free(self->path);
    free(self);
}

bool safetensors_read(const stored_tensor *tensor, uint64_t offset, size_t bytes, void *out, stk_error *err)
{
    return read_exactly(tensor->file->descriptor, tensor->offset + offset, bytes, out, err) ||
           FAIL_WITHIN(err, "%s", tensor->file->path);
}
