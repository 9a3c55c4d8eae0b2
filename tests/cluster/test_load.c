/* Loading checkpoints as people have them. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/cluster/support/checkpoint.h"

/* Writes data/model.safetensors. */
static const char *write_model(struct model model)
{
    const char *path = test_path("data/model.safetensors");
    safetensors_write(path, model);
    return path;
}

static struct model matrices(const char *const *names, size_t count)
{
    struct model model = {0};
    for (size_t i = 0; i < count; i++)
        model_add(&model, names[i], array_random(DTYPE_F32, SHAPE(7, 5)));
    return model;
}

START_TEST(every_type_loads_bit_for_bit_in_any_placement)
{
    const struct group *groups[2];
    random_seed(900 + _i);
    cluster_share_with_mesh(cluster_size(_i), groups);
    struct model model = model_random();
    const char *path = write_model(model);
    ck_assert_uint_eq(job_succeed(LOAD(path, NULL)).result_count, 0);
    expect_stored(model);

    const char **names = ARENA_ARRAY(&scratch, const char *, model.count);
    const char **placements = ARENA_ARRAY(&scratch, const char *, model.count);
    struct layout *layouts = ARENA_ARRAY(&scratch, struct layout, model.count);
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < model.count; i++) {
            layouts[i] = layout_random(groups[round], model.entries[i].value.shape, REDUCTION_NONE);
            names[i] = model.entries[i].name;
            placements[i] = layouts[i].text;
        }
        job_succeed(LOAD(path, groups[round], .place_patterns = names, .placements = placements,
                         .place_count = model.count));
        for (size_t i = 0; i < model.count; i++)
            expect_held(TEXT("%s in %s", names[i], placements[i]), names[i], groups[round],
                        &layouts[i], model.entries[i].value, EVERY_BIT);
    }
}
END_TEST

/* As the Hugging Face cache does: the folder holds only links to files named by their hashes. */
static void replace_by_link(const char *name, const char *blob)
{
    const char *path = test_path(TEXT("data/model/%s", name));
    ck_assert_int_eq(rename(path, test_path(TEXT("data/blobs/%s", blob))), 0);
    ck_assert_int_eq(symlink(TEXT("../blobs/%s", blob), path), 0);
}

START_TEST(an_index_or_a_folder_loads_and_links_are_followed)
{
    random_seed(910);
    cluster_share(3);
    struct model model = model_random();
    folder_write(test_path("data/model"), model, 2);
    make_folder(test_path("data/blobs"));
    replace_by_link("model.safetensors.index.json", "5d41402a");
    replace_by_link("model-00001-of-00002.safetensors", "bc4b2a76");
    make_folder(test_path("data/single"));
    safetensors_write(test_path("data/single/model.safetensors"), model);
    safetensors_write(test_path("data/LOUD.SafeTensors"), model);

    static const char *const paths[] = {"model", "model/", "model/model.safetensors.index.json",
                                        "single", "LOUD.SafeTensors"};
    ck_assert_int_eq(chdir(test_path("data")), 0);
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        job_succeed(LOAD(paths[i], NULL));
        expect_stored(model);
        delete_tensors("*");
    }
}
END_TEST

START_TEST(only_selects_and_prefix_renames)
{
    cluster_share(2);
    struct model model = matrices(STRINGS("h.0.weight", "h.0.bias", "h.1.weight", "head"), 4);
    const char *path = write_model(model);
    job_succeed(
        LOAD(path, NULL, .prefix = "gpt.", .only = STRINGS("*.weight", "head"), .only_count = 2));
    struct model expected = {0};
    for (size_t i = 0; i < model.count; i++)
        if (!strstr(model.entries[i].name, "bias"))
            model_add(&expected, TEXT("gpt.%s", model.entries[i].name), model.entries[i].value);
    expect_stored(expected);
    EXPECT_FAILURE(job_finish(LOAD(path, NULL, .only = STRINGS("head", "tail*"), .only_count = 2)),
                   ANY_FAILURE, "tail*");
    expect_stored(expected);
}
END_TEST

START_TEST(the_most_specific_place_wins_in_any_order)
{
    static const char *const patterns[] = {"*", "h.*.weight", "h.1.weight", "*", "h.*.weight"};
    static const char *const placements[] = {"on(1)", "shard(0)", "shard(1)", "on(1)", "shard(0)"};
    const struct group *all = cluster_share(3);
    struct model model = matrices(STRINGS("h.0.weight", "h.1.weight", "head"), 3);
    const char *path = write_model(model);
    for (int first = 0; first < 3; first++) {
        job_succeed(LOAD(path, all, .place_patterns = patterns + first,
                         .placements = placements + first, .place_count = 3));
        expect_sharded("h.0.weight", all, 0, model.entries[0].value);
        expect_sharded("h.1.weight", all, 1, model.entries[1].value);
        ck_assert_str_eq(describe("head").placement, "on(1)");
        delete_tensors("*");
    }
}
END_TEST

START_TEST(dtype_converts_the_floating_tensors_only)
{
    random_seed(920);
    cluster_share(3);
    struct model model = {0}, expected = {0};
    for (enum dtype dtype = DTYPE_F64; dtype <= DTYPE_I32; dtype++) {
        struct array value = array_random(dtype, SHAPE(11, 7));
        model_add(&model, dtype_name(dtype), value);
        model_add(&expected, dtype_name(dtype),
                  dtype_is_float(dtype) ? reference_cast(value, DTYPE_BF16) : value);
    }
    job_succeed(LOAD(write_model(model), NULL, .dtype = "bf16", .place_patterns = STRINGS("f*"),
                     .placements = STRINGS("shard(1)"), .place_count = 1));
    expect_stored(expected);
}
END_TEST

START_TEST(an_empty_entry_and_a_tied_weight_load)
{
    const struct group *all = cluster_share(4);
    struct array a = array_noise(DTYPE_F32, SHAPE(5, 2));
    const char *path = test_path("data/model.safetensors");
    safetensors_write_raw(path,
                          "{\"__metadata__\":{\"b\":\"a\",\"format\":\"pt\"},"
                          "\"a\":{\"dtype\":\"F32\",\"shape\":[5,2],\"data_offsets\":[0,40]},"
                          "\"none\":{\"dtype\":\"F32\",\"shape\":[0,4],\"data_offsets\":[40,40]}}",
                          a.data, array_bytes(a));
    job_succeed(LOAD(path, all, .place_patterns = STRINGS("*", "b"),
                     .placements = STRINGS("shard(0)", "shard(1)"), .place_count = 2));
    ck_assert_uint_eq(tensor_count(), 3);
    expect_sharded("a", all, 0, a);
    expect_sharded("b", all, 1, a);
    expect_sharded("none", all, 0, array_zeros(DTYPE_F32, SHAPE(0, 4)));
}
END_TEST

START_TEST(a_malformed_file_is_refused_by_cause_and_nothing_is_stored)
{
    static const char pickle[] = "PK\x03\x04\x00\x00\x08\x08\x00\x00\x00\x00archive/data.pkl";
    cluster_share(2);
    struct model old = matrices(STRINGS("a"), 1);
    const char *path = write_model(old);
    job_succeed(LOAD(path, NULL));

    safetensors_write_raw(
        path, "{\"a\":{\"dtype\":\"F32\",\"shape\":[1000,1000],\"data_offsets\":[0,4]}}", "four",
        4);
    EXPECT_FAILURE(job_finish(LOAD(path, NULL)), TSHARD_INVALID, path, "[1000, 1000]");
    write_model(matrices(STRINGS("a", "b"), 2));
    ck_assert_int_eq(truncate(path, (off_t)array_bytes(file_read(path)) - 1), 0);
    EXPECT_FAILURE(job_finish(LOAD(path, NULL)), TSHARD_INVALID, path, "cut");
    file_write_text(path,
                    "version https://git-lfs.github.com/spec/v1\noid sha256:248dfc39\nsize 548\n");
    EXPECT_FAILURE(job_finish(LOAD(path, NULL)), TSHARD_INVALID, path, "LFS");
    path = test_path("data/pytorch_model.bin");
    file_write(path, pickle, sizeof pickle);
    EXPECT_FAILURE(job_finish(LOAD(path, NULL)), TSHARD_INVALID, path, "pickle");
    EXPECT_FAILURE(job_finish(LOAD(test_path("data/absent"), NULL)), TSHARD_NOT_FOUND, "absent");

    folder_write(test_path("data/split"), matrices(STRINGS("a", "b"), 2), 2);
    ck_assert_int_eq(unlink(test_path("data/split/model-00002-of-00002.safetensors")), 0);
    EXPECT_FAILURE(job_finish(LOAD(test_path("data/split"), NULL)), ANY_FAILURE, "00002-of-00002");
    expect_stored(old);
}
END_TEST

START_TEST(a_load_that_cannot_be_placed_whole_stores_none_of_it)
{
    CLUSTER_START(1, .memory = MIB);
    struct model model = matrices(STRINGS("a"), 1);
    model_add(&model, "big", array_noise(DTYPE_U8, SHAPE(2 * MIB)));
    const char *path = write_model(model);
    EXPECT_FAILURE(job_finish(LOAD(path, NULL)), TSHARD_NO_MEMORY, "MiB");
    EXPECT_FAILURE(job_finish(LOAD(path, NULL, .place_patterns = STRINGS("*"),
                                   .placements = STRINGS("shard(1)"), .place_count = 1)),
                   TSHARD_INVALID, "big");
    ck_assert_uint_eq(tensor_count(), 0);
}
END_TEST

START_TEST(nothing_outside_the_data_folder_is_read)
{
    static const char *const paths[] = {
        "data-other/model.safetensors", "data/../data-other/model.safetensors",
        "data/link.safetensors", "data/model.safetensors.index.json"};
    cluster_share(2);
    make_folder(test_path("data-other"));
    safetensors_write(test_path(paths[0]), matrices(STRINGS("a"), 1));
    ck_assert_int_eq(symlink(test_path(paths[0]), test_path(paths[2])), 0);
    file_write_text(test_path(paths[3]),
                    "{\"weight_map\":{\"a\":\"../data-other/model.safetensors\"}}");
    for (size_t i = 0; i < 3; i++)
        EXPECT_FAILURE(job_finish(LOAD(test_path(paths[i]), NULL)), TSHARD_DENIED, "--data-dir");
    EXPECT_FAILURE(job_finish(LOAD(test_path(paths[3]), NULL)), ANY_FAILURE, "index's folder");
    ck_assert_uint_eq(tensor_count(), 0);
}
END_TEST

START_TEST(one_node_with_the_file_is_enough)
{
    random_seed(930);
    const struct group *all =
        CLUSTER_START(4, .nodes = "abbc", .private_data = true, .memory = 4 * MIB);
    struct model model = model_random();
    for (int node = 'a'; node <= 'c'; node++) {
        const char *path = test_path(TEXT("data-%c/model", node));
        folder_write(path, model, 3);
        job_succeed(LOAD(path, all, .place_patterns = STRINGS("layers.*.weight"),
                         .placements = STRINGS("shard(1)"), .place_count = 1));
        expect_stored(model);
        expect_sharded("layers.0.weight", all, 1, model_find(model, "layers.0.weight"));
        delete_tensors("*");
    }
}
END_TEST

START_TEST(many_small_tensors_do_not_cost_a_launch_each)
{
    random_seed(940);
    cluster_share(3);
    struct model model = {0};
    for (int i = 0; i < (backend_is_cuda() ? 2000 : 20000); i++)
        model_add(&model, TEXT("expert.%d", i), array_noise(DTYPE_F16, SHAPE(1 + i % 5, 3)));
    ck_assert_uint_lt(job_succeed(LOAD(write_model(model), NULL)).collectives, model.count / 100);
    expect_stored(model);
    const char *path = test_path("data/saved.safetensors");
    ck_assert_uint_lt(job_succeed(SAVE(path)).collectives, model.count / 100);
    expect_model(safetensors_read(path), model);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("load");
    TCase *tests = cluster_add_case(suite, "load");
    cluster_add_sized_test(tests, every_type_loads_bit_for_bit_in_any_placement);
    tcase_add_test(tests, an_index_or_a_folder_loads_and_links_are_followed);
    tcase_add_test(tests, only_selects_and_prefix_renames);
    tcase_add_test(tests, the_most_specific_place_wins_in_any_order);
    tcase_add_test(tests, dtype_converts_the_floating_tensors_only);
    tcase_add_test(tests, an_empty_entry_and_a_tied_weight_load);
    tcase_add_test(tests, a_malformed_file_is_refused_by_cause_and_nothing_is_stored);
    tcase_add_test(tests, a_load_that_cannot_be_placed_whole_stores_none_of_it);
    tcase_add_test(tests, nothing_outside_the_data_folder_is_read);
    tcase_add_test(tests, one_node_with_the_file_is_enough);
    tcase_add_test(tests, many_small_tensors_do_not_cost_a_launch_each);
    return suite;
}
