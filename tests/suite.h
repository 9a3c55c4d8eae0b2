/* What every check suite shares: its main(), and seeded random numbers. */
#ifndef TESTS_SUITE_H
#define TESTS_SUITE_H

#include <stdint.h>

/* check has a macro named fail too, which would replace that of proto/base/error.h. */
#pragma push_macro("fail")
#undef fail
#include <check.h>
#undef fail
#pragma pop_macro("fail")

/* Defined by each test program. */
Suite *suite_build(void);

/* Adds a test case with a time limit that only a hang reaches. */
TCase *suite_add_case(Suite *suite, const char *name);

/* Restarts the generator. TSHARD_TEST_SEED shifts every seed, to explore new cases. */
void random_seed(uint64_t seed);
uint64_t random_bits(void);
/* Both ends are included. */
int64_t random_between(int64_t low, int64_t high);
/* In [-1, 1). */
double random_real(void);

#endif
