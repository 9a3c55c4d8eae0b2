/* TSHARD_SIMULATION_SEEDS=N tries the first N seeds, and TSHARD_SIMULATION_SEEDS=FIRST-LAST a
 * range, which can replay one. Either leaves out the particular histories. */
#include <stdio.h>

#include "tests/simulation/histories/cases.h"
#include "tests/simulation/model/world.h"
#include "tests/simulation/moves.h"
#include "tests/simulation/planted/bugs.h"

enum {
    DEFAULT_SEEDS = 500,
    SEEDS_PER_PROCESS = 250,
};

static int first_seed, last_seed = DEFAULT_SEEDS - 1;

START_TEST(jobs_behave_as_if_run_one_after_another)
{
    int first = first_seed + _i * SEEDS_PER_PROCESS;
    int last = (int)min64(first + SEEDS_PER_PROCESS - 1, last_seed);
    struct moves_tally tally = {0};
    for (int seed = first; seed <= last; seed++) {
        /* A crash is then reported as "seed:N". */
        _mark_point("seed", seed);
        moves_play(seed, NULL, &tally);
    }
    printf("Seeds %d-%d\n", first, last);
    moves_print(&tally);
}
END_TEST

Suite *suite_build(void)
{
    const char *seeds = getenv("TSHARD_SIMULATION_SEEDS");
    Suite *suite = suite_create("simulation");
    if (seeds) {
        char *rest;
        int number = (int)strtol(seeds, &rest, 10);
        first_seed = *rest == '-' ? number : 0;
        last_seed = *rest == '-' ? (int)strtol(rest + 1, NULL, 10) : number - 1;
    } else {
        cases_add(suite);
        restart_cases_add(suite);
        copy_cases_add(suite);
        donation_cases_add(suite);
        source_cases_add(suite);
        hung_mount_cases_add(suite);
        planning_cases_add(suite);
        planted_cases_add(suite);
    }
    tcase_add_loop_test(suite_add_case(suite, "random"), jobs_behave_as_if_run_one_after_another, 0,
                        (last_seed - first_seed + SEEDS_PER_PROCESS) / SEEDS_PER_PROCESS);
    return suite;
}
