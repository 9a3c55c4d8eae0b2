#include "tests/unit/agent/folder.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/base/log.h"

struct arena arena;
struct error error;
struct data_dirs data_dirs;
static char *root;

static void setup_in(const char *parent)
{
    char *pattern = arena_format(&arena, "%s/tshard-agent-XXXXXX", parent);
    ck_assert(mkdtemp(pattern) && chdir(pattern) == 0);
    root = getcwd(NULL, 0);
    make_folder("data");
    make_folder("data2");
    data_dirs = (struct data_dirs){0};
    *ARENA_APPEND(&arena, data_dirs.paths, data_dirs.count) = absolute("data");
    log_open("agent", "error");
}

void folder_setup(void)
{
    setup_in("/tmp");
}

void folder_setup_in_memory(void)
{
    setup_in("/dev/shm");
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

void folder_teardown(void)
{
    ck_assert_int_eq(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
    free(root);
    arena_free(&arena);
}

char *absolute(const char *name)
{
    return arena_format(&arena, "%s/%s", root, name);
}

void make_folder(const char *name)
{
    ck_assert_int_eq(mkdir(name, 0777), 0);
}

void make_link(const char *name, const char *target)
{
    ck_assert_int_eq(symlink(target, name), 0);
}

void write_text(const char *name, const char *text)
{
    FILE *file = fopen(name, "w");
    ck_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

const char *read_text(const char *name)
{
    char text[256] = "";
    int file = open(name, O_RDONLY);
    ck_assert(read(file, text, sizeof text - 1) >= 0 && close(file) == 0);
    return arena_string(&arena, text);
}

int64_t write_weights(const char *name, const char *tensor, int bytes, char fill)
{
    const char *json =
        arena_format(&arena, "{\"%s\":{\"dtype\":\"U8\",\"shape\":[%d],\"data_offsets\":[0,%d]}}",
                     tensor, bytes, bytes);
    unsigned char length[8] = {strlen(json)};
    FILE *file = fopen(name, "w");
    ck_assert(file && fwrite(length, 8, 1, file) == 1 && fputs(json, file) >= 0);
    for (int i = 0; i < bytes; i++)
        fputc(fill, file);
    ck_assert_int_eq(fclose(file), 0);
    return 8 + length[0];
}

const char *listing(const char *name)
{
    const char **names, *text = "";
    size_t count;
    int folder = open(name, O_DIRECTORY);
    ck_assert(folder_list(&arena, folder, &names, &count) && close(folder) == 0);
    for (size_t i = 0; i < count; i++)
        text = i ? arena_format(&arena, "%s %s", text, names[i]) : names[i];
    return text;
}

void expect_error(enum error_code code, const char *part)
{
    ck_assert_msg(error.code == code && strstr(error.message, part),
                  "wanted error %d with \"%s\", got %d: %s", code, part, error.code, error.message);
}
