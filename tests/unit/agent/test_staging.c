#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/checkpoint/staging.h"
#include "tests/unit/agent/folder.h"

static const struct abort_signal calm;
static struct stagings *stagings;

static void setup(void)
{
    folder_setup();
    stagings = stagings_create(&data_dirs);
}

static void teardown(void)
{
    stagings_destroy(stagings);
    folder_teardown();
}

/* Of one file, which starts with `text`. */
static Wire__Staging *request(const char *name, bool one_file, const char *text, int serial)
{
    Wire__StagedFile *file = WIRE_NEW(&arena, wire__staged_file);
    file->head = (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
    file->bytes = 4096;
    Wire__Staging *staging = WIRE_NEW(&arena, wire__staging);
    staging->path = absolute(name);
    staging->folder =
        arena_format(&arena, "%s/.tshard-save-%x", path_parent(&arena, staging->path), serial);
    staging->one_file = one_file;
    *ARENA_APPEND(&arena, staging->files, staging->n_files) = file;
    return staging;
}

static void stage(Wire__Staging *staging)
{
    const Wire__Staged *staged = staging_stage(stagings, &arena, staging, &calm, &error);
    ck_assert_msg(staged, "%s", error.message);
    staging->folder = staged->folder;
}

static void save(Wire__Staging *staging)
{
    stage(staging);
    ck_assert_msg(staging_probe(stagings, staging, &calm, &error) &&
                      staging_publish(stagings, staging, &calm, &error),
                  "%s", error.message);
}

START_TEST(a_file_is_replaced_and_stays_private)
{
    struct stat status;
    save(request("data/new/deep/w", true, "first", 1));
    ck_assert_int_eq(chmod("data/new/deep/w", 0600), 0);
    save(request("data/new/deep/w", true, "second", 2));
    ck_assert_str_eq(read_text("data/new/deep/w"), "second");
    ck_assert_str_eq(listing("data/new/deep"), "w");
    ck_assert_int_eq(stat("data/new/deep/w", &status), 0);
    ck_assert_int_eq(status.st_size, 4096);
    ck_assert_int_eq(status.st_mode & ALLPERMS, 0600);
}
END_TEST

START_TEST(a_new_folder_appears_whole_and_is_published_only_once)
{
    Wire__Staging *staging = request("data/m/", false, "new", 1);
    stage(staging);
    ck_assert_str_eq(listing("data"), ".tshard-save-1");
    ck_assert(staging_publish(stagings, staging, &calm, &error));
    ck_assert(!staging_publish(stagings, staging, &calm, &error));
    staging_discard(stagings, staging);
    ck_assert_str_eq(listing("data"), "m");
    ck_assert_str_eq(listing("data/m"), "model.safetensors");
    ck_assert_str_eq(read_text("data/m/model.safetensors"), "new");
    save(request("data/m/", false, "again", 1));
    ck_assert_str_eq(read_text("data/m/model.safetensors"), "again");
}
END_TEST

static const struct {
    const char *name;
    bool one_file;
    enum error_code code;
    const char *cause;
} refusals[] = {
    {"data/folder", true, ERROR_INVALID, "it is a folder"},
    {"data/file", false, ERROR_INVALID, "it is a file"},
    {"data/folder", false, ERROR_INVALID, "model.safetensors in it is a folder"},
    {"data/link", false, ERROR_INVALID, "symbolic link"},
    {"data/link", true, ERROR_INVALID, "symbolic link"},
    {"data/absent/..", false, ERROR_INVALID, "end in a name"},
    {"data/file/w", true, ERROR_NOT_FOUND, "not a folder"},
    {"data2/new/w", true, ERROR_DENIED, "--data-dir"},
    {"data2", false, ERROR_DENIED, "--data-dir"},
};

START_TEST(nothing_unrelated_is_replaced)
{
    make_folder("data/folder");
    make_folder("data/folder/model.safetensors");
    write_text("data/file", "");
    make_link("data/link", "file");
    ck_assert(!staging_stage(
        stagings, &arena, request(refusals[_i].name, refusals[_i].one_file, "", 1), &calm, &error));
    expect_error(refusals[_i].code, refusals[_i].cause);
    ck_assert_str_eq(listing("data"), "file folder link");
    ck_assert_str_eq(listing("data2"), "");
}
END_TEST

START_TEST(publishing_looks_again)
{
    Wire__Staging *staging = request("data/m", false, "new", 1);
    stage(staging);
    make_folder("data/m");
    write_text("data/m/config.json", "{}");
    ck_assert_msg(staging_publish(stagings, staging, &calm, &error), "%s", error.message);
    ck_assert_str_eq(listing("data/m"), "config.json model.safetensors");
    staging = request("data/m", false, "newer", 2);
    stage(staging);
    write_text("data/m/config.json", "{\"transformers_weights\":\"w.safetensors\"}");
    ck_assert(!staging_publish(stagings, staging, &calm, &error));
    expect_error(ERROR_INVALID, "changed during the save");
    ck_assert_str_eq(read_text("data/m/model.safetensors"), "new");
}
END_TEST

START_TEST(dropped_files_cannot_be_published)
{
    make_folder("data/m");
    Wire__Staging *staging = request("data/m", false, "new", 1);
    stage(staging);
    ck_assert_str_eq(listing("data/m"), ".tshard-save-1");
    staging_drop_all(stagings);
    staging_remove_dropped(stagings);
    ck_assert_str_eq(listing("data/m"), "");
    ck_assert_str_eq(listing("data"), "m");
    ck_assert(!staging_probe(stagings, staging, &calm, &error));
    ck_assert(!staging_publish(stagings, staging, &calm, &error));
    expect_error(ERROR_LOST, "save again");
}
END_TEST

START_TEST(lack_of_room_shows_early_and_loses_nothing)
{
    write_text("data/w", "old");
    Wire__Staging *staging = request("data/w", true, "new", 1);
    staging->files[0]->bytes = 2 << 20;
    signal(SIGXFSZ, SIG_IGN);
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, 1 << 20}), 0);
    ck_assert(!staging_stage(stagings, &arena, staging, &calm, &error));
    expect_error(ERROR_SYSTEM, "cannot make room");
    ck_assert_str_eq(listing("data"), "w");
    ck_assert_str_eq(read_text("data/w"), "old");
}
END_TEST

START_TEST(only_abandoned_staging_folders_are_removed)
{
    ck_assert(staging_stage(stagings, &arena, request("data/live", true, "", 1), &calm, &error));
    if (fork() == 0)
        _exit(
            !staging_stage(stagings, &arena, request("data/crashed", true, "", 2), &calm, &error));
    ck_assert(wait(NULL) > 0 && access("data/.tshard-save-2", F_OK) == 0);
    /* As other hosts leave them: one in use, one from long ago. */
    make_folder("data/.tshard-save-3");
    make_folder("data/.tshard-save-4");
    make_folder("data/old");
    const struct timespec long_ago[2] = {{1}, {1}};
    ck_assert_int_eq(utimensat(AT_FDCWD, "data/.tshard-save-4", long_ago, 0), 0);
    ck_assert_int_eq(utimensat(AT_FDCWD, "data/old", long_ago, 0), 0);
    Wire__Staging *staging = request("data/w", true, "", 5);
    save(staging);
    staging->folder = absolute("data/old");
    staging_discard(stagings, staging);
    ck_assert_str_eq(listing("data"), ".tshard-save-1 .tshard-save-3 old w");
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("agent staging");
    TCase *tests = suite_add_case(suite, "saves");
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, a_file_is_replaced_and_stays_private);
    tcase_add_test(tests, a_new_folder_appears_whole_and_is_published_only_once);
    tcase_add_loop_test(tests, nothing_unrelated_is_replaced, 0, COUNT_OF(refusals));
    tcase_add_test(tests, publishing_looks_again);
    tcase_add_test(tests, dropped_files_cannot_be_published);
    tcase_add_test(tests, lack_of_room_shows_early_and_loses_nothing);
    tcase_add_test(tests, only_abandoned_staging_folders_are_removed);
    return suite;
}
