/* The limits of a cgroup, read from mock trees. */
#include <ftw.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "proto/base/arena.h"
#include "proto/process/host.h"
#include "tests/suite.h"

#define NO_LIMIT INT64_MAX
#define V1_UNLIMITED "9223372036854771712"

static const struct {
    const char *membership;  /* /proc/self/cgroup */
    const char *files[6][2]; /* under /sys/fs/cgroup */
    struct cgroup_limits expected;
} trees[] = {
    {"", {{0}}, {NO_LIMIT, NO_LIMIT}},
    {"0::/a\n", {{"a/memory.max", "max"}, {"a/cpu.max", "max 100000"}}, {NO_LIMIT, NO_LIMIT}},
    /* A container with a cgroup namespace. */
    {"0::/\n", {{"memory.max", "2147483648"}, {"cpu.max", "250000 100000"}}, {2147483648, 2}},
    {"0::/\n", {{"memory.max", "900"}, {"memory.high", "800"}, {"cpu.max", "1 100"}}, {800, 1}},
    /* A slice limits its units, and one unit does not limit another. */
    {"0::/a.slice/b:c.service\n",
     {{"a.slice/memory.high", "500"},
      {"a.slice/cpu.max", "600 100"},
      {"a.slice/b:c.service/memory.max", "700"},
      {"a.slice/b:c.service/cpu.max", "300 100"},
      {"a.slice/other.service/memory.max", "1"}},
     {500, 3}},
    /* Version 1, where each hierarchy has its own path. */
    {"4:memory:/a/b\n3:cpu,cpuacct:/c\n1:name=systemd:/d\n0::/d\n",
     {{"memory/a/memory.limit_in_bytes", "400"},
      {"memory/a/b/memory.limit_in_bytes", V1_UNLIMITED},
      {"cpu/cpu.cfs_quota_us", "-1"},
      {"cpu/cpu.cfs_period_us", "100"},
      {"cpu/c/cpu.cfs_quota_us", "400"},
      {"cpu/c/cpu.cfs_period_us", "100"}},
     {400, 4}},
    /* A container that is told the host's path: a unit in it, and a limit above it. */
    {"4:memory:/docker/abc/unit\n",
     {{"memory/unit/memory.limit_in_bytes", "300"}},
     {300, NO_LIMIT}},
    {"4:memory:/pods/pod/abc\n",
     {{"memory/memory.limit_in_bytes", V1_UNLIMITED},
      {"memory/memory.stat", "cache 1\nhierarchical_memory_limit 200\ntotal_cache 1"}},
     {200, NO_LIMIT}},
};

static void plant(char *path, const char *text)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "we");
    ck_assert_ptr_nonnull(file);
    fputs(text, file);
    fclose(file);
}

static int uproot(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

START_TEST(the_tightest_limit_above_the_process_holds)
{
    struct arena arena = {0};
    char root[] = "/tmp/tshard-cgroups-XXXXXX";
    ck_assert_ptr_nonnull(mkdtemp(root));
    plant(arena_format(&arena, "%s/proc/self/cgroup", root), trees[_i].membership);
    for (size_t i = 0; i < COUNT_OF(trees[_i].files) && trees[_i].files[i][0]; i++)
        plant(arena_format(&arena, "%s/sys/fs/cgroup/%s", root, trees[_i].files[i][0]),
              arena_format(&arena, "%s\n", trees[_i].files[i][1]));
    struct cgroup_limits limits = cgroup_limits_read(root);
    nftw(root, uproot, 8, FTW_DEPTH | FTW_PHYS);
    arena_free(&arena);
    ck_assert_int_eq(limits.memory_bytes, trees[_i].expected.memory_bytes);
    ck_assert_int_eq(limits.cores, trees[_i].expected.cores);
}
END_TEST

START_TEST(a_process_that_is_bound_to_one_core_counts_one)
{
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(sched_getcpu(), &cores);
    ck_assert_int_eq(sched_setaffinity(0, sizeof cores, &cores), 0);
    ck_assert_int_eq(host_core_count(), 1);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("host");
    TCase *tests = suite_add_case(suite, "host");
    tcase_add_loop_test(tests, the_tightest_limit_above_the_process_holds, 0, COUNT_OF(trees));
    tcase_add_test(tests, a_process_that_is_bound_to_one_core_counts_one);
    return suite;
}
