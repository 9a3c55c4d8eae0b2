/* A partial tensor comes back from its file with its value and placement, and new contributions. */
#include <float.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/cluster/support/checkpoint.h"

static struct model saved;

/* Stores the expression, which may use `x`, and notes the value that must come back. */
static void store_partial(const char *name, const char *expression, const struct group *group,
                          struct array x)
{
    RUN(TEXT("store %s = %s", name, expression), group, {{"x", x, "replicate"}});
    model_add(&saved, name, get(name));
}

static const char *save_one(const struct group *group)
{
    saved = (struct model){0};
    store_partial("p", "as_partial(x)", group, array_exact(DTYPE_F32, SHAPE(group->size, 9, 5)));
    const char *path = test_path("data/p.safetensors");
    job_succeed(SAVE(path, 0));
    return path;
}

static void expect_p(void)
{
    expect_bytes("p", get("p"), saved.entries[0].value);
    ck_assert_str_eq(describe("p").placement, "partial(sum)");
}

/* Adding three copies and dividing them again rounds, unless they are of 16 bits. */
static void expect_value(const struct entry *entry)
{
    enum dtype dtype = entry->value.dtype;
    if (strstr(entry->name, "thirds") && dtype_size(dtype) > 2)
        expect_close(entry->name, get(entry->name), dtype, entry->value,
                     2 * (dtype == DTYPE_F64 ? DBL_EPSILON : FLT_EPSILON));
    else
        expect_bytes(entry->name, get(entry->name), entry->value);
}

START_TEST(every_reduction_and_type_keeps_its_value_and_placement)
{
    static const enum dtype dtypes[] = {DTYPE_F32, DTYPE_BF16, DTYPE_F16, DTYPE_I32};
    static const char *const reductions[] = {"sum", "avg", "max", "min", "prod"};
    random_seed(740);
    const struct group *all = CLUSTER_START(4, .communicators = 4);
    const struct group *grid = GROUP("grid", SHAPE(2, 2), 3, 1, 0, 2);
    saved = (struct model){0};
    for (size_t t = 0; t < COUNT_OF(dtypes); t++)
        for (size_t r = 0; r < COUNT_OF(reductions); r++)
            store_partial(TEXT("%s_%s", reductions[r], dtype_name(dtypes[t])),
                          TEXT("as_partial(x, %s)", reductions[r]), all,
                          array_exact(dtypes[t], SHAPE(4, 7, 3)));
    /* The terms of these two are held in f32, and their sum is rounded to bf16. */
    struct array x = array_exact(DTYPE_BF16, SHAPE(6, 64));
    store_partial("wide", "linear(x, reshard(x, shard(1)))", all, x);
    RUN("keep w = ones([5, 64], dtype=f32, placement=replicate)", all);
    store_partial("gradient", "grad(sum(linear(reshard(x, shard(0)), cast(w, bf16))), w)", all, x);
    store_partial("rows", "reshard(x, [shard(0), partial(max)])", grid, x);
    store_partial("scalar", "as_partial(x)", all, array_exact(DTYPE_F32, SHAPE(4)));
    const struct group *three = GROUP("three", FLAT, 2, 0, 1);
    for (enum dtype dtype = DTYPE_F64; dtype <= DTYPE_F16; dtype++)
        store_partial(TEXT("thirds_%s", dtype_name(dtype)), "as_partial(x, avg)", three,
                      array_random(dtype, SHAPE(3, 200)));
    static const char *const names[] = {"rows", "thirds_*", "[!rt]*"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        job_succeed(SAVE(test_path(TEXT("data/%zu.safetensors", i)), 0, &names[i], 1));
    const char **placements = ARENA_ARRAY(&scratch, const char *, saved.count);
    for (size_t i = 0; i < saved.count; i++) {
        placements[i] = describe(saved.entries[i].name).placement;
        ck_assert_msg(strstr(placements[i], "partial"), "%s", saved.entries[i].name);
    }
    /* The second loss is of the member that the first rebuild gave the value to. */
    for (int rank = 1; rank >= 0; rank--) {
        agent_kill(rank);
        agent_restart(rank);
        for (size_t i = 0; i < saved.count; i++) {
            const struct entry *entry = &saved.entries[i];
            expect_value(entry);
            ck_assert_str_eq(describe(entry->name).placement, placements[i]);
        }
    }
}
END_TEST

START_TEST(a_loaded_one_outlasts_the_daemon_and_waits_for_its_file)
{
    const struct group *all = CLUSTER_START(3);
    const char *path = save_one(all), *away = test_path("away");
    delete_tensors("p");
    job_succeed(LOAD(path, all, .place_count = 1, .place_patterns = STRINGS("p"),
                     .placements = STRINGS("partial(sum)")));
    ck_assert_int_eq(rename(path, away), 0);
    daemon_stop(SIGKILL);
    daemon_start("state");
    agent_kill(2);
    agent_restart(2);
    await_tensor("p", "lost");
    ck_assert_int_eq(rename(away, path), 0);
    expect_p();
    /* A later job's answer shows that the new contributions are on the daemon's disk too. */
    RUN("store later = ones([1])");
    ck_assert_int_eq(unlink(path), 0);
    daemon_stop(SIGKILL);
    daemon_start("state");
    await_tensor("p", "ready");
    expect_p();
}
END_TEST

/* With _i there is a spare. Either way the drain itself reads the file. */
START_TEST(a_node_that_is_down_is_drained_and_its_old_contribution_is_not_used)
{
    const char *path = save_one(CLUSTER_START(3 + _i, .spares = _i, .nodes = "abac",
                                              .communicators = 3, .heartbeat_timeout = "2s"));
    agent_freeze(1);
    await_rank(1, "down");
    MUST(tshard_node_drain(client, "node-b", NULL, NULL));
    ck_assert_int_eq(unlink(path), 0);
    await_group("default", _i ? "[0, 3, 2]" : "[0, 2]");
    expect_p();
    agent_thaw(1);
    while (rank_info(1).memory_allocated > 0)
        keep_waiting("the drained rank to hold nothing");
    expect_p();
}
END_TEST

START_TEST(spares_replace_both_ranks_of_a_silent_host)
{
    save_one(CLUSTER_START(5, .spares = 2, .nodes = "abbcc", .communicators = 3,
                           .heartbeat_timeout = "2s"));
    agent_freeze(1);
    agent_freeze(2);
    while (rank_info(3).spare || rank_info(4).spare)
        keep_waiting("both spares to take over");
    expect_p();
    agent_thaw(1);
    agent_thaw(2);
    await_rank(1, "ready");
    await_rank(2, "ready");
    expect_p();
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("saved partials");
    TCase *tests = cluster_add_case(suite, "saved partials");
    tcase_add_test(tests, every_reduction_and_type_keeps_its_value_and_placement);
    tcase_add_test(tests, a_loaded_one_outlasts_the_daemon_and_waits_for_its_file);
    tcase_add_loop_test(tests, a_node_that_is_down_is_drained_and_its_old_contribution_is_not_used,
                        0, 2);
    tcase_add_test(tests, spares_replace_both_ranks_of_a_silent_host);
    return suite;
}
