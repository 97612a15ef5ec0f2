/* SHA-256 chains, through OpenSSL. */
#include "base/digest.h"

#include <openssl/evp.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/random.h"

void digest_add(digest *self, const void *bytes, size_t length)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool ok = context && EVP_DigestInit_ex(context, EVP_sha256(), NULL) &&
              EVP_DigestUpdate(context, self->bytes, DIGEST_BYTES) &&
              EVP_DigestUpdate(context, bytes, length) && EVP_DigestFinal_ex(context, self->bytes, NULL);
    EVP_MD_CTX_free(context);
    if (!ok)
        digest_make_unique(self);
}

void digest_add_text(digest *self, const char *text)
{
    digest_add(self, text, text ? strlen(text) : 0);
}

void digest_make_unique(digest *self)
{
    for (size_t at = 0; at < DIGEST_BYTES; at += sizeof(uint64_t))
        memcpy(self->bytes + at, &(uint64_t){random_bits()}, sizeof(uint64_t));
}

int digest_compare(const void *left, const void *right)
{
    return memcmp(left, right, DIGEST_BYTES);
}

void digest_spell(const digest *self, char digits[DIGEST_DIGITS + 1])
{
    for (int i = 0; i < DIGEST_BYTES; i++)
        snprintf(digits + 2 * i, 3, "%02x", self->bytes[i]);
}
