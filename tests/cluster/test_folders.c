/* Models' folders as people publish them, and one path on several hosts. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "tests/cluster/support/checkpoint.h"

/* The weight is large beside the bias, so that samples of the file would miss the bias. */
static struct model layer(struct array weight)
{
    struct model model = {0};
    model_add(&model, "weight", weight);
    model_add(&model, "bias", array_noise(DTYPE_F32, SHAPE(4)));
    model_add(&model, "head", weight);
    return model;
}

static struct model random_layer(void)
{
    return layer(array_noise(DTYPE_F32, SHAPE(300, 100)));
}

static tshard_job *load_by_rows(const char *path)
{
    return LOAD(path, NULL, .place_patterns = STRINGS("*"), .placements = STRINGS("shard(0)"),
                .place_count = 1);
}

static struct model put_random_layer(const struct group *group)
{
    struct model model = random_layer();
    for (size_t i = 0; i < model.count; i++)
        put(group, model.entries[i].name, model.entries[i].value, "shard(0)");
    return model;
}

static void expect_rebuilt(int rank, struct model model)
{
    agent_kill(rank);
    agent_restart(rank);
    for (size_t i = 0; i < model.count; i++)
        await_tensor(model.entries[i].name, "ready");
    expect_stored(model);
}

/* Starts two agents that each have a disk of their own at "data". The test sees rank 1's there, and
 * rank 0's at the path that this gives. */
static const char *start_two_hosts(void)
{
    make_folder(test_path("data"));
    mount_private_tmpfs(test_path("data"), "8m");
    CLUSTER_START(2, .nodes = "ab");
    int first = open(test_path("data"), O_DIRECTORY | O_CLOEXEC);
    agent_kill(1);
    mount_private_tmpfs(test_path("data"), "8m");
    agent_restart(1);
    return TEXT("/proc/self/fd/%d", first);
}

START_TEST(copies_on_two_hosts_are_loaded_only_if_they_are_equal)
{
    const char *first = TEXT("%s/model", start_two_hosts()), *path = test_path("data/model");
    struct model base = random_layer(), tuned = layer(base.entries[0].value);
    folder_write(first, base, 1);
    folder_write(path, tuned, 1);
    EXPECT_FAILURE(job_finish(load_by_rows(path)), TSHARD_INVALID, "node-a", "node-b", "\"bias\"");
    ck_assert_uint_eq(tensor_count(), 0);
    job_succeed(LOAD(path, NULL, .only = STRINGS("weight"), .only_count = 1));
    expect_stored((struct model){base.entries, 1});

    folder_write(path, base, 2);
    EXPECT_FAILURE(job_finish(load_by_rows(path)), TSHARD_INVALID, "00001-of-00001",
                   "00001-of-00002");
    folder_write(path, base, 1);
    /* Each host reads its own rows, so nothing travels. */
    ck_assert_int_eq(job_succeed(load_by_rows(path)).collectives, 0);
    expect_stored(base);
}
END_TEST

START_TEST(a_file_that_changes_during_a_load_is_refused)
{
    CLUSTER_START(2);
    const char *path = test_path("data/model.safetensors"), *other = test_path("data/other");
    struct model base = random_layer(), tuned = layer(base.entries[0].value);
    safetensors_write(path, base);
    safetensors_write(other, tuned);
    int watch = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    ck_assert_int_ge(inotify_add_watch(watch, path, IN_ACCESS), 0);
    agent_freeze(1);
    tshard_job *job = load_by_rows(path);
    struct inotify_event event;
    while (read(watch, &event, sizeof event) <= 0)
        keep_waiting("rank 0 to look at the file");
    close(watch);
    if (_i)
        ck_assert_int_eq(rename(other, path), 0);
    else
        safetensors_write(path, tuned);
    agent_thaw(1);
    EXPECT_FAILURE(job_finish(job), TSHARD_INVALID, "has changed");
    job_succeed(load_by_rows(path));
    expect_stored(tuned);
}
END_TEST

START_TEST(the_index_decides_which_shard_has_a_tensor)
{
    cluster_share(2);
    const char *path = test_path("data/model");
    struct model model = random_layer(), stale = random_layer(), first = {0}, second = {0};
    folder_write(path, model, 2);
    model_add(&model, "unlisted", array_noise(DTYPE_I8, SHAPE(3)));
    for (size_t i = 0; i < 3; i++) {
        model_add(&first, model.entries[i].name, (i == 1 ? stale : model).entries[i].value);
        model_add(&second, model.entries[i].name, (i == 1 ? model : stale).entries[i].value);
    }
    model_add(&first, "unlisted", model.entries[3].value);
    safetensors_write(TEXT("%s/model-00001-of-00002.safetensors", path), first);
    safetensors_write(TEXT("%s/model-00002-of-00002.safetensors", path), second);
    job_succeed(LOAD(path, NULL));
    expect_stored(model);

    model_add(&second, "unlisted", array_noise(DTYPE_I8, SHAPE(3)));
    safetensors_write(TEXT("%s/model-00002-of-00002.safetensors", path), second);
    EXPECT_FAILURE(job_finish(LOAD(path, NULL)), TSHARD_INVALID, "\"unlisted\"", "00001-of",
                   "00002-of");
    job_succeed(LOAD(path, NULL, .only = STRINGS("bias"), .only_count = 1));
    expect_stored(model);
}
END_TEST

/* Writes "w", with "head" mapped to it in the metadata, and gives both. */
static struct model write_tied(const char *path)
{
    struct array w = array_noise(DTYPE_F32, SHAPE(4, 2));
    safetensors_write_raw(path,
                          "{\"__metadata__\":{\"head\":\"w\"},"
                          "\"w\":{\"dtype\":\"F32\",\"shape\":[4,2],\"data_offsets\":[0,32]}}",
                          w.data, array_bytes(w));
    struct model model = {0};
    model_add(&model, "head", w);
    model_add(&model, "w", w);
    return model;
}

START_TEST(a_name_in_the_metadata_replaces_no_unrelated_tensor)
{
    const struct group *all = cluster_share(2);
    const char *path = test_path("data/w.safetensors");
    struct model tied = write_tied(path), own = {0};
    RUN("keep head = ones(2)", all);
    EXPECT_FAILURE(job_finish(LOAD(path, NULL)), TSHARD_INVALID, "\"head\"", "metadata");
    delete_tensors("head");
    model_add(&own, "head", array_noise(DTYPE_F32, SHAPE(4, 2)));
    model_put(all, own);
    EXPECT_FAILURE(job_finish(LOAD(path, NULL)), TSHARD_INVALID, "\"head\"", "metadata", "--only");
    expect_stored(own);
    job_succeed(LOAD(path, NULL, .only = STRINGS("w"), .only_count = 1));
    EXPECT_FAILURE(job_finish(LOAD(path, NULL, .only = STRINGS("*"), .only_count = 1)),
                   TSHARD_INVALID, "\"head\"");
    job_succeed(LOAD(path, NULL, .only = STRINGS("*", "head"), .only_count = 2));
    expect_stored(tied);
}
END_TEST

START_TEST(tied_weights_load_again_and_over_another_checkpoint)
{
    static const char *const placements[] = {"shard(0)", "shard(1)"};
    cluster_share(2);
    const char *paths[] = {test_path("data/a.safetensors"), test_path("data/b.safetensors")};
    const struct model models[] = {write_tied(paths[0]), write_tied(paths[1])};
    for (int round = 0; round < 4; round++) {
        job_succeed(LOAD(paths[round / 2], NULL, .place_patterns = STRINGS("*", "head"),
                         .placements = STRINGS("shard(0)", placements[_i]), .place_count = 2));
        expect_stored(models[round / 2]);
    }
    RUN("store w = w + 1");
    job_succeed(LOAD(paths[1], NULL));
    expect_stored(models[1]);
    job_succeed(SAVE(test_path("data/saved")));
    delete_tensors("*");
    job_succeed(LOAD(test_path("data/saved"), NULL));
    job_succeed(LOAD(paths[0], NULL));
    expect_stored(models[0]);
}
END_TEST

START_TEST(a_type_that_cannot_be_held_costs_only_its_tensor)
{
    cluster_share(2);
    const char *path = test_path("data/w.safetensors");
    struct model model = {0};
    model_add(&model, "scale", array_noise(DTYPE_F32, SHAPE(2)));
    char data[11] = {0};
    memcpy(data + 3, model.entries[0].value.data, 8);
    safetensors_write_raw(path,
                          "{\"q\":{\"dtype\":\"F4\",\"shape\":[6],\"data_offsets\":[0,3]},"
                          "\"scale\":{\"dtype\":\"F32\",\"shape\":[2],\"data_offsets\":[3,11]}}",
                          data, sizeof data);
    EXPECT_FAILURE(job_finish(LOAD(path, NULL)), TSHARD_INVALID, "\"q\"", "F4", "--only");
    job_succeed(LOAD(path, NULL, .only = STRINGS("scale"), .only_count = 1));
    expect_stored(model);
}
END_TEST

START_TEST(f8_is_converted_on_loading_and_again_on_rebuilding)
{
    static const uint8_t codes[] = {0x38, 0xc0, 0x7e, 0x01, 0x00, 0x3c};
    static const float values[] = {1, -2, 448, 0x1p-9F, 0, 1.5F};
    static const char *const placements[] = {"shard(0)", "shard(1)", "on(1)"};
    CLUSTER_START(2);
    struct array stored = array_zeros(DTYPE_F8_E4M3, SHAPE(2, 3));
    struct array converted = array_zeros(DTYPE_F32, SHAPE(2, 3));
    memcpy(stored.data, codes, sizeof codes);
    memcpy(converted.data, values, sizeof values);
    /* Those without a placement are so many that they are read as one batch. */
    struct model model = {0}, expected = {0};
    for (int i = 0; i < 20; i++) {
        model_add(&model, TEXT("w%d", i), stored);
        model_add(&expected, TEXT("w%d", i), reference_cast(converted, DTYPE_BF16));
    }
    const char *path = test_path("data/w.safetensors");
    safetensors_write(path, model);
    job_succeed(LOAD(path, NULL, .dtype = "bf16", .place_patterns = STRINGS("w17", "w18", "w19"),
                     .placements = placements, .place_count = 3));
    expect_stored(expected);
    expect_rebuilt(1, expected);
}
END_TEST

/* The folder is the data folder itself, so the agents may not touch its parent. */
START_TEST(a_save_replaces_the_weights_of_a_folder_and_rebuilds_find_them)
{
    static const int64_t limits[] = {0, KIB, KIB, 0};
    const char *path = test_path("data");
    folder_write(path, random_layer(), 2);
    make_folder(test_path("data/onnx"));
    const struct group *all = CLUSTER_START(2);
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        struct model model = put_random_layer(all);
        job_succeed(SAVE(path, .max_file_bytes = limits[i]));
        expect_model(folder_read(path), model);
        ck_assert_uint_eq(folder_count(path), limits[i] ? 6 : 3);
        expect_rebuilt(1, model);
    }
    ck_assert_str_eq(file_read(test_path("data/config.json")).data, "{}");
}
END_TEST

START_TEST(a_diffusers_folder_that_is_a_mount_point_keeps_its_names)
{
    const char *path = test_path("data/unet");
    make_folder(test_path("data"));
    make_folder(path);
    mount_private_tmpfs(path, "2m");
    const char *file = TEXT("%s/diffusion_pytorch_model.safetensors", path);
    safetensors_write(file, random_layer());
    const struct group *all = CLUSTER_START(2);
    struct model model = put_random_layer(all);
    job_succeed(SAVE(path));
    expect_model(safetensors_read(file), model);
    ck_assert_uint_eq(folder_count(path), 1);
    expect_rebuilt(0, model);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("folders");
    TCase *tests = cluster_add_case(suite, "folders");
    tcase_add_test(tests, copies_on_two_hosts_are_loaded_only_if_they_are_equal);
    tcase_add_loop_test(tests, a_file_that_changes_during_a_load_is_refused, 0, 2);
    tcase_add_test(tests, the_index_decides_which_shard_has_a_tensor);
    tcase_add_test(tests, a_name_in_the_metadata_replaces_no_unrelated_tensor);
    tcase_add_loop_test(tests, tied_weights_load_again_and_over_another_checkpoint, 0, 2);
    tcase_add_test(tests, a_type_that_cannot_be_held_costs_only_its_tensor);
    tcase_add_test(tests, f8_is_converted_on_loading_and_again_on_rebuilding);
    tcase_add_test(tests, a_save_replaces_the_weights_of_a_folder_and_rebuilds_find_them);
    tcase_add_test(tests, a_diffusers_folder_that_is_a_mount_point_keeps_its_names);
    return suite;
}
