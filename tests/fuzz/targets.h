/* What the fuzzers feed. A target takes any bytes, and aborts if a property of its parser does not hold. */
#ifndef STOKER_TESTS_FUZZ_TARGETS_H
#define STOKER_TESTS_FUZZ_TARGETS_H

#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/json.h"

#define HOLDS(condition)                                                                                     \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: not %s\n", __FILE__, __LINE__, #condition), abort()))

typedef void fuzz_target(const char *bytes, size_t length);

fuzz_target fuzz_conversation;
fuzz_target fuzz_folder;
fuzz_target fuzz_grammar;
fuzz_target fuzz_image;
fuzz_target fuzz_jinja;
fuzz_target fuzz_markdown;
fuzz_target fuzz_regex;
fuzz_target fuzz_reply;
fuzz_target fuzz_request;
fuzz_target fuzz_safetensors;
fuzz_target fuzz_tokenizer;

/* The one that $FUZZ_TARGET names. */
fuzz_target *chosen_target(void);
/* A model of the folder $FUZZ_MODELS, which fuzzing.py writes. */
void fixture_path(char path[PATH_MAX], const char *name);

/* An empty folder, the same one each time. */
const char *scratch_folder(void);
/* Writes a file there, and gives its path until the next call. */
const char *scratch_write(const char *name, const void *bytes, size_t length);

#endif
