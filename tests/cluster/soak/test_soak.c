/* Many jobs of every kind leave the memory and the descriptors of daemon and agents flat.
 *
 *   TSHARD_TEST_JOBS  how many to run; with it, the readings are printed */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/cluster/support/usage.h"

enum {
    AGENTS = 2,
    PROCESSES = 1 + AGENTS,
    ABANDONED = 10,
    BATCH = 240,       /* in flight at once, on one connection that then ends */
    WARM_JOBS = 3000,  /* which fill the job history and the cache of plans */
    SHORT_JOBS = 6000, /* after those */
    READINGS = 10,
    LARGE_ELEMENTS = MAX_INLINE_BYTES / sizeof(float) + 2,
    /* The heaps' high-water marks creep, and SQLite's cache fills 2 MB. */
    ALLOWED_GROWTH = 6 << 20,
    /* Fewer than one for each client. A communicator that is formed again may differ a little. */
    ALLOWED_DESCRIPTORS = 8,
};

/* `n` is the job's number. Each value of it makes a new plan. */
static const struct kind {
    const char *text;
    int every; /* the first kind whose turn it is is taken */
    enum {
        BINDS_NOTHING,
        BINDS_NUMBER,
        BINDS_LARGE_INPUT
    } binds;
    tshard_status status;
    bool counts;
} kinds[] = {
    {"return x + x", BATCH + ABANDONED, BINDS_LARGE_INPUT},
    {"return missing + 1", 13, .status = TSHARD_NOT_FOUND},
    {"store w = zeros([1024, 1024, 1024], placement=shard(0))", 11, .status = TSHARD_NO_MEMORY},
    {"store count = count + 1", 7, .counts = true},
    {"keep mine = count * n", 3, BINDS_NUMBER},
    {"return all_reduce(as_partial(count, sum))", 2},
    {"return count - count", 1},
};

static const struct kind *const collective = &kinds[COUNT_OF(kinds) - 2];
static float large[LARGE_ELEMENTS];
static int64_t submitted, stores;

static const struct kind *kind_of(int64_t number)
{
    const struct kind *kind = kinds;
    while (number % kind->every != 0)
        kind++;
    return kind;
}

static tshard_job *submit(tshard_program *program, const struct kind *kind)
{
    if (kind->binds == BINDS_NUMBER)
        tshard_bind_integer(program, "n", submitted);
    if (kind->binds == BINDS_LARGE_INPUT)
        tshard_bind_data(program, "x", TSHARD_F32, 1, (int64_t[]){LARGE_ELEMENTS}, large);
    tshard_job *job;
    tshard_submit(program, NULL, &job);
    return job;
}

static void run_batch(void)
{
    tshard_client *visitor = cluster_connect();
    tshard_program *programs[COUNT_OF(kinds)];
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        MUST(tshard_prepare(visitor, kinds[i].text, &programs[i]));
    tshard_job *jobs[BATCH];
    int64_t first = submitted;
    for (int i = 0; i < BATCH; i++, submitted++)
        jobs[i] = submit(programs[kind_of(submitted) - kinds], kind_of(submitted));
    for (int i = 0; i < BATCH; i++) {
        const struct kind *kind = kind_of(first + i);
        /* Not ck_assert, which writes to a file each time that it passes. */
        if (tshard_wait(jobs[i], TSHARD_FOREVER) != kind->status)
            ck_abort_msg("%s: %s", kind->text, tshard_message());
        stores += kind->counts;
    }
    MUST(tshard_read(jobs[0], 0, large, sizeof large, TSHARD_FOREVER));
    /* It leaves these running, so the ranks abort and form their communicator again. */
    for (int i = 0; i < ABANDONED; i++, submitted++)
        submit(programs[collective - kinds], collective);
    tshard_close(visitor);
}

static void run_until(int64_t jobs)
{
    while (submitted < jobs)
        run_batch();
    RUN(collective->text);
    await_memory_used(AGENTS * sizeof(int64_t));
}

static void print_readings(const pid_t *processes)
{
    printf("%9" PRId64 " jobs", submitted);
    for (int i = 0; i < PROCESSES; i++) {
        struct usage usage = usage_of(processes[i]);
        printf("   %s %6" PRId64 " KiB %3d descriptors", i ? "agent" : "daemon", usage.bytes / KIB,
               usage.descriptors);
    }
    puts("");
    fflush(stdout);
}

START_TEST(memory_and_descriptors_stay_flat)
{
    const char *asked = getenv("TSHARD_TEST_JOBS");
    int64_t jobs = asked ? strtoll(asked, NULL, 10) : SHORT_JOBS;
    CLUSTER_START(AGENTS);
    pid_t processes[PROCESSES];
    for (int i = 0; i < PROCESSES; i++)
        processes[i] = pid_of(THE_DAEMON + i);
    RUN(TEXT("store count = zeros([%d], dtype=i64, placement=shard(0))", AGENTS));
    run_until(WARM_JOBS);
    struct usage warm[PROCESSES];
    for (int i = 0; i < PROCESSES; i++)
        warm[i] = usage_of(processes[i]);

    for (int reading = 0; reading <= READINGS; reading++) {
        run_until(WARM_JOBS + jobs * reading / READINGS);
        if (asked)
            print_readings(processes);
    }

    ck_assert_int_gt(stores, jobs / 10);
    expect_equal("count", get("count"), ARRAY(DTYPE_I64, SHAPE(AGENTS), stores, stores));
    for (int i = 0; i < PROCESSES; i++) {
        await_descriptors(processes[i], warm[i].descriptors + ALLOWED_DESCRIPTORS);
        if (USAGE_HAS_BYTES)
            ck_assert_int_le(usage_of(processes[i]).bytes, warm[i].bytes + ALLOWED_GROWTH);
    }
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("soak");
    TCase *tests = cluster_add_case(suite, "soak");
    if (getenv("TSHARD_TEST_JOBS"))
        tcase_set_timeout(tests, 0);
    tcase_add_test(tests, memory_and_descriptors_stay_flat);
    return suite;
}
