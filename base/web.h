/* Starting a transfer with libcurl. Any thread. */
#ifndef STOKER_BASE_WEB_H
#define STOKER_BASE_WEB_H

#include <curl/curl.h>

/* A handle that raises no signals and trusts the certificates that the usual variables name. The caller
 * cleans it up. NULL when memory runs out. */
CURL *web_open(void);

#endif
