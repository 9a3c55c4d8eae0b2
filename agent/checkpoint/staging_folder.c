#include "agent/checkpoint/staging_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "agent/checkpoint/paths.h"
#include "agent/checkpoint/stamp.h"
#include "proto/base/log.h"

enum {
    ABANDONED_SECONDS = 24 * 3600
};

static const char folder_prefix[] = ".tshard-save-", mark_prefix[] = ".boot-";

struct boot_mark boot_mark_make(void)
{
    struct boot_mark mark;
    const sd_id128_t boot = boot_id();
    snprintf(mark.name, sizeof mark.name, "%s" SD_ID128_FORMAT_STR, mark_prefix,
             SD_ID128_FORMAT_VAL(boot));
    return mark;
}

bool is_staging_name(const char *name)
{
    size_t length = strlen(folder_prefix);
    return strncmp(name, folder_prefix, length) == 0 && name[length] &&
           !name[length + strspn(name + length, "0123456789abcdefABCDEF")];
}

static int open_folder(int parent, const char *name)
{
    return openat(parent, name, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* The removal never descends, since a checkpoint is flat. The mark goes last, so that a sweep soon
 * finds what a crash meanwhile leaves. */
void staging_folder_remove(int parent, const char *name)
{
    int folder = open_folder(parent, name);
    if (folder < 0)
        return;
    struct arena arena = {0};
    const char **names;
    size_t count;
    folder_list(&arena, folder, &names, &count);
    for (int marks = 0; marks < 2; marks++)
        for (size_t i = 0; i < count; i++)
            if ((strncmp(names[i], mark_prefix, strlen(mark_prefix)) == 0) == marks &&
                unlinkat(folder, names[i], 0) != 0)
                unlinkat(folder, names[i], AT_REMOVEDIR);
    close(folder);
    if (unlinkat(parent, name, AT_REMOVEDIR) != 0 && errno != ENOENT)
        log_event(LOG_WARNING, "cannot remove the folder %s: %s", name, strerror(errno));
    arena_free(&arena);
}

static bool is_abandoned(const struct boot_mark *mark, int folder)
{
    struct stat status;
    /* The mark is made after the lock is taken, so a folder that is being made is left alone. */
    bool judged = faccessat(folder, mark->name, F_OK, 0) == 0 ||
                  (fstat(folder, &status) == 0 && time(NULL) - status.st_mtime > ABANDONED_SECONDS);
    return judged && flock(folder, LOCK_EX | LOCK_NB) == 0;
}

void staging_folders_sweep(int parent, const struct boot_mark *mark)
{
    struct arena arena = {0};
    const char **names;
    size_t count;
    folder_list(&arena, parent, &names, &count);
    for (size_t i = 0; i < count; i++) {
        int folder = is_staging_name(names[i]) ? open_folder(parent, names[i]) : -1;
        if (folder < 0)
            continue;
        if (is_abandoned(mark, folder)) {
            log_event(LOG_INFO, "removing %s, which an unfinished save left", names[i]);
            staging_folder_remove(parent, names[i]);
        }
        close(folder);
    }
    arena_free(&arena);
}

int staging_folder_make(int parent, const char *name, const struct boot_mark *mark)
{
    int folder =
        mkdirat(parent, name, 0777) == 0 || errno == EEXIST ? open_folder(parent, name) : -1;
    if (folder >= 0 && flock(folder, LOCK_EX | LOCK_NB) == 0)
        mknodat(folder, mark->name, S_IFREG | 0666, 0);
    return folder;
}
