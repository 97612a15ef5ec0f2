/* cmocka, with the headers that it needs first, and the checks that every unit test shares. */
#ifndef STOKER_TESTS_UNIT_CHECK_H
#define STOKER_TESTS_UNIT_CHECK_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

/* Fails with a message. Unlike cmocka's own checks, it shows static analysis that the test ends here. */
#define require(condition, ...)                                                                              \
    do {                                                                                                     \
        if (!(condition)) {                                                                                  \
            fail_msg(__VA_ARGS__);                                                                           \
            abort();                                                                                         \
        }                                                                                                    \
    } while (0)

#define assert_contains(text, part) require(strstr(text, part), "\"%s\" lacks \"%s\"", text, part)

#define skip_because(reason)                                                                                 \
    do {                                                                                                     \
        print_message("skipped: %s\n", reason);                                                              \
        skip();                                                                                              \
        abort();                                                                                             \
    } while (0)

#endif
