/* JSON Schema's string formats. Each expression accepts only valid texts, and the usual ones among them. */
#include <string.h>

#include "base/array.h"
#include "engine/decode/grammar/automaton.h"

#define YEAR "([1-9]\\d{3}|0[1-9]\\d\\d|00[1-9]\\d|000[1-9])"
#define MULTIPLE_OF_FOUR "(0[48]|[2468][048]|[13579][26])"
#define DATE                                                                                                 \
    "(" YEAR "-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"          \
    "|(\\d\\d" MULTIPLE_OF_FOUR "|" MULTIPLE_OF_FOUR "00)-02-29)"
#define HOURS_AND_MINUTES "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOURS_AND_MINUTES ":[0-5]\\d(\\.\\d{1,9})?([Zz]|[+-]" HOURS_AND_MINUTES ")"
#define DURATION_TIME "T(\\d+H(\\d+M(\\d+S)?)?|\\d+M(\\d+S)?|\\d+S)"
#define DURATION "P((\\d+D|\\d+M(\\d+D)?|\\d+Y(\\d+M(\\d+D)?)?)(" DURATION_TIME ")?|" DURATION_TIME "|\\d+W)"
#define HEX "[0-9A-Fa-f]"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 "(" OCTET "\\.){3}" OCTET
#define GROUP HEX "{1,4}"
#define GROUPS(most) "(" GROUP "(:" GROUP "){0," #most "})?"
#define IPV6                                                                                                      \
    "((" GROUP ":){7}" GROUP "|::" GROUPS(                                                                        \
        6) "|" GROUP                                                                                              \
           "::" GROUPS(5) "|" GROUPS(1) "::" GROUPS(4) "|" GROUPS(2) "::" GROUPS(3) "|" GROUPS(                   \
               3) "::" GROUPS(2) "|" GROUPS(4) "::" GROUPS(1) "|" GROUPS(5) "::" GROUPS(0) "|" GROUPS(6) ":"      \
                                                                                                         ":"      \
                                                                                                         "|"      \
                                                                                                         ":"      \
                                                                                                         ":"      \
                                                                                                         "("      \
                                                                                                         "["      \
                                                                                                         "F"      \
                                                                                                         "f"      \
                                                                                                         "]"      \
                                                                                                         "{"      \
                                                                                                         "4"      \
                                                                                                         "}"      \
                                                                                                         ":"      \
                                                                                                         ")"      \
                                                                                                         "?" IPV4 \
                                                                                                         ")"
#define LABEL "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
#define HOSTNAME LABEL "(\\." LABEL ")*"
#define DOMAIN_PART "[A-Za-z0-9]+(-+[A-Za-z0-9]+)*"
#define ATOM "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
#define EMAIL ATOM "(\\." ATOM ")*@" DOMAIN_PART "(\\." DOMAIN_PART ")+"
#define URI_CHARACTER(more) "([A-Za-z0-9._~!$&'()*+,;=" more "-]|%" HEX HEX ")"
#define SEGMENTS "(/" URI_CHARACTER(":@") "*)*"
#define AUTHORITY "//(" URI_CHARACTER(":") "*@)?" URI_CHARACTER("") "*(:\\d*)?" SEGMENTS
#define URI_TAIL "(\\?" URI_CHARACTER(":@/?") "*)?(#" URI_CHARACTER(":@/?") "*)?"
#define SCHEME "[A-Za-z][A-Za-z0-9+.-]*:"
#define URI SCHEME "(" AUTHORITY "|/?(" URI_CHARACTER(":@") "+" SEGMENTS ")?)" URI_TAIL
#define URI_REFERENCE URI "|(" AUTHORITY "|/?(" URI_CHARACTER("@") "+" SEGMENTS ")?)" URI_TAIL
#define VARIABLE "\\w+(\\.\\w+)*(:[1-9]\\d{0,3}|\\*)?"
#define POINTER "(/([^/~]|~[01])*)*"

const automaton *automaton_from_format(builder *build, const char *name)
{
    static const char *const formats[][2] = {
        {"date", DATE},
        {"time", TIME},
        {"date-time", DATE "[Tt]" TIME},
        {"duration", DURATION},
        {"email", EMAIL},
        {"idn-email", EMAIL},
        {"hostname", HOSTNAME},
        {"idn-hostname", HOSTNAME},
        {"ipv4", IPV4},
        {"ipv6", IPV6},
        {"uri", URI},
        {"iri", URI},
        {"uri-reference", URI_REFERENCE},
        {"iri-reference", URI_REFERENCE},
        {"uri-template",
         "([!#$&(-;=?-\\[\\]_a-z~]|%" HEX HEX "|\\{[+#./;?&]?" VARIABLE "(," VARIABLE ")*\\})*"},
        {"uuid", HEX "{8}(-" HEX "{4}){3}-" HEX "{12}"},
        {"json-pointer", POINTER},
        {"relative-json-pointer", "(0|[1-9]\\d*)(#|" POINTER ")"},
    };
    if (strcmp(name, "regex") == 0)
        builder_fail(build, STK_UNSUPPORTED, "the format \"regex\" cannot be enforced");
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (strcmp(name, formats[i][0]) == 0)
            return automaton_determinize(build, automaton_from_own_regex(build, formats[i][1]));
    return NULL;
}
