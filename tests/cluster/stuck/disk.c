/* A disk that stops answering, for LD_PRELOAD. While the file CALL.stuck exists in the folder that
 * TSHARD_TEST_STUCK_FOLDER names, that call blocks on every file below the folder's "data", and
 * creates CALL.reached. The name fsync stands for fdatasync too, and fsync-folder for syncing a
 * folder. The name rename blocks before a rename, and renamed after it. A rename also
 * goes by the name that it gives to the file. */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REPLACES __attribute__((visibility("default")))
#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static void block(const char *call, int descriptor)
{
    const char *folder = getenv("TSHARD_TEST_STUCK_FOLDER");
    char link[32], file[PATH_MAX] = "", data[PATH_MAX], stuck[PATH_MAX], reached[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    snprintf(data, sizeof data, "%s/data", folder);
    snprintf(stuck, sizeof stuck, "%s/%s.stuck", folder, call);
    snprintf(reached, sizeof reached, "%s/%s.reached", folder, call);
    if (access(stuck, F_OK) != 0 || readlink(link, file, sizeof file - 1) < 0 ||
        strncmp(file, data, strlen(data)) != 0)
        return;
    mknod(reached, S_IFREG | 0600, 0);
    while (access(stuck, F_OK) == 0)
        usleep(5000);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved names */

REPLACES int fsync(int descriptor)
{
    struct stat status;
    fstat(descriptor, &status);
    block(S_ISDIR(status.st_mode) ? "fsync-folder" : "fsync", descriptor);
    return REAL(fsync)(descriptor);
}

REPLACES int fdatasync(int descriptor)
{
    block("fsync", descriptor);
    return REAL(fdatasync)(descriptor);
}

/* Headers are small and tensors are not, so each kind of read and write has a name of its own. */
static const char *by_size(size_t bytes, const char *small, const char *large)
{
    return bytes < 1 << 16 ? small : large;
}

REPLACES ssize_t pread(int descriptor, void *data, size_t bytes, off_t offset)
{
    block(by_size(bytes, "read-header", "read"), descriptor);
    return REAL(pread)(descriptor, data, bytes, offset);
}

REPLACES ssize_t pwrite(int descriptor, const void *data, size_t bytes, off_t offset)
{
    block(by_size(bytes, "write-header", "write"), descriptor);
    return REAL(pwrite)(descriptor, data, bytes, offset);
}

REPLACES int renameat2(int old_folder, const char *old, int folder, const char *new, unsigned flags)
{
    block("rename", folder);
    block(new, folder);
    int result = REAL(renameat2)(old_folder, old, folder, new, flags);
    if (result == 0)
        block("renamed", folder);
    return result;
}

REPLACES int renameat(int old_folder, const char *old, int folder, const char *new)
{
    return renameat2(old_folder, old, folder, new, 0);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
