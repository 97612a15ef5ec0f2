/* One block as a file. Nothing is synced or renamed: a file that a crash has torn fails its checksum. */
#include "engine/cache/tier/block_file.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/array.h"

enum {
    FORMAT_VERSION = 1,
    CHECKSUM_BYTES = 16,
    NONCE_BYTES = 12,
    SPARED_SHARE = 20 /* one part in so many of a disk is left to others, up to most_spared_bytes */
};

static const uint64_t most_spared_bytes = (uint64_t)1 << 30;

typedef struct {
    char magic[12];
    uint32_t version; /* little-endian */
    unsigned char checksum[CHECKSUM_BYTES];
} file_header;

_Static_assert(sizeof(file_header) == BLOCK_FILE_HEADER_BYTES, "the header has no padding");

bool block_file_parse_name(const char *file_name, digest *name)
{
    if (strlen(file_name) != DIGEST_DIGITS || strspn(file_name, "0123456789abcdef") != DIGEST_DIGITS)
        return false;
    for (int i = 0; i < DIGEST_BYTES; i++)
        name->bytes[i] =
            (unsigned char)strtoul((char[]){file_name[2 * i], file_name[2 * i + 1], 0}, NULL, 16);
    return true;
}

/* The checksum is GMAC, which keeps up with a fast disk where SHA-256 does not. Its key is the block's name,
 * so a file under another name fails too. */
static bool make_header(const named_block *block, const char *data, file_header *header, stk_error *err)
{
    static const unsigned char nonce[NONCE_BYTES];
    *header = (file_header){.magic = "stoker-kv", .version = htole32(FORMAT_VERSION)};
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    int length;
    bool ok = context && block->bytes <= INT_MAX &&
              EVP_EncryptInit_ex(context, EVP_aes_256_gcm(), NULL, block->name.bytes, nonce) &&
              EVP_EncryptUpdate(context, NULL, &length, (const unsigned char *)data, (int)block->bytes) &&
              EVP_EncryptFinal_ex(context, header->checksum, &length) &&
              EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_GCM_GET_TAG, CHECKSUM_BYTES, header->checksum);
    EVP_CIPHER_CTX_free(context);
    return ok || FAIL(err, STK_IO, "OpenSSL cannot compute a block's checksum");
}

static bool write_all(int file, const void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t count = write(file, (const char *)data + done, bytes - done);
        if (count < 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

static bool has_room(int folder, size_t bytes)
{
    struct statvfs disk;
    if (fstatvfs(folder, &disk) != 0 || disk.f_blocks == 0)
        return true;
    uint64_t spared = MIN((uint64_t)disk.f_blocks * disk.f_frsize / SPARED_SHARE, most_spared_bytes);
    return (uint64_t)disk.f_bavail * disk.f_frsize >= spared + bytes;
}

bool block_file_write(int folder, const named_block *block, const char *data, stk_error *err)
{
    char name[DIGEST_DIGITS + 1];
    digest_spell(&block->name, name);
    file_header header;
    if (!has_room(folder, sizeof header + block->bytes))
        return FAIL(err, STK_NO_MEMORY, "the disk is nearly full");
    if (!make_header(block, data, &header, err))
        return false;
    unlinkat(folder, name, 0);
    int file = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    bool written =
        file >= 0 && write_all(file, &header, sizeof header) && write_all(file, data, block->bytes);
    int cause = written ? 0 : errno;
    if (file >= 0 && close(file) != 0 && written)
        cause = errno;
    if (cause == 0)
        return true;
    unlinkat(folder, name, 0);
    return FAIL(err, cause == ENOSPC || cause == EDQUOT ? STK_NO_MEMORY : STK_IO, "cannot write a block: %s",
                strerror(cause));
}

static bool read_all(int file, void *data, size_t bytes, stk_error *err)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t count = read(file, (char *)data + done, bytes - done);
        if (count <= 0)
            return FAIL(err, STK_IO, "%s", count == 0 ? "it is cut short" : strerror(errno));
        done += (size_t)count;
    }
    return true;
}

static bool read_checked(int file, const named_block *block, char *data, stk_error *err)
{
    file_header stored;
    file_header expected;
    if (!read_all(file, &stored, sizeof stored, err) || !read_all(file, data, block->bytes, err) ||
        !make_header(block, data, &expected, err))
        return false;
    if (memcmp(stored.magic, expected.magic, sizeof stored.magic) != 0)
        return FAIL(err, STK_INVALID, "it is not a block");
    if (stored.version != expected.version)
        return FAIL(err, STK_UNSUPPORTED, "it has format version %u, and this program reads %d",
                    le32toh(stored.version), FORMAT_VERSION);
    return memcmp(stored.checksum, expected.checksum, CHECKSUM_BYTES) == 0 ||
           FAIL(err, STK_INVALID, "it does not match its checksum");
}

bool block_file_read(int folder, const named_block *block, char *data, stk_error *err)
{
    char name[DIGEST_DIGITS + 1];
    digest_spell(&block->name, name);
    int file = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return FAIL(err, errno == ENOENT ? STK_NOT_FOUND : STK_IO, "cannot open %s: %s", name,
                    strerror(errno));
    bool ok = read_checked(file, block, data, err);
    close(file);
    return ok || FAIL_WITHIN(err, "cannot use %s", name);
}

void block_file_touch(int folder, const digest *name)
{
    char digits[DIGEST_DIGITS + 1];
    digest_spell(name, digits);
    utimensat(folder, digits, NULL, AT_SYMLINK_NOFOLLOW);
}

void block_file_remove(int folder, const digest *name)
{
    char digits[DIGEST_DIGITS + 1];
    digest_spell(name, digits);
    unlinkat(folder, digits, 0);
}
