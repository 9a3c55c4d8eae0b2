/* Each tensor is rebuilt by itself, from any file that holds it, and no rank that may be alive
 * gives a shard up until its replacement has been read. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/cluster/support/checkpoint.h"

static void replace_agent(int rank)
{
    agent_kill(rank);
    agent_restart(rank);
}

static struct model model_of(int count)
{
    struct model model = {0};
    for (int i = 0; i < count; i++)
        model_add(&model, TEXT("w.%d", i), array_noise(DTYPE_F32, SHAPE(12, 30)));
    return model;
}

static void load_as(const char *path, const struct group *group, const char *placement)
{
    job_succeed(LOAD(path, group, .place_count = 1, .place_patterns = STRINGS("*"),
                     .placements = STRINGS(placement)));
}

static const char *write_and_load(struct model model, const struct group *group,
                                  const char *placement)
{
    const char *path = test_path("data/first.safetensors");
    safetensors_write(path, model);
    load_as(path, group, placement);
    return path;
}

static void expect_tensors(struct model model, size_t first, size_t end)
{
    for (size_t i = first; i < end; i++)
        expect_bytes(model.entries[i].name, get(model.entries[i].name), model.entries[i].value);
}

/* The paths are separated by spaces. */
static void expect_files(const char *name, const char *paths)
{
    const tshard_tensor_info *tensor;
    MUST(tshard_tensor_show(client, name, &tensor));
    const char *found = "";
    for (size_t i = 0; i < tensor->file_count; i++)
        found = TEXT("%s%s%s", found, i ? " " : "", tensor->files[i]);
    tshard_free(tensor);
    ck_assert_str_eq(found, paths);
}

static void flip_bit(const char *path, const char *name, size_t byte)
{
    struct array file = file_read(path), value = model_find(safetensors_read(path), name);
    char *start = memmem(file.data, array_bytes(file), value.data, array_bytes(value));
    start[byte] ^= 1;
    file_write(path, file.data, array_bytes(file));
}

/* With _i, nothing but `tensor show` asks for the tensor. */
START_TEST(a_save_over_a_file_costs_only_what_it_leaves_out_until_the_file_is_back)
{
    const struct group *all = CLUSTER_START(2);
    struct model model = model_of(2);
    model_add(&model, "z", array_noise(DTYPE_F32, SHAPE(12, 30)));
    for (size_t i = 0; i < model.count; i++)
        put(all, model.entries[i].name, model.entries[i].value, "shard(0)");
    const char *path = test_path("data/m.safetensors"), *backup = test_path("data/backup");
    job_succeed(SAVE(path, 0));
    ck_assert_int_eq(link(path, backup), 0);
    job_succeed(save(path, (tshard_save_options){0, STRINGS("w.*"), 1}));
    expect_files("w.0", path);
    expect_files("z", "");
    replace_agent(1);
    expect_tensors(model, 0, 2);
    EXPECT_FAILURE(TRY("return z"), TSHARD_LOST, path, "has changed");
    ck_assert_int_eq(rename(backup, path), 0);
    if (_i)
        await_tensor("z", "ready");
    expect_stored(model);
    expect_files("z", path);
}
END_TEST

/* So many small replicated tensors are loaded as one batch. */
START_TEST(damage_costs_no_neighbour)
{
    struct model model = model_of(20);
    const char *path = write_and_load(model, CLUSTER_START(1), "replicate");
    flip_bit(path, "w.7", 5);
    ck_assert_int_eq(truncate(path, file_read(path).shape.extent[0] - 1), 0);
    replace_agent(0);
    expect_tensors(model, 0, 7);
    expect_tensors(model, 8, 19);
    EXPECT_FAILURE(job_finish(get_submit("w.7", TSHARD_WHOLE)), TSHARD_LOST, "checksum");
    EXPECT_FAILURE(job_finish(get_submit("w.19", TSHARD_WHOLE)), TSHARD_LOST, "is shorter");
}
END_TEST

START_TEST(every_known_file_is_named_and_tried)
{
    struct model model = model_of(1);
    const char *first = write_and_load(model, CLUSTER_START(2), "shard(1)");
    const char *copy = test_path("data/copy.safetensors");
    RUN("store alias = w.0");
    job_succeed(save(copy, (tshard_save_options){0, STRINGS("alias"), 1}));
    ck_assert_int_eq(unlink(copy), 0);
    daemon_stop(SIGKILL);
    daemon_start("state");
    expect_files("w.0", TEXT("%s %s", copy, first));
    replace_agent(1);
    expect_tensors(model, 0, 1);
    expect_bytes("alias", get("alias"), model.entries[0].value);

    ck_assert_int_eq(unlink(first), 0);
    replace_agent(1);
    EXPECT_FAILURE(TRY("return alias"), TSHARD_LOST, copy, first);
}
END_TEST

START_TEST(two_damaged_files_of_two_types_and_a_replica_make_one_whole_tensor)
{
    CLUSTER_START(6, .communicators = 2);
    const struct group *mesh = GROUP("mesh", SHAPE(3, 2), 0, 1, 2, 3, 4, 5);
    struct model model = {0};
    model_add(&model, "w", array_random(DTYPE_F32, SHAPE(3, 100)));
    const char *first = test_path("data/first.safetensors");
    const char *copy = test_path("data/copy.safetensors");
    safetensors_write(first, model);
    job_succeed(LOAD(first, mesh, .dtype = "f64", .place_count = 1, .place_patterns = STRINGS("w"),
                     .placements = STRINGS("[shard(0), replicate]")));
    struct array w = get("w");
    job_succeed(SAVE(copy, 0));
    /* Row 0 is whole only in the copy, row 1 in the first file, and row 2 on rank 5. */
    flip_bit(first, "w", 0);
    flip_bit(copy, "w", 800);
    flip_bit(first, "w", 800);
    flip_bit(copy, "w", 1600);
    for (int rank = 0; rank < 5; rank++)
        agent_kill(rank);
    for (int rank = 0; rank < 5; rank++)
        agent_restart(rank);
    expect_bytes("w", get("w"), w);
}
END_TEST

/* Another program writes the file, or with _i the folder, anew. */
START_TEST(a_tensor_is_found_where_it_has_moved_in_its_checkpoint)
{
    const struct group *all = CLUSTER_START(2);
    struct model model = model_of(4), others = {0};
    const char *path = test_path(_i ? "data/model" : "data/model.safetensors");
    _i ? folder_write(path, model, 2) : safetensors_write(path, model);
    job_succeed(LOAD(path, all, .prefix = "m.", .place_count = 1, .place_patterns = STRINGS("*"),
                     .placements = STRINGS("shard(1)")));
    model_add(&others, "extra", array_noise(DTYPE_U8, SHAPE(13)));
    for (size_t i = model.count; i-- > 0;)
        model_add(&others, model.entries[i].name, model.entries[i].value);
    ck_assert_int_eq(rename(path, test_path("old")), 0);
    _i ? folder_write(path, others, 3) : safetensors_write(path, others);
    replace_agent(0);
    for (size_t i = 0; i < model.count; i++)
        expect_sharded(TEXT("m.w.%zu", i), all, 1, model.entries[i].value);
}
END_TEST

START_TEST(a_file_that_only_another_group_can_see_is_read_by_that_group)
{
    CLUSTER_START(3, .nodes = "aab", .private_data = true, .communicators = 3);
    const struct group *pair = GROUP("pair", FLAT, 0, 1);
    GROUP("other", FLAT, 2);
    struct array w = array_noise(DTYPE_I32, SHAPE(9, 7));
    put(pair, "w", w, "shard(0)");
    tshard_job_options options = {sizeof options, .group = "other"};
    MUST(tshard_save(client, test_path("data-b/w.safetensors"), NULL, &options, NULL));
    replace_agent(1);
    expect_sharded("w", pair, 0, w);
}
END_TEST

static const char *const moves[] = {
    "store out = reshard(w.0, shard(1))",
    "store out = reshard(w.0, shard(1), group=\"pair\")",
    "store out = scatter(all_gather(all_to_all(w.0)), 1)",
    "first, out = gather(w.1, w.0, root=1); store out = out",
    "keep out = reshard(w.0, on(1))",
    "store between = all_to_all(w.0); store out = reshard(between, on(1))",
    "store out = zeros(12, 30, placement=on(1)); store out = w.0",
};

/* Each round loads other values, so the second has a cached plan and another file. */
START_TEST(a_moved_tensor_keeps_its_files)
{
    const struct group *all = CLUSTER_START(3, .communicators = 4);
    GROUP("pair", FLAT, 1, 2);
    const char *path = NULL;
    struct model model;
    for (int round = 0; round < 2; round++) {
        model = model_of(2);
        path = test_path(TEXT("data/%d.safetensors", round));
        safetensors_write(path, model);
        tshard_job *loading = LOAD(path, all, .place_count = 1, .place_patterns = STRINGS("*"),
                                   .placements = STRINGS("shard(0)"));
        RUN(moves[_i]);
        job_succeed(loading);
        expect_files("out", path);
        if (round == 0)
            delete_tensors("*");
    }
    delete_tensors("w.*");
    replace_agent(1);
    expect_bytes("out", get("out"), model.entries[0].value);
}
END_TEST

START_TEST(a_moved_tensor_has_its_files_on_disk_when_its_job_ends)
{
    const struct group *all = CLUSTER_START(2);
    struct model model = model_of(1);
    write_and_load(model, all, "shard(0)");
    RUN("store w.0 = reshard(w.0, shard(1))", .donate = true);
    daemon_stop(SIGKILL);
    daemon_start("state");
    replace_agent(1);
    expect_sharded("w.0", all, 1, model.entries[0].value);
}
END_TEST

START_TEST(a_tensor_that_was_more_than_moved_has_no_file)
{
    static const char *const changes[] = {
        "reshard(w + 1, shard(1))",
        "-reshard(w, shard(1))",
        "reshard(cast(cast(w, bf16), f32), shard(1))",
        "cast(reshard(w, shard(1)), f64)",
        "reshard(transpose(w), shard(0))",
        "transpose(reshard(w, shard(1)))",
        "reshard(reshape(w, [4]), on(1))",
        "all_gather(narrow(w, 0, 0, 1))",
        "all_reduce(as_partial(w))",
        "all_reduce(reshard(w, partial(sum)))",
    };
    struct model model = {0};
    model_add(&model, "w", array_random(DTYPE_F32, SHAPE(2, 2)));
    write_and_load(model, CLUSTER_START(2), "shard(0)");
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        RUN(TEXT("store out%zu = %s", i, changes[i]));
        expect_files(TEXT("out%zu", i), "");
    }
    RUN("store w = w * 2; store moved = reshard(w, shard(1))");
    expect_files("moved", "");
}
END_TEST

/* In the second file w.0 is the same but at another offset, and w.1 differs in one bit. */
START_TEST(a_load_keeps_the_files_of_an_equal_tensor_that_it_replaces)
{
    const struct group *all = CLUSTER_START(2);
    struct model model = model_of(2), swapped = {0};
    const char *first = write_and_load(model, all, "shard(0)");
    const char *copy = test_path("data/copy.safetensors");
    model_add(&swapped, "w.1", model.entries[1].value);
    model_add(&swapped, "w.0", model.entries[0].value);
    safetensors_write(copy, swapped);
    flip_bit(copy, "w.1", 5);
    load_as(copy, all, "shard(0)");
    expect_files("w.0", TEXT("%s %s", copy, first));
    expect_files("w.1", copy);
    ck_assert_int_eq(unlink(copy), 0);
    daemon_stop(SIGKILL);
    daemon_start("state");
    replace_agent(1);
    expect_tensors(model, 0, 1);
    EXPECT_FAILURE(TRY("return w.1"), TSHARD_LOST, copy);
}
END_TEST

/* The first load rounds, so its save does not hold what the second load gives. */
START_TEST(a_load_in_another_type_keeps_no_file)
{
    const struct group *all = CLUSTER_START(2);
    const char *path = test_path("data/first.safetensors");
    safetensors_write(path, model_of(1));
    job_succeed(LOAD(path, all, .dtype = "bf16"));
    job_succeed(SAVE(test_path("data/rounded.safetensors"), 0));
    job_succeed(LOAD(path, all, 0));
    expect_files("w.0", path);
}
END_TEST

/* With _i the file is itself a link to a blob with no suffix, as in Hugging Face's cache. */
START_TEST(a_file_is_found_after_its_link_has_been_pointed_elsewhere)
{
    const struct group *all = CLUSTER_START(2);
    struct model model = model_of(2);
    const char *latest = test_path("data/latest"), *file = test_path("data/s1/model.safetensors");
    ck_assert_int_eq(mkdir(test_path("data/s1"), 0777), 0);
    safetensors_write(_i ? test_path("data/blob") : file, model);
    ck_assert(!_i || symlink("../blob", file) == 0);
    folder_write(test_path("data/s2"), model_of(2), 1);
    ck_assert_int_eq(symlink("s1", latest), 0);
    load_as(latest, all, "shard(0)");
    ck_assert_int_eq(unlink(latest), 0);
    ck_assert_int_eq(symlink("s2", latest), 0);
    ck_assert(!_i || unlink(file) == 0);
    daemon_stop(SIGKILL);
    daemon_start("state");
    replace_agent(1);
    expect_tensors(model, 0, 2);
}
END_TEST

/* With _i there is a spare. The file is first gone, then damaged, and then whole. */
START_TEST(a_frozen_node_gives_nothing_up_until_its_file_has_been_verified)
{
    const struct group *all = CLUSTER_START(3 + _i, .spares = _i, .nodes = "abcd",
                                            .communicators = 4, .heartbeat_timeout = "3s");
    struct model model = model_of(1);
    struct array w = model.entries[0].value;
    const char *path = write_and_load(model, all, "shard(0)");
    put(all, "copies", w, "replicate");
    ck_assert_int_eq(unlink(path), 0);
    agent_freeze(1);
    await_rank(1, "down");
    EXPECT_FAILURE(outcome_of(tshard_node_drain(client, "node-b", NULL, NULL)), TSHARD_UNAVAILABLE,
                   "\"w.0\"", path, "no such file");
    safetensors_write(path, model);
    flip_bit(path, "w.0", 600);
    EXPECT_FAILURE(outcome_of(tshard_node_drain(client, "node-b", NULL, NULL)), TSHARD_UNAVAILABLE,
                   "\"w.0\"", path, "has changed");
    agent_thaw(1);
    await_rank(1, "ready");
    ck_assert(!rank_info(1).drained);
    expect_sharded("w.0", all, 0, w);

    safetensors_write(path, model);
    agent_kill(1);
    await_rank(1, "down");
    MUST(tshard_node_drain(client, "node-b", NULL, NULL));
    await_tensor("w.0", "ready");
    ck_assert_int_eq(unlink(path), 0);
    expect_sharded("w.0", await_group("default", _i ? "[0, 3, 2]" : "[0, 2]"), 0, w);
    expect_bytes("copies", get("copies"), w);
    agent_restart(1);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("sources");
    TCase *tests = cluster_add_case(suite, "sources");
    tcase_add_loop_test(
        tests, a_save_over_a_file_costs_only_what_it_leaves_out_until_the_file_is_back, 0, 2);
    tcase_add_test(tests, damage_costs_no_neighbour);
    tcase_add_test(tests, every_known_file_is_named_and_tried);
    tcase_add_test(tests, two_damaged_files_of_two_types_and_a_replica_make_one_whole_tensor);
    tcase_add_loop_test(tests, a_tensor_is_found_where_it_has_moved_in_its_checkpoint, 0, 2);
    tcase_add_test(tests, a_file_that_only_another_group_can_see_is_read_by_that_group);
    tcase_add_loop_test(tests, a_moved_tensor_keeps_its_files, 0, COUNT_OF(moves));
    tcase_add_test(tests, a_moved_tensor_has_its_files_on_disk_when_its_job_ends);
    tcase_add_test(tests, a_tensor_that_was_more_than_moved_has_no_file);
    tcase_add_test(tests, a_load_keeps_the_files_of_an_equal_tensor_that_it_replaces);
    tcase_add_test(tests, a_load_in_another_type_keeps_no_file);
    tcase_add_loop_test(tests, a_file_is_found_after_its_link_has_been_pointed_elsewhere, 0, 2);
    tcase_add_loop_test(tests, a_frozen_node_gives_nothing_up_until_its_file_has_been_verified, 0,
                        2);
    return suite;
}
