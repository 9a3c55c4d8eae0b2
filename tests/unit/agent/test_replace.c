/* Saves into a model's folder, cut short at each call that changes or syncs it.
 *
 * File N of a checkpoint here holds the one tensor "tN", whose one byte is a letter. So "ooo" is a
 * whole old checkpoint of three shards, and "no" would be a mix. */
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/checkpoint/inspect.h"
#include "agent/checkpoint/staging.h"
#include "tests/unit/agent/folder.h"

enum mishap {
    CRASH,
    CRASH_WITHOUT_LINKS, /* on a file system that has no hard links */
    DISK_ERROR,
    ABORT_AND_DISCARD,
    MISHAPS
};

enum {
    CRASHED = 42
};

static const struct abort_signal calm;
static struct abort_signal alarm_signal;
static enum mishap mishap;
static int calls_left = -1; /* until the mishap */

static bool call_fails(void)
{
    if (calls_left < 0 || calls_left-- > 0)
        return false;
    if (mishap == CRASH || mishap == CRASH_WITHOUT_LINKS)
        _exit(CRASHED);
    alarm_signal.raised = mishap != DISK_ERROR;
    errno = EIO;
    return mishap == DISK_ERROR;
}

/* These take the place of the C library's. */
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

int renameat(int from_folder, const char *from, int to_folder, const char *to)
{
    return call_fails() ? -1 : renameat2(from_folder, from, to_folder, to, 0);
}

int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags)
{
    if (call_fails() || mishap == CRASH_WITHOUT_LINKS) {
        errno = EPERM;
        return -1;
    }
    return (int)syscall(SYS_linkat, from_folder, from, to_folder, to, flags);
}

int unlinkat(int folder, const char *name, int flags)
{
    return call_fails() ? -1 : (int)syscall(SYS_unlinkat, folder, name, flags);
}

int fsync(int descriptor)
{
    (void)descriptor;
    return call_fails() ? -1 : 0;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

#define DIFFUSERS "diffusion_pytorch_model"

static const struct scenario {
    const char *stem, *config;
    int old_files, new_files;
    bool has_stale_index; /* beside the old single file, and listing the new shards' names */
} scenarios[] = {
    {"model", "{}", 1, 1},       {"model", "{}", 1, 2},
    {"model", "{}", 2, 1},       {"model", "{}", 2, 2},
    {"model", "{}", 3, 2},       {"model", "{}", 1, 2, true},
    {"model", "{}", 1, 1, true}, {DIFFUSERS, "{\"_class_name\":\"UNet2DModel\"}", 1, 2},
    {DIFFUSERS, "{}", 2, 1},
};

static const char *shard_name(const char *stem, int file, int count)
{
    return count == 1 ? arena_format(&arena, "%s.safetensors", stem)
                      : arena_format(&arena, "%s-%05d-of-%05d.safetensors", stem, file + 1, count);
}

static const char *in(const char *folder, const char *name)
{
    return arena_format(&arena, "%s/%s", folder, name);
}

static const char *index_of(const char *folder, const char *stem)
{
    return arena_format(&arena, "%s/%s.safetensors.index.json", folder, stem);
}

static void write_index(const char *folder, const char *stem, int count)
{
    const char *map = "";
    for (int i = 0; i < count; i++)
        map = arena_format(&arena, "%s%s\"t%d\":\"%s\"", map, i ? "," : "", i,
                           shard_name(stem, i, count));
    write_text(index_of(folder, stem),
               arena_format(&arena, "{\"metadata\":{},\"weight_map\":{%s}}", map));
}

static const char *make_model(const struct scenario *scenario)
{
    static int serial;
    const char *folder = arena_format(&arena, "data/%d", serial++), *stem = scenario->stem;
    make_folder(folder);
    make_folder(in(folder, "assets"));
    write_text(in(folder, "config.json"), scenario->config);
    write_weights(arena_format(&arena, "%s/%s.fp16-00001-of-00002.safetensors", folder, stem), "t0",
                  1, 'h');
    for (int i = 0; i < scenario->old_files; i++)
        write_weights(in(folder, shard_name(stem, i, scenario->old_files)),
                      arena_format(&arena, "t%d", i), 1, 'o');
    if (scenario->old_files > 1 || scenario->has_stale_index)
        write_index(folder, stem, scenario->has_stale_index ? 2 : scenario->old_files);
    return folder;
}

static Wire__Staging *request(const char *folder, int count, char letter)
{
    static int serial;
    Wire__Staging *staging = WIRE_NEW(&arena, wire__staging);
    staging->path = absolute(folder);
    staging->folder = absolute(arena_format(&arena, "data/.tshard-save-%x", serial++));
    for (int i = 0; i < count; i++) {
        Wire__StagedFile *file = WIRE_NEW(&arena, wire__staged_file);
        char *text = arena_format(
            &arena, "........{\"t%d\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[0,1]}}%c",
            i, letter);
        file->head = (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
        file->bytes = (int64_t)file->head.len;
        memset(text, 0, 8);
        text[0] = (char)(file->bytes - 9);
        *ARENA_APPEND(&arena, staging->files, staging->n_files) = file;
    }
    return staging;
}

/* The file's last byte, or '?' if it is missing. */
static char letter_of(const char *path)
{
    char letter = '?';
    int file = open(path, O_RDONLY);
    if (file >= 0)
        ck_assert(pread(file, &letter, 1, lseek(file, -1, SEEK_END)) == 1 && close(file) == 0);
    return letter;
}

/* What a library reads that prefers the index, or the single file. */
static const char *read_as_library(const char *folder, const char *stem, bool index_first)
{
    char single = letter_of(in(folder, shard_name(stem, 0, 1)));
    json_t *index = json_load_file(index_of(folder, stem), 0, NULL), *file;
    const char *letters = "", *tensor;
    json_object_foreach (json_object_get(index, "weight_map"), tensor, file)
        letters =
            arena_format(&arena, "%s%c", letters, letter_of(in(folder, json_string_value(file))));
    bool takes_index = index && (index_first || single == '?');
    ck_assert(!index || json_is_object(json_object_get(index, "metadata")));
    json_decref(index);
    return takes_index ? letters : arena_format(&arena, "%c", single);
}

static const char *read_as_tshard(const char *folder)
{
    Wire__Inspect inspect = WIRE__INSPECT__INIT;
    inspect.path = absolute(folder);
    inspect.entries = true;
    const Wire__Manifest *manifest =
        inspect_checkpoint(&arena, &data_dirs, &calm, &inspect, &error);
    ck_assert_msg(manifest, "%s", error.message);
    const char *letters = "";
    for (size_t i = 0; i < manifest->n_entries; i++)
        letters = arena_format(&arena, "%s%c", letters,
                               letter_of(manifest->files[manifest->entries[i]->file]->path));
    return letters;
}

static const char *repeated(char letter, int count)
{
    return memset(arena_allocate(&arena, 1, count + 1), letter, count);
}

/* Every reader must get the same whole checkpoint. Tells whether that is the new one. */
static bool expect_whole(const struct scenario *scenario, const char *folder)
{
    const char *letters = read_as_tshard(folder);
    bool is_new = letters[0] == 'n';
    ck_assert_str_eq(letters, is_new ? repeated('n', scenario->new_files)
                                     : repeated('o', scenario->old_files));
    ck_assert_str_eq(read_as_library(folder, scenario->stem, false), letters);
    if (!scenario->has_stale_index || is_new)
        ck_assert_str_eq(read_as_library(folder, scenario->stem, true), letters);
    return is_new;
}

static void expect_only(const struct scenario *scenario, const char *folder, char letter)
{
    const char *stem = scenario->stem, *names = "assets config.json";
    int count = scenario->new_files;
    for (int i = 0; count > 1 && i < count; i++)
        names = arena_format(&arena, "%s %s", names, shard_name(stem, i, count));
    ck_assert_str_eq(listing(folder),
                     arena_format(&arena, "%s %s.fp16-00001-of-00002.safetensors %s.safetensors%s",
                                  names, stem, stem, count > 1 ? ".index.json" : ""));
    ck_assert_str_eq(read_as_library(folder, stem, true), repeated(letter, count));
    ck_assert_str_eq(read_text(in(folder, "config.json")), scenario->config);
}

static void save(struct stagings *stagings, const Wire__Staging *staging)
{
    ck_assert_msg(staging_stage(stagings, &arena, staging, &calm, &error) &&
                      staging_publish(stagings, staging, &calm, &error),
                  "%s", error.message);
}

/* Tells whether the save got to its end before the mishap was due. */
static bool publish_until(struct stagings *stagings, const Wire__Staging *staging, int calls,
                          bool *published)
{
    ck_assert_msg(staging_stage(stagings, &arena, staging, &calm, &error), "%s", error.message);
    alarm_signal.raised = false;
    calls_left = calls;
    *published = staging_publish(stagings, staging, &alarm_signal, &error);
    bool was_spared = calls_left >= 0;
    calls_left = -1;
    return was_spared;
}

static bool crash_after(struct stagings *stagings, const Wire__Staging *staging, int calls,
                        bool *published)
{
    int status;
    if (fork() == 0)
        _exit(!(publish_until(stagings, staging, calls, published) && *published));
    ck_assert(wait(&status) > 0 && WIFEXITED(status));
    *published = WEXITSTATUS(status) == 0;
    ck_assert(*published || WEXITSTATUS(status) == CRASHED);
    return *published;
}

struct attempt {
    const char *folder;
    const Wire__Staging *staging;
    bool published;
};

/* Gives one attempt, in a folder of its own, for each call at which the mishap can strike. */
static struct attempt *attempt_all(struct stagings *stagings, const struct scenario *scenario,
                                   size_t *count)
{
    struct attempt *attempts = NULL;
    for (bool was_spared = false; !was_spared;) {
        struct attempt *attempt = ARENA_APPEND(&arena, attempts, *count);
        attempt->folder = make_model(scenario);
        attempt->staging = request(attempt->folder, scenario->new_files, 'n');
        was_spared = (mishap <= CRASH_WITHOUT_LINKS ? crash_after : publish_until)(
            stagings, attempt->staging, (int)*count - 1, &attempt->published);
        if (mishap == ABORT_AND_DISCARD)
            staging_discard(stagings, attempt->staging);
    }
    ck_assert(attempts[*count - 1].published);
    expect_only(scenario, attempts[*count - 1].folder, 'n');
    return attempts;
}

START_TEST(every_moment_has_one_whole_checkpoint)
{
    const struct scenario *scenario = &scenarios[_i / MISHAPS];
    mishap = _i % MISHAPS;
    struct stagings *stagings = stagings_create(&data_dirs);
    size_t count = 0, new_count = 0;
    const struct attempt *attempts = attempt_all(stagings, scenario, &count);
    for (const struct attempt *attempt = attempts; attempt < attempts + count; attempt++) {
        const char *folder = attempt->folder;
        bool is_new = expect_whole(scenario, folder);
        ck_assert(is_new || !attempt->published);
        new_count += is_new;
        if (mishap == ABORT_AND_DISCARD && !is_new && scenario->old_files > 1)
            ck_assert_ptr_null(strstr(listing(folder), "tshard"));
        /* A staging folder that is empty may be another host's new one, so it stays for a day. */
        rmdir(in(folder, path_name(&arena, attempt->staging->folder)));
        if (mishap != DISK_ERROR) {
            save(stagings, request(folder, scenario->new_files, 'z'));
            expect_only(scenario, folder, 'z');
        }
    }
    ck_assert(new_count > 1 && new_count < count);
    stagings_destroy(stagings);
}
END_TEST

static const struct {
    const char *config, *old_file;
    int new_files;
    const char *outcome; /* the folder's listing, or the refusal */
} namings[] = {
    {"{\"_diffusers_version\":\"1\"}", "notes", 1, "config.json " DIFFUSERS ".safetensors notes"},
    {"{}", DIFFUSERS ".bin", 1, "config.json " DIFFUSERS ".bin " DIFFUSERS ".safetensors"},
    {"{}", "adapter_model.safetensors", 1, "weights are in adapter_model.safetensors"},
    {"{}", "open_clip_model.safetensors", 1, "weights are in open_clip_model.safetensors"},
    {"{}", "model.fp16.safetensors", 1, "config.json model.fp16.safetensors model.safetensors"},
    {"{\"transformers_weights\":\"w.safetensors\"}", "model.safetensors", 1,
     "config.json model.safetensors w.safetensors"},
    {"{\"transformers_weights\":\"w.safetensors.index.json\"}", "w-00002-of-00002.safetensors", 1,
     "config.json w-00001-of-00001.safetensors w.safetensors.index.json"},
    {"{\"transformers_weights\":\"w.safetensors\"}", "w.safetensors", 2, "raise --max-file-size"},
    {"{\"transformers_weights\":\"in/w.safetensors\"}", "notes", 1, "remove that setting"},
    {"{\"architecture\":\"resnet18\"}", "model.safetensors", 2, "raise --max-file-size"},
    {"{}", "model_index.json", 1, "it is a pipeline"},
};

START_TEST(the_new_weights_get_the_names_that_their_library_reads)
{
    struct stagings *stagings = stagings_create(&data_dirs);
    write_text("data/config.json", namings[_i].config);
    write_weights(in("data", namings[_i].old_file), "t0", 1, 'o');
    const char *before = listing("data");
    const Wire__Staging *staging = request("data", namings[_i].new_files, 'n');
    if (strstr(namings[_i].outcome, "config.json")) {
        save(stagings, staging);
        ck_assert_str_eq(listing("data"), namings[_i].outcome);
        ck_assert_str_eq(read_as_tshard("data"), "n");
    } else {
        ck_assert(!staging_stage(stagings, &arena, staging, &calm, &error));
        expect_error(ERROR_INVALID, namings[_i].outcome);
        ck_assert_str_eq(listing("data"), before);
    }
    stagings_destroy(stagings);
}
END_TEST

START_TEST(links_into_a_cache_are_replaced_and_its_files_kept)
{
    struct stagings *stagings = stagings_create(&data_dirs);
    struct stat status;
    make_folder("data/snapshot");
    write_weights("data/blob", "t0", 1, 'o');
    ck_assert_int_eq(chmod("data/blob", 0600), 0);
    make_link("data/snapshot/model.safetensors", "../blob");
    save(stagings, request("data/snapshot", 2, 'n'));
    ck_assert_str_eq(read_as_tshard("data/snapshot"), "nn");
    ck_assert_int_eq(letter_of("data/blob"), 'o');
    ck_assert_int_eq(lstat("data/snapshot/model-00002-of-00002.safetensors", &status), 0);
    ck_assert_int_eq(status.st_mode, S_IFREG | 0600);
    stagings_destroy(stagings);
}
END_TEST

START_TEST(a_file_is_not_saved_beside_an_index_of_its_name)
{
    struct stagings *stagings = stagings_create(&data_dirs);
    const char *folder = make_model(&scenarios[2]);
    Wire__Staging *staging = request(in(folder, "model.safetensors"), 1, 'n');
    staging->one_file = true;
    ck_assert(!staging_stage(stagings, &arena, staging, &calm, &error));
    expect_error(ERROR_INVALID, "model.safetensors.index.json lists another checkpoint");
    ck_assert_int_eq(unlink(in(folder, "model-00001-of-00002.safetensors")), 0);
    save(stagings, staging);
    ck_assert_str_eq(read_as_tshard(folder), "n");
    stagings_destroy(stagings);
}
END_TEST

START_TEST(a_file_is_not_saved_over_a_shard)
{
    struct stagings *stagings = stagings_create(&data_dirs);
    const char *folder = make_model(&scenarios[2]), *before = read_as_tshard(folder);
    Wire__Staging *staging = request(in(folder, "model-00002-of-00002.safetensors"), 1, 'n');
    staging->one_file = true;
    ck_assert(!staging_stage(stagings, &arena, staging, &calm, &error));
    expect_error(ERROR_INVALID, "shard of the checkpoint that model.safetensors.index.json lists");
    /* A file that the index does not list is made, and then replaced. */
    Wire__Staging *other = request(in(folder, "other.safetensors"), 1, 'n');
    other->one_file = true;
    save(stagings, other);
    save(stagings, other);
    ck_assert_str_eq(read_as_tshard(folder), before);
    ck_assert_int_eq(unlink(in(folder, "model-00001-of-00002.safetensors")), 0);
    save(stagings, staging);
    ck_assert_int_eq(letter_of(staging->path), 'n');
    stagings_destroy(stagings);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("agent replace");
    TCase *tests = suite_add_case(suite, "folders");
    tcase_add_checked_fixture(tests, folder_setup_in_memory, folder_teardown);
    tcase_add_loop_test(tests, every_moment_has_one_whole_checkpoint, 0,
                        COUNT_OF(scenarios) * MISHAPS);
    tcase_add_loop_test(tests, the_new_weights_get_the_names_that_their_library_reads, 0,
                        COUNT_OF(namings));
    tcase_add_test(tests, links_into_a_cache_are_replaced_and_its_files_kept);
    tcase_add_test(tests, a_file_is_not_saved_beside_an_index_of_its_name);
    tcase_add_test(tests, a_file_is_not_saved_over_a_shard);
    return suite;
}
