/* What all the C tests share: cmocka, seeded random numbers, and reasons to skip. */
#ifndef TD_TESTS_TEST_H
#define TD_TESTS_TEST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/arith.h"
#include "base/error.h"

/* cmocka's own failures do not tell analysers that they never return. */
#define CHECK(condition, ...)                                       \
    do {                                                            \
        if (!(condition))                                           \
            test_fail(__FILE__, __LINE__, #condition, __VA_ARGS__); \
    } while (0)

/* For a call whose last argument is `&err`. */
#define CHECK_OK(call)                                 \
    do {                                               \
        tandem_error err = {0};                        \
        CHECK((call) == TANDEM_OK, "%s", err.message); \
    } while (0)

TD_PRINTF(4)
_Noreturn void test_fail(const char *file, int line, const char *condition, const char *format,
                         ...);

/* Ends the program as skipped; or as failed, if TANDEM_TEST_STRICT is set. */
_Noreturn void test_skip_all(const char *why);

/* A file under TANDEM_TEST_DATA. Skips all if that is unset. Valid until the next call. */
const char *test_data(const char *name);

/* The sequence starts from TANDEM_TEST_SEED, or 1, and prints that. */
uint32_t test_below(uint32_t bound);
float test_uniform(float low, float high);

/* Fills `items` with 0 to count - 1, in a random order. */
void test_shuffle(uint32_t *items, uint32_t count);

/* Zeroed, and freed when the program ends. */
void *test_alloc(size_t count, size_t size);
float *test_floats(size_t count, float magnitude);

#endif
