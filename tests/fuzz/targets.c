/* The table of targets, and the files that they share. */
#include "tests/fuzz/targets.h"

#include <dirent.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"

static char folder[PATH_MAX];

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    if (!value) {
        fprintf(stderr, "%s is not set; `make fuzz` sets it\n", name);
        exit(2);
    }
    return value;
}

fuzz_target *chosen_target(void)
{
    static const struct {
        const char *name;
        fuzz_target *run;
    } targets[] = {
        {"checkpoint", fuzz_folder},
        {"config", fuzz_folder},
        {"conversation", fuzz_conversation},
        {"image", fuzz_image},
        {"jinja", fuzz_jinja},
        {"markdown", fuzz_markdown},
        {"regex", fuzz_regex},
        {"reply", fuzz_reply},
        {"request", fuzz_request},
        {"safetensors", fuzz_safetensors},
        {"schema", fuzz_grammar},
        {"tokenizer", fuzz_tokenizer},
    };
    const char *name = variable("FUZZ_TARGET");
    for (size_t i = 0; i < COUNT_OF(targets); i++) {
        if (strcmp(targets[i].name, name) == 0)
            return targets[i].run;
    }
    fprintf(stderr, "there is no target %s\n", name);
    exit(2);
}

void fixture_path(char path[PATH_MAX], const char *name)
{
    HOLDS(path_join(path, variable("FUZZ_MODELS"), name, NULL));
}

static void empty_folder(void)
{
    DIR *listing = opendir(folder);
    HOLDS(listing);
    for (const struct dirent *entry; (entry = readdir(listing));)
        unlinkat(dirfd(listing), entry->d_name, 0);
    closedir(listing);
}

static void remove_folder(void)
{
    empty_folder();
    rmdir(folder);
}

const char *scratch_folder(void)
{
    if (!folder[0]) {
        fixture_path(folder, "scratch-XXXXXX");
        HOLDS(mkdtemp(folder));
        atexit(remove_folder);
    }
    empty_folder();
    return folder;
}

const char *scratch_write(const char *name, const void *bytes, size_t length)
{
    static char path[PATH_MAX];
    HOLDS(path_join(path, folder, name, NULL));
    FILE *file = fopen(path, "wb");
    HOLDS(file);
    HOLDS(length == 0 || fwrite(bytes, length, 1, file) == 1);
    HOLDS(fclose(file) == 0);
    return path;
}
