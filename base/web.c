/* Starting a transfer with libcurl. */
#include "base/web.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/array.h"

static void start_curl(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

CURL *web_open(void)
{
    static const char *const bundle_variables[] = {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_curl);
    CURL *easy = curl_easy_init();
    if (!easy)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(bundle_variables); i++) {
        const char *bundle = getenv(bundle_variables[i]);
        if (bundle && *bundle)
            curl_easy_setopt(easy, CURLOPT_CAINFO, bundle);
    }
    const char *folder = getenv("SSL_CERT_DIR");
    if (folder && *folder)
        curl_easy_setopt(easy, CURLOPT_CAPATH, folder);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    return easy;
}
