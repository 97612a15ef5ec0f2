/* A table is a JSON object from batch sizes to objects of six numbers. */
#include "engine/model/expert_table.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/embedded.h"
#include "base/file.h"
#include "base/json.h"
#include "base/user_folder.h"

#define USER_FOLDER "stoker/moe"
#define TILING_FORMAT "{si si si si si si}"
#define TILING_FIELDS(at)                                                                                    \
    "BLOCK_SIZE_M", at block_m, "BLOCK_SIZE_N", at block_n, "BLOCK_SIZE_K", at block_k, "GROUP_SIZE_M",      \
        at group_m, "num_warps", at warp_count, "num_stages", at stage_count

static const char *format_suffix(const quantization *format)
{
    switch (format->codes) {
    case CODES_FP8:
        if (!format->rounds_input)
            return ",dtype=fp8_w8a16";
        return format->group_columns ? ",dtype=fp8_w8a8,block_shape=[128,128]" : ",dtype=fp8_w8a8";
    case CODES_INT8:
        return format->rounds_input ? ",dtype=int8_w8a8" : ",dtype=int8_w8a16";
    case CODES_INT4:
        return ",dtype=int4_w4a16";
    case CODES_FP4:
        return ",dtype=mxfp4_w4a16";
    default:
        return "";
    }
}

void expert_table_name(char name[NAME_MAX], const matrix *up, const char *device_name)
{
    char card[128];
    snprintf(card, sizeof card, "%s", device_name);
    for (char *at = card; *at; at++)
        *at = isalnum((unsigned char)*at) || *at == '-' ? *at : '_';
    snprintf(name, NAME_MAX, "E=%d,N=%d,device_name=%s%s.json", up->expert_count, up->rows / 2, card,
             format_suffix(&up->quantized));
}

static bool read_entries(expert_table *self, json_t *entries, stk_error *err)
{
    for (void *at = json_object_iter(entries); at; at = json_object_iter_next(entries, at)) {
        const char *key = json_object_iter_key(at);
        if (strcmp(key, "triton_version") == 0) /* in tables that vLLM wrote */
            continue;
        char *end = NULL;
        long batch_size = strtol(key, &end, 10);
        if (*end || batch_size < 1 || batch_size > INT_MAX)
            return FAIL(err, STK_INVALID, "\"%s\" is not a batch size", key);
        if (self->count == MAX_TABLE_ENTRIES)
            return FAIL(err, STK_INVALID, "it has more than %d batch sizes", MAX_TABLE_ENTRIES);
        expert_tiling *tiling = &self->tilings[self->count];
        json_error_t problem;
        if (json_unpack_ex(json_object_iter_value(at), &problem, 0, TILING_FORMAT,
                           TILING_FIELDS(&tiling->)) != 0)
            return FAIL(err, STK_INVALID, "batch size %s: %s", key, problem.text);
        self->batch_sizes[self->count++] = (int)batch_size;
    }
    return true;
}

bool expert_table_read(expert_table *self, const char *name, stk_error *err)
{
    self->count = 0;
    char folder[PATH_MAX];
    char path[PATH_MAX];
    json_t *entries = NULL;
    if (user_path(folder, USER_CONFIG, USER_FOLDER, NULL) && path_join(path, folder, name, NULL) &&
        path_is_file(path)) {
        entries = json_read_object(path, err);
    } else {
        const char *text = path_join(path, "configs/moe", name, NULL) ? embedded_find(path) : NULL;
        if (!text)
            return true;
        entries = json_parse(text, strlen(text), err);
    }
    bool read = entries && (read_entries(self, entries, err) || FAIL_WITHIN(err, "%s", path));
    json_decref(entries);
    return read;
}

static bool write_entries(const expert_table *self, const char *path, stk_error *err)
{
    json_t *entries = json_object();
    bool built = true;
    for (int i = 0; built && i < self->count; i++) {
        char key[16];
        snprintf(key, sizeof key, "%d", self->batch_sizes[i]);
        built = json_object_set_new(entries, key,
                                    json_pack(TILING_FORMAT, TILING_FIELDS(self->tilings[i].))) == 0;
    }
    char draft[PATH_MAX + 32];
    snprintf(draft, sizeof draft, "%s.%d", path, (int)getpid());
    bool written = built && json_dump_file(entries, draft, JSON_INDENT(2)) == 0 && rename(draft, path) == 0;
    if (!written) {
        error_set(err, STK_IO, "cannot write %s: %s", path, strerror(errno));
        unlink(draft);
    }
    json_decref(entries);
    return written;
}

bool expert_table_write(const expert_table *self, const char *name, char path[PATH_MAX], stk_error *err)
{
    char folder[PATH_MAX];
    return user_path(folder, USER_CONFIG, USER_FOLDER, err) && folder_create(folder, 0755, err) &&
           path_join(path, folder, name, err) && write_entries(self, path, err);
}

expert_tiling expert_table_find(const expert_table *self, int row_count)
{
    int nearest = 0;
    for (int i = 1; i < self->count; i++)
        if (abs(self->batch_sizes[i] - row_count) < abs(self->batch_sizes[nearest] - row_count))
            nearest = i;
    return self->count ? self->tilings[nearest] : (expert_tiling){0};
}
