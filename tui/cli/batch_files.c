/* The two files of `stoker batch`. */
#include "tui/cli/batch_files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "base/file.h"
#include "base/random.h"

enum {
    ID_LETTERS = 24,
    STATUS_OK = 200,
    CHUNK_BYTES = 1 << 16,
    MAX_LINE_BYTES = 32 << 20
};

static const char row_start[] = "{\"id\":\"batch_req_";

static bool fail_on(const char *action, const char *path, stk_error *err)
{
    return FAIL(err, STK_IO, "cannot %s %s: %s", action, path, strerror(errno));
}

static bool count_lines(FILE *file, const char *path, uint64_t *count, stk_error *err)
{
    char chunk[CHUNK_BYTES];
    ++*count;
    for (size_t length; (length = fread(chunk, 1, sizeof chunk, file)) > 0;) {
        for (size_t i = 0; i < length; i++)
            *count += chunk[i] == '\n';
    }
    return (!ferror(file) && fseeko(file, 0, SEEK_SET) == 0) || fail_on("read", path, err);
}

static bool mark_row(batch_files *self, row_name name, row_state state, row_state *before, stk_error *err)
{
    /* No custom_id begins like this, since it is not UTF-8. */
    char by_number[sizeof "\xFF-9223372036854775808"];
    int length = snprintf(by_number, sizeof by_number, "\xFF%lld", (long long)name.line_number);
    uint8_t previous = ROW_NEW;
    bool ok = id_table_exchange(&self->ids, name.custom_id ? json_string_value(name.custom_id) : by_number,
                                name.custom_id ? json_string_length(name.custom_id) : (size_t)length,
                                (uint8_t)state, &previous, err);
    *before = previous;
    return ok;
}

bool batch_files_claim(batch_files *self, row_name name, row_state *before, stk_error *err)
{
    return mark_row(self, name, ROW_CLAIMED, before, err);
}

static bool note_row(batch_files *self, const char *text, size_t length, off_t offset, stk_error *err)
{
    bool is_ours = strncmp(text, row_start, MIN(length, strlen(row_start))) == 0;
    if (is_ours && text[length - 1] != '\n')
        return ftruncate(fileno(self->output), offset) == 0 || fail_on("mend", self->output_path, err);
    json_t *row = is_ours ? json_parse(text, length, NULL) : NULL;
    if (!row)
        return FAIL(err, STK_INVALID,
                    "%s holds something other than results to resume; choose another output",
                    self->output_path);
    json_t *custom_id = json_member(row, "custom_id");
    row_name name = {json_is_string(custom_id) ? custom_id : NULL,
                     json_integer_value(json_member(row, "line"))};
    row_state before;
    bool ok = mark_row(self, name, ROW_WRITTEN, &before, err);
    json_decref(row);
    return ok;
}

static bool note_rows(batch_files *self, stk_error *err)
{
    char *text = NULL;
    size_t capacity = 0;
    off_t offset = 0;
    bool ok = true;
    for (ssize_t length; ok && (length = getline(&text, &capacity, self->output)) > 0; offset += length)
        ok = note_row(self, text, (size_t)length, offset, err);
    free(text);
    return ok && ((feof(self->output) && fseeko(self->output, 0, SEEK_END) == 0) ||
                  fail_on("read", self->output_path, err));
}

static bool open_input(batch_files *self, uint64_t *line_count, stk_error *err)
{
    struct stat status;
    if (stat(self->input_path, &status) != 0)
        return fail_on("open", self->input_path, err);
    if (!S_ISREG(status.st_mode))
        return FAIL(err, STK_INVALID, "%s is not a plain file, which the input must be", self->input_path);
    self->input = fopen(self->input_path, "re");
    if (!self->input)
        return fail_on("open", self->input_path, err);
    self->input_bytes = (uint64_t)status.st_size;
    char mark[3] = "";
    if (pread(fileno(self->input), mark, 2, 0) == 2 &&
        (strcmp(mark, "\xFF\xFE") == 0 || strcmp(mark, "\xFE\xFF") == 0))
        memcpy(self->utf16_mark, mark, sizeof self->utf16_mark);
    return count_lines(self->input, self->input_path, line_count, err);
}

bool batch_files_open(batch_files *self, stk_error *err)
{
    uint64_t line_count = 0;
    if (!open_input(self, &line_count, err))
        return false;
    struct stat status;
    bool resumes = stat(self->output_path, &status) != 0 || S_ISREG(status.st_mode);
    self->output = fopen(self->output_path, resumes ? "a+e" : "ae");
    if (!self->output)
        return fail_on("open", self->output_path, err);
    if (resumes && flock(fileno(self->output), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return FAIL(err, STK_BUSY, "another stoker batch is writing %s", self->output_path);
    return (!resumes || count_lines(self->output, self->output_path, &line_count, err)) &&
           id_table_open(&self->ids, line_count, err) && (!resumes || note_rows(self, err));
}

bool batch_files_close(batch_files *self, stk_error *err)
{
    id_table_close(&self->ids);
    if (self->input)
        fclose(self->input);
    return !self->output || fclose(self->output) == 0 || fail_on("write", self->output_path, err);
}

bool batch_files_read(batch_files *self, batch_line *line, stk_error *err)
{
    buffer_truncate(&line->text, 0);
    line->bytes = 0;
    line->number++;
    line->fault.status = STK_OK;
    bool is_wide = self->utf16_mark[0] != 0;
    const char *newline = self->utf16_mark[0] == '\xFE' ? "\0\n" : "\n";
    size_t unit_bytes = is_wide ? 2 : 1;
    if (is_wide && line->number > 1)
        buffer_append(&line->text, self->utf16_mark, unit_bytes);
    char unit[2];
    for (size_t length; (length = fread_unlocked(unit, 1, unit_bytes, self->input)) > 0;) {
        line->bytes += length;
        if (length == unit_bytes && memcmp(unit, newline, length) == 0)
            break;
        if (line->bytes <= MAX_LINE_BYTES)
            buffer_append(&line->text, unit, length);
    }
    if (ferror(self->input))
        return fail_on("read", self->input_path, err);
    if (line->bytes > MAX_LINE_BYTES)
        error_set(&line->fault, STK_INVALID, "it is over the limit of %d MiB", MAX_LINE_BYTES >> 20);
    else
        text_decode(&line->text, &line->fault);
    return (!line->text.failed && line->fault.status != STK_NO_MEMORY) || FAIL_NO_MEMORY(err);
}

static json_t *error_of(int status, const char *body, size_t length)
{
    if (status == STATUS_OK)
        return json_null();
    json_t *reply = json_parse(body, length, NULL);
    const json_t *error = json_member(reply, "error");
    json_t *code = json_member(error, "code");
    json_t *summary = json_pack("{sO sO}", "code", code ? code : json_member(error, "type"), "message",
                                json_member(error, "message"));
    json_decref(reply);
    return summary;
}

bool batch_files_write(batch_files *self, row_name name, int status, const char *body, size_t length,
                       stk_error *err)
{
    char id[ID_LETTERS + 1];
    random_name(id, ID_LETTERS);
    json_t *fields = json_pack("{sO? sI so}", "custom_id", name.custom_id, "line",
                               (json_int_t)name.line_number, "error", error_of(status, body, length));
    char *members = json_text(fields, JSON_COMPACT | JSON_EMBED);
    json_decref(fields);
    if (!members)
        return FAIL_NO_MEMORY(err);
    fprintf(self->output,
            "%s%s\",%s,\"response\":{\"status_code\":%d,\"request_id\":\"req_%s\",\"body\":", row_start, id,
            members, status, id);
    free(members);
    fwrite(body, 1, length, self->output);
    fputs("}}\n", self->output);
    return (fflush(self->output) == 0 && !ferror(self->output)) || fail_on("write", self->output_path, err);
}
