/* Who may call: the key, and the Host and Origin checks that keep web pages from driving the port. */
#ifndef STOKER_ENGINE_HTTP_GUARD_H
#define STOKER_ENGINE_HTTP_GUARD_H

#include <event2/http.h>
#include <openssl/sha.h>

#include "engine/http/server.h"

typedef struct {
    bool has_key;
    unsigned char key_digest[SHA256_DIGEST_LENGTH];
    bool any_host;
    char *origins; /* or NULL */
} guard;

bool guard_init(guard *self, const http_options *options, stk_error *err);
void guard_free(guard *self);
/* Returns 0 if the request may go on, or else a status, with its reason. Adds the reply's CORS headers. */
int guard_check(const guard *self, struct evhttp_request *request, const char **reason);

#endif
