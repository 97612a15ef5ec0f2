/* What the parts of the hub client share. The cache has huggingface_hub's layout:
 * models--ORG--NAME/{blobs/HASH, snapshots/COMMIT/FILE (a link to a blob), refs/REVISION}.
 * A prefix in a bucket is kept in the same way, in a cache of our own. */
#ifndef STOKER_ENGINE_WEIGHTS_HUB_PRIVATE_H
#define STOKER_ENGINE_WEIGHTS_HUB_PRIVATE_H

#include "base/buffer.h"
#include "base/json.h"
#include "engine/weights/head.h"
#include "engine/weights/hub.h"

#define HUB_CONFIG_FILE "config.json"
#define HUB_WEIGHTS_FILE "model.safetensors"
#define HUB_INDEX_FILE "model.safetensors.index.json"
#define HUB_FOLDER_PREFIX "models--"

enum {
    HUB_COMMIT_DIGITS = 40
};

typedef struct hub_protocol hub_protocol;

extern const hub_protocol hub_api;
extern const hub_protocol s3_api;

typedef struct {
    const hub_protocol *protocol;
    char id[HUB_ID_BYTES];
    char revision[HUB_ID_BYTES];
    char root[PATH_MAX];        /* of the cache that has it */
    char folder[PATH_MAX];      /* models--ORG--NAME */
    char lock_folder[PATH_MAX]; /* shared with huggingface_hub */
} hub_repository;

/* ---- hub.c: names ---- */

/* Each alias's {id, gigabytes, description, task}: those compiled in, with the user's aliases.json over them.
 */
json_t *hub_aliases(stk_error *err);
/* Reads an alias, org/name[@revision] or s3://bucket/prefix. */
bool hub_repository_find(const char *name, hub_repository *repository, stk_error *err);

/* ---- hub_cache.c ---- */

typedef enum {
    SNAPSHOT_UNUSABLE,
    SNAPSHOT_UNSURE, /* lacks a file that describes the model, which the repository may or may not have */
    SNAPSHOT_COMPLETE,
} snapshot_state;

/* A file of HF_HOME. */
bool hub_home_path(char out[PATH_MAX], const char *name, stk_error *err);
bool hub_cache_root(char out[PATH_MAX], stk_error *err);
bool hub_is_hex(const char *text, size_t digits);
/* Whether a name that came from outside stays inside the folder that it is joined to. */
bool hub_is_safe_path(const char *path);
/* Looks at the snapshot that the revision points to, and gives its folder unless it is unusable. */
snapshot_state hub_snapshot_find(const hub_repository *repository, bool with_weights, char folder[PATH_MAX]);
/* The names of the shards that a snapshot's index lists, as an object's keys. */
json_t *hub_snapshot_shards(const char *folder, stk_error *err);
/* Notes which such files the snapshot rightly lacks, and points the revision at it. */
bool hub_snapshot_publish(const hub_repository *repository, const char *commit, stk_error *err);

/* ---- s3_cache.c ---- */

#define S3_SCHEME "s3://"

bool s3_cache_root(char out[PATH_MAX], stk_error *err);
/* For a name that starts with the scheme. */
bool s3_repository_find(const char *name, hub_repository *repository, stk_error *err);
/* The name for which a folder of the root stands. */
bool s3_name_of_folder(const char *folder_name, char name[HUB_ID_BYTES]);

/* ---- hub_download.c ---- */

/* Makes the snapshot of the revision's newest commit complete, and gives its folder. */
bool hub_download(const hub_repository *repository, const hub_options *options, char folder[PATH_MAX],
                  stk_error *err);

#endif
