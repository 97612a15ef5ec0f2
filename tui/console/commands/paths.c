/* Paths as they are typed, or as a terminal writes those of files that are dropped on it. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/user_folder.h"
#include "tui/console/commands/commands.h"

#define FILE_SCHEME "file://"

static void decode_file_url(char *word)
{
    const char *read = strchr(word + strlen(FILE_SCHEME), '/');
    for (; read && *read; read++) {
        if (*read == '%' && isxdigit((unsigned char)read[1]) && isxdigit((unsigned char)read[2])) {
            *word++ = (char)strtol((char[]){read[1], read[2], '\0'}, NULL, 16);
            read += 2;
        } else {
            *word++ = *read;
        }
    }
    *word = '\0';
}

size_t path_read_word(char path[PATH_MAX], const char *text)
{
    char word[PATH_MAX] = "";
    size_t length = 0;
    char quote = '\0';
    const char *at = text;
    for (; *at && (quote || !isspace((unsigned char)*at)) && length < PATH_MAX - 1; at++) {
        if (quote ? *at == quote : *at == '\'' || *at == '"')
            quote = (char)(quote ? '\0' : *at);
        else if (*at == '\\' && !quote && at[1])
            word[length++] = *++at;
        else
            word[length++] = *at;
    }
    word[length] = '\0';
    if (length > strlen(FILE_SCHEME) && strncmp(word, FILE_SCHEME, strlen(FILE_SCHEME)) == 0)
        decode_file_url(word);
    bool is_whole = !quote && length < PATH_MAX - 1;
    return is_whole && user_path_expand(path, word, NULL) ? (size_t)(at - text) : 0;
}

bool path_resolve(char path[PATH_MAX], const char *typed, stk_error *err)
{
    if (!user_path_expand(path, typed, err))
        return false;
    char word[PATH_MAX];
    if (!path_is_file(path) && path_read_word(word, typed) == strlen(typed) && *typed)
        memcpy(path, word, strlen(word) + 1);
    return true;
}
