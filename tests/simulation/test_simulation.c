/* TSHARD_SIMULATION_SEEDS=N tries the first N seeds, and TSHARD_SIMULATION_SEEDS=FIRST-LAST a
 * range, which can replay one. Either leaves out the fixed histories and the planted bugs. */
#include <stdio.h>
#include <sys/mman.h>

#include "tests/simulation/histories/cases.h"
#include "tests/simulation/model/world.h"
#include "tests/simulation/moves.h"
#include "tests/simulation/planted/bugs.h"

enum {
    DEFAULT_SEEDS = 500,
    SEEDS_PER_PROCESS = 250,
};

static int first_seed, last_seed = DEFAULT_SEEDS - 1;

/* The seeds are played in batches, each in a process of its own, which all add to this tally. */
static struct moves_tally *tally;

START_TEST(jobs_behave_as_if_run_one_after_another)
{
    int first = first_seed + _i * SEEDS_PER_PROCESS;
    int last = (int)min64(first + SEEDS_PER_PROCESS - 1, last_seed);
    for (int seed = first; seed <= last; seed++) {
        /* A crash is then reported as "seed:N". */
        _mark_point("seed", seed);
        moves_play(seed, NULL, tally);
    }
}
END_TEST

START_TEST(jobs_meet_every_fault_and_enough_succeed)
{
    printf("Seeds %d-%d\n", first_seed, last_seed);
    moves_print(tally);
    if (last_seed - first_seed + 1 >= DEFAULT_SEEDS)
        tally_check_reach(&tally->jobs);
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
    tally = mmap(NULL, sizeof *tally, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    TCase *random = suite_add_case(suite, "random");
    tcase_add_loop_test(random, jobs_behave_as_if_run_one_after_another, 0,
                        (last_seed - first_seed + SEEDS_PER_PROCESS) / SEEDS_PER_PROCESS);
    tcase_add_test(random, jobs_meet_every_fault_and_enough_succeed);
    return suite;
}
