/* Reading the fields of a request. One that is absent or null gives the fallback; one of the wrong type or
 * range also fails the call, naming the field. Results are borrowed from the object. */
#ifndef STOKER_ENGINE_API_FIELDS_H
#define STOKER_ENGINE_API_FIELDS_H

#include "engine/api/call.h"

bool field_flag(api_call *call, const json_t *object, const char *name, bool fallback);
/* Values past the range of an int become its end. */
int field_integer(api_call *call, const json_t *object, const char *name, int least, int fallback);
float field_number(api_call *call, const json_t *object, const char *name, float fallback);
/* These fall back to NULL. A word is a string with no NUL in it. */
const char *field_word(api_call *call, const json_t *object, const char *name);
json_t *field_string(api_call *call, const json_t *object, const char *name);
json_t *field_list(api_call *call, const json_t *object, const char *name);
json_t *field_object(api_call *call, const json_t *object, const char *name);
/* Fails the call if the field is absent or null. */
void field_require(api_call *call, const json_t *object, const char *name);
/* Fails the call if the field asks for anything: it is not null, false or empty. */
void field_forbid(api_call *call, const json_t *object, const char *name, const char *reason);

/* `value` as a word, or NULL with the call failed. */
const char *value_word(api_call *call, const json_t *value, const char *name);
/* A list of token ids, for the caller to free; or NULL with the call failed. */
int32_t *value_tokens(api_call *call, const json_t *value, const char *name);
/* Whether `value` is this string. */
bool value_is(const json_t *value, const char *word);

#endif
