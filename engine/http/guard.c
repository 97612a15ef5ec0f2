/* Who may call. */
#include "engine/http/guard.h"

#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "engine/api/call.h"

bool guard_init(guard *self, const http_options *options, stk_error *err)
{
    *self = (guard){.has_key = options->api_key != NULL};
    if (options->api_key && !options->api_key[0])
        return FAIL(err, STK_INVALID, "--api-key is empty; give a key or leave the flag out");
    if (options->api_key)
        SHA256((const unsigned char *)options->api_key, strlen(options->api_key), self->key_digest);
    self->any_host = self->has_key || options->allow_unauthenticated;
    self->origins = options->allowed_origins ? strdup(options->allowed_origins) : NULL;
    return self->origins || !options->allowed_origins || FAIL_NO_MEMORY(err);
}

void guard_free(guard *self)
{
    free(self->origins);
}

/* A page whose own name has been pointed at 127.0.0.1 still sends that name. An address cannot be pointed. */
static bool is_local_host(const char *host)
{
    if (host[0] == '[')
        return true;
    char name[INET_ADDRSTRLEN + 1];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(host, ":"), host);
    struct in_addr address;
    return strcasecmp(name, "localhost") == 0 || inet_pton(AF_INET, name, &address) == 1;
}

static bool lists_origin(const char *list, const char *origin)
{
    while (list && *list) {
        list += strspn(list, ", ");
        size_t length = strcspn(list, ", ");
        if ((length == 1 && *list == '*') ||
            (length > 0 && length == strlen(origin) && strncasecmp(list, origin, length) == 0))
            return true;
        list += length;
    }
    return false;
}

/* Comparing digests takes the same time wherever two keys differ, and whatever their lengths. */
static bool is_key(const guard *self, const char *offered)
{
    if (!offered)
        return false;
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)offered, strlen(offered), digest);
    return CRYPTO_memcmp(digest, self->key_digest, sizeof digest) == 0;
}

static bool is_authorised(const guard *self, struct evhttp_request *request)
{
    static const char scheme[] = "Bearer ";
    const struct evkeyvalq *headers = evhttp_request_get_input_headers(request);
    const char *bearer = evhttp_find_header(headers, "Authorization");
    bearer = bearer && strncasecmp(bearer, scheme, strlen(scheme)) == 0 ? bearer + strlen(scheme) : NULL;
    return !self->has_key || is_key(self, bearer) || is_key(self, evhttp_find_header(headers, "x-api-key")) ||
           strcmp(evhttp_request_get_uri(request), "/health") == 0 ||
           evhttp_request_get_command(request) == EVHTTP_REQ_OPTIONS;
}

static void allow_origin(struct evhttp_request *request, const char *origin)
{
    struct evkeyvalq *out = evhttp_request_get_output_headers(request);
    const char *asked =
        evhttp_find_header(evhttp_request_get_input_headers(request), "Access-Control-Request-Headers");
    evhttp_add_header(out, "Access-Control-Allow-Origin", origin);
    evhttp_add_header(out, "Vary", "Origin");
    if (evhttp_request_get_command(request) == EVHTTP_REQ_OPTIONS)
        evhttp_add_header(out, "Access-Control-Allow-Methods", "GET, POST");
    if (asked)
        evhttp_add_header(out, "Access-Control-Allow-Headers", asked);
}

int guard_check(const guard *self, struct evhttp_request *request, const char **reason)
{
    const struct evkeyvalq *headers = evhttp_request_get_input_headers(request);
    const char *host = evhttp_find_header(headers, "Host");
    const char *origin = evhttp_find_header(headers, "Origin");
    if (host && !self->any_host && !is_local_host(host)) {
        *reason = "the Host header must be localhost or an address; to serve other names, start the server "
                  "with --api-key or --allow-unauthenticated";
        return STATUS_FORBIDDEN;
    }
    if (origin && !lists_origin(self->origins, origin)) {
        *reason = "web pages from this origin may not call; name it in --allowed-origins";
        return STATUS_FORBIDDEN;
    }
    if (origin)
        allow_origin(request, origin);
    if (is_authorised(self, request))
        return 0;
    evhttp_add_header(evhttp_request_get_output_headers(request), "WWW-Authenticate", "Bearer");
    *reason = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`";
    return STATUS_UNAUTHORIZED;
}
