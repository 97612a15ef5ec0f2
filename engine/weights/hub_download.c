/* Chooses the files that a model needs, and brings each into the cache: resumed, verified, then renamed. */
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/file.h"
#include "engine/weights/hub_client.h"

enum {
    SHA1_DIGITS = 40,
    SHA256_DIGITS = 64,
    HASH_READ_BYTES = 64 << 10
};

static const double REPORT_SECONDS = 0.1;
static const double GIGABYTE = 1e9;

/* The config goes last, so a snapshot that has it has the others. */
static const char *const DESCRIPTION_FILES[] = {
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "sentence_bert_config.json",
    MODULES_FILE,
    HUB_CONFIG_FILE,
};

typedef struct {
    const hub_repository *repository;
    const hub_options *options;
    hub_client *client;
    char commit[HUB_COMMIT_DIGITS + 1];
    char snapshot[PATH_MAX];
    json_t *listing;

    const char *file; /* this and the rest: for reports */
    uint64_t finished_bytes;
    uint64_t file_bytes;
    uint64_t total_bytes;
    double reported_time;
} download;

typedef struct {
    download *job;
    const char *name;
    const char *hash; /* as hub_protocol's list gives it */
    uint64_t size;
    char blob[PATH_MAX];
    char partial[PATH_MAX];
    char link[PATH_MAX];
    int descriptor;
    EVP_MD_CTX *digest;
} cached_file;

static bool report(download *job)
{
    job->reported_time = clock_seconds();
    uint64_t done = MIN(job->finished_bytes + job->file_bytes, job->total_bytes);
    return !job->options->progress ||
           job->options->progress(job->options->context, job->file, done, job->total_bytes);
}

static bool tick(void *context)
{
    download *job = context;
    return clock_seconds() - job->reported_time < REPORT_SECONDS || report(job);
}

static bool describe_file(download *job, const char *name, cached_file *file, stk_error *err)
{
    const json_t *entry = json_member(job->listing, name);
    const json_t *large = json_member(entry, "lfs");
    *file = (cached_file){.job = job,
                          .name = name,
                          .hash = json_string_value(json_member(large ? large : entry, "oid")),
                          .size = (uint64_t)MAX(json_integer_value(json_member(entry, "size")), 0)};
    const char *id = job->repository->id;
    if (!entry)
        return FAIL(err, STK_NOT_FOUND, "%s has no %s", id, name);
    /* The hub hides these from those who have not been let in. */
    if (!hub_is_hex(file->hash, large ? SHA256_DIGITS : SHA1_DIGITS))
        return FAIL(err, STK_IO, "%s is gated: accept its terms on its Hugging Face page, and set HF_TOKEN",
                    id);
    char relative[SHA256_DIGITS + 32];
    snprintf(relative, sizeof relative, "blobs/%s.incomplete", file->hash);
    if (!path_join(file->partial, job->repository->folder, relative, err))
        return false;
    snprintf(file->blob, PATH_MAX, "%.*s", (int)(strrchr(file->partial, '.') - file->partial), file->partial);
    return path_join(file->link, job->snapshot, name, err);
}

static bool start_digest(cached_file *file, stk_error *err)
{
    bool is_git_blob = strlen(file->hash) == SHA1_DIGITS;
    char header[32];
    int length = snprintf(header, sizeof header, "blob %" PRIu64, file->size);
    file->job->file_bytes = 0;
    bool started = EVP_DigestInit_ex(file->digest, is_git_blob ? EVP_sha1() : EVP_sha256(), NULL) &&
                   (!is_git_blob || EVP_DigestUpdate(file->digest, header, (size_t)length + 1));
    return started || FAIL(err, STK_IO, "OpenSSL cannot compute the checksum of %s", file->name);
}

static bool digest_matches(cached_file *file)
{
    unsigned char bytes[EVP_MAX_MD_SIZE];
    unsigned length = 0;
    char digits[2 * EVP_MAX_MD_SIZE + 1] = "";
    if (!file->job->repository->protocol->has_checksums)
        return file->job->file_bytes == file->size;
    EVP_DigestFinal_ex(file->digest, bytes, &length);
    for (unsigned i = 0; i < length; i++)
        snprintf(digits + 2 * i, 3, "%02x", bytes[i]);
    return strcmp(digits, file->hash) == 0;
}

static bool cannot_write(const cached_file *file, stk_error *err)
{
    return FAIL(err, STK_IO, "cannot write %s to %s: %s; %s chooses another place", file->name, file->partial,
                strerror(errno), file->job->repository->protocol->cache_variable);
}

static bool empty_partial(cached_file *file, stk_error *err)
{
    return (ftruncate(file->descriptor, 0) == 0 || cannot_write(file, err)) && start_digest(file, err);
}

static bool append(void *context, uint64_t offset, const char *bytes, size_t length, stk_error *err)
{
    cached_file *file = context;
    if (offset < file->job->file_bytes && !empty_partial(file, err))
        return false;
    if (offset + length > file->size)
        return FAIL(err, STK_IO, "the server sent more of %s than the %" PRIu64 " bytes that it lists",
                    file->name, file->size);
    EVP_DigestUpdate(file->digest, bytes, length);
    for (size_t done = 0; done < length;) {
        ssize_t count = write(file->descriptor, bytes + done, length - done);
        if (count < 0 && errno != EINTR)
            return cannot_write(file, err);
        done += (size_t)MAX(count, 0);
    }
    file->job->file_bytes += length;
    return true;
}

static bool digest_partial(cached_file *file, stk_error *err)
{
    char bytes[HASH_READ_BYTES];
    for (ssize_t count; (count = read(file->descriptor, bytes, sizeof bytes)) != 0;) {
        if (count < 0)
            return FAIL(err, STK_IO, "cannot read %s: %s", file->partial, strerror(errno));
        EVP_DigestUpdate(file->digest, bytes, (size_t)count);
        file->job->file_bytes += (uint64_t)count;
        if (!hub_client_pause(file->job->client, 0, err))
            return false;
    }
    return true;
}

static bool complete_partial(cached_file *file, stk_error *err)
{
    download *job = file->job;
    char url[URL_BYTES];
    if (!job->repository->protocol->locate(job->client, job->commit, file->name, url, err) ||
        !start_digest(file, err) || !digest_partial(file, err))
        return false;
    /* What an earlier attempt left may be at fault, so that gets a second try from nothing. */
    for (int tries = job->file_bytes > 0 ? 2 : 1; tries > 0; tries--) {
        if (job->file_bytes < file->size &&
            !hub_client_fetch(job->client, url, file->name, job->file_bytes, append, file, err))
            return false;
        if (digest_matches(file))
            return (fsync(file->descriptor) == 0 && rename(file->partial, file->blob) == 0) ||
                   cannot_write(file, err);
        if (!empty_partial(file, err))
            return false;
    }
    unlink(file->partial);
    return FAIL(err, STK_IO, "%s of %s does not match its %s, and was discarded; try again", file->name,
                job->repository->id, job->repository->protocol->has_checksums ? "checksum" : "size");
}

static bool fetch_blob(cached_file *file, stk_error *err)
{
    file->descriptor = open(file->partial, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (file->descriptor < 0)
        return cannot_write(file, err);
    file->digest = EVP_MD_CTX_new();
    bool ok = (file->digest || FAIL_NO_MEMORY(err)) && complete_partial(file, err);
    EVP_MD_CTX_free(file->digest);
    close(file->descriptor);
    return ok;
}

static uint64_t size_on_disk(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? (uint64_t)status.st_size : 0;
}

static bool is_whole(const cached_file *file, const char *path)
{
    return path_is_file(path) && size_on_disk(path) == file->size;
}

/* Waits for any other process that is fetching the same blob. */
static bool take_lock(const cached_file *file, int lock, stk_error *err)
{
    while (flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        file->job->file_bytes = size_on_disk(file->partial);
        if (!hub_client_pause(file->job->client, REPORT_SECONDS, err))
            return false;
    }
    return true;
}

static bool link_blob(const cached_file *file, stk_error *err)
{
    char target[SHA256_DIGITS + 32];
    snprintf(target, sizeof target, "%s../../blobs/%s", strchr(file->name, '/') ? "../" : "", file->hash);
    if (is_whole(file, file->link))
        return true;
    unlink(file->link);
    /* Some file systems have no links. */
    return symlink(target, file->link) == 0 || rename(file->blob, file->link) == 0 ||
           FAIL(err, STK_IO, "cannot create %s: %s", file->link, strerror(errno));
}

static bool fetch_file(download *job, const char *name, stk_error *err)
{
    cached_file file;
    if (!describe_file(job, name, &file, err))
        return false;
    if (is_whole(&file, file.link))
        return true;
    char lock_name[SHA256_DIGITS + 8];
    char path[PATH_MAX];
    snprintf(lock_name, sizeof lock_name, "%s.lock", file.hash);
    snprintf(path, sizeof path, "%.*s", (int)(strrchr(file.link, '/') - file.link), file.link);
    if (!folder_create(path, 0777, err) || !path_join(path, job->repository->folder, "blobs", err) ||
        !folder_create(path, 0777, err) || !folder_create(job->repository->lock_folder, 0777, err) ||
        !path_join(path, job->repository->lock_folder, lock_name, err))
        return false;
    int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0)
        return FAIL(err, STK_IO, "cannot create %s: %s", path, strerror(errno));
    job->file = name;
    bool ok = take_lock(&file, lock, err) &&
              (is_whole(&file, file.link) || is_whole(&file, file.blob) || fetch_blob(&file, err)) &&
              link_blob(&file, err);
    close(lock);
    job->finished_bytes += file.size;
    job->file_bytes = 0;
    return ok;
}

static bool explain_no_weights(const download *job, stk_error *err)
{
    const char *name;
    json_t *entry;
    json_object_foreach (job->listing, name, entry) {
        if (fnmatch("pytorch_model*.bin", name, 0) == 0)
            return FAIL(err, STK_UNSUPPORTED,
                        "%s has only pickle weights (%s), which can run code; choose a copy in safetensors",
                        job->repository->id, name);
    }
    return FAIL(err, STK_UNSUPPORTED, "%s has no " HUB_WEIGHTS_FILE "; choose a copy in safetensors",
                job->repository->id);
}

static bool want_if_listed(const download *job, json_t *wanted, const char *name, stk_error *err)
{
    return !json_member(job->listing, name) || json_object_set_new(wanted, name, json_true()) == 0 ||
           FAIL_NO_MEMORY(err);
}

/* The modules of sentence-transformers each have a folder, unless they have no settings. */
static bool choose_module_files(download *job, json_t *wanted, stk_error *err)
{
    if (!json_member(job->listing, MODULES_FILE))
        return true;
    json_t *modules = fetch_file(job, MODULES_FILE, err) ? modules_read(job->snapshot, err) : NULL;
    bool ok = modules || FAIL_WITHIN(err, MODULES_FILE);
    for (size_t i = 0; ok && i < json_array_size(modules); i++) {
        const char *folder = json_string_value(json_member(json_array_get(modules, i), "path"));
        if (!module_path_is_plain(folder) || !json_member(job->listing, folder))
            continue;
        char name[PATH_MAX];
        ok = job->repository->protocol->list(job->client, job->commit, folder, job->listing, err) &&
             path_join(name, folder, HUB_CONFIG_FILE, err) && want_if_listed(job, wanted, name, err) &&
             path_join(name, folder, HUB_WEIGHTS_FILE, err) &&
             (job->options->without_weights || want_if_listed(job, wanted, name, err));
    }
    json_decref(modules);
    return ok;
}

/* Adds the names to `wanted`'s keys, in the order in which to fetch them. */
static bool choose_files(download *job, json_t *wanted, stk_error *err)
{
    if (!json_member(job->listing, HUB_CONFIG_FILE))
        return FAIL(err, STK_UNSUPPORTED,
                    "%s has no " HUB_CONFIG_FILE "; choose a copy in transformers' format",
                    job->repository->id);
    if (!choose_module_files(job, wanted, err) || (!json_member(job->listing, "tokenizer.json") &&
                                                   !(want_if_listed(job, wanted, "vocab.txt", err) &&
                                                     want_if_listed(job, wanted, "tiktoken.model", err))))
        return false;
    for (size_t i = 0; i < COUNT_OF(DESCRIPTION_FILES); i++)
        if (!want_if_listed(job, wanted, DESCRIPTION_FILES[i], err))
            return false;
    if (job->options->without_weights)
        return true;
    if (json_member(job->listing, HUB_WEIGHTS_FILE))
        return json_object_set_new(wanted, HUB_WEIGHTS_FILE, json_true()) == 0 || FAIL_NO_MEMORY(err);
    if (!json_member(job->listing, HUB_INDEX_FILE))
        return explain_no_weights(job, err);
    json_t *shards = fetch_file(job, HUB_INDEX_FILE, err) ? hub_snapshot_shards(job->snapshot, err) : NULL;
    bool ok = shards && (json_object_update(wanted, shards) == 0 || FAIL_NO_MEMORY(err));
    json_decref(shards);
    return ok;
}

/* Totals what is missing, and checks that the disk has room for it. */
static bool measure_files(download *job, json_t *wanted, stk_error *err)
{
    uint64_t needed = 0;
    job->finished_bytes = 0;
    const char *name;
    json_t *value;
    json_object_foreach (wanted, name, value) {
        cached_file file;
        if (!describe_file(job, name, &file, err))
            return false;
        if (is_whole(&file, file.link))
            continue;
        job->total_bytes += file.size;
        if (!is_whole(&file, file.blob))
            needed += file.size - MIN(size_on_disk(file.partial), file.size);
    }
    const char *root = job->repository->root;
    struct statvfs disk;
    if (statvfs(root, &disk) != 0 || disk.f_blocks == 0 || needed <= (uint64_t)disk.f_bavail * disk.f_frsize)
        return true;
    return FAIL(
        err, STK_IO, "%s needs %.1f GB, and %s has %.1f GB free; make room, or set %s to another disk",
        job->repository->id, (double)needed / GIGABYTE, root,
        (double)disk.f_bavail * (double)disk.f_frsize / GIGABYTE, job->repository->protocol->cache_variable);
}

static bool fetch_snapshot(download *job, json_t *wanted, stk_error *err)
{
    char relative[HUB_COMMIT_DIGITS + 16];
    if (!job->repository->protocol->commit(job->client, job->commit, err))
        return false;
    snprintf(relative, sizeof relative, "snapshots/%s", job->commit);
    job->listing = json_object();
    if (!job->listing)
        return FAIL_NO_MEMORY(err);
    if (!job->repository->protocol->list(job->client, job->commit, NULL, job->listing, err) ||
        !path_join(job->snapshot, job->repository->folder, relative, err) ||
        !folder_create(job->repository->root, job->repository->protocol->folder_mode, err) ||
        !choose_files(job, wanted, err) || !measure_files(job, wanted, err))
        return false;
    const char *name;
    json_t *value;
    json_object_foreach (wanted, name, value) {
        if (!fetch_file(job, name, err))
            return false;
    }
    if (job->total_bytes > 0)
        report(job);
    return hub_snapshot_publish(job->repository, job->commit, err);
}

bool hub_download(const hub_repository *repository, const hub_options *options, char folder[PATH_MAX],
                  stk_error *err)
{
    download job = {.repository = repository, .options = options, .file = ""};
    json_t *wanted = json_object();
    job.client = hub_client_open(repository, tick, &job, err);
    bool ok = job.client && (wanted || FAIL_NO_MEMORY(err)) && fetch_snapshot(&job, wanted, err);
    memcpy(folder, job.snapshot, PATH_MAX);
    hub_client_close(job.client);
    json_decref(job.listing);
    json_decref(wanted);
    return ok;
}
