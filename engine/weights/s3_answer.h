/* S3's XML answers, as JSON. */
#ifndef STOKER_ENGINE_WEIGHTS_S3_ANSWER_H
#define STOKER_ENGINE_WEIGHTS_S3_ANSWER_H

#include "base/json.h"

/* The text of each child of the root by its name, but for "Contents", which is a list of such objects. NULL
 * if the text is not XML with that root. */
json_t *s3_answer_parse(const char *text, size_t length, const char *root);

#endif
