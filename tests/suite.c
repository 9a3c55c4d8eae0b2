#include "tests/suite.h"

#include <stdlib.h>

#include "proto/process/stacks.h"

enum {
    HANG_SECONDS = 120
};

static unsigned short state[3];

TCase *suite_add_case(Suite *suite, const char *name)
{
    TCase *test_case = tcase_create(name);
    tcase_set_timeout(test_case, HANG_SECONDS);
    suite_add_tcase(suite, test_case);
    return test_case;
}

void random_seed(uint64_t seed)
{
    const char *shift = getenv("TSHARD_TEST_SEED");
    seed += shift ? strtoull(shift, NULL, 10) * 1000003 : 0;
    /* Neighbouring seeds must not give neighbouring streams. */
    seed = (seed + 1) * 0x9e3779b97f4a7c15;
    seed = (seed ^ seed >> 29) * 0xbf58476d1ce4e5b9;
    for (int i = 0; i < 3; i++)
        state[i] = (unsigned short)(seed >> (16 * i + 16));
}

uint64_t random_bits(void)
{
    uint64_t high = (uint32_t)jrand48(state);
    return high << 32 | (uint32_t)jrand48(state);
}

int64_t random_between(int64_t low, int64_t high)
{
    return low + (int64_t)((random_bits() >> 16) % (uint64_t)(high - low + 1));
}

double random_real(void)
{
    return 2 * erand48(state) - 1;
}

int main(void)
{
    stacks_print_on_signal();
    SRunner *runner = srunner_create(suite_build());
    srunner_run_all(runner, CK_ENV);
    int status = srunner_ntests_failed(runner) > 0 || srunner_ntests_run(runner) == 0;
    srunner_free(runner);
    return status;
}
