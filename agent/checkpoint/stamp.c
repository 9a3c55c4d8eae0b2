#include "agent/checkpoint/stamp.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#include "agent/checkpoint/paths.h"

enum {
    NANOSECONDS = 1000000000,
    /* FAT counts in steps of two seconds, and no file system has longer ones. */
    LONGEST_TICK_SECONDS = 2,
    PAUSE_MICROSECONDS = 1000,
};

/* File systems whose server gives a file the same number and times on every host. */
static const uint32_t network_types[] = {
    NFS_SUPER_MAGIC, 0x00c36400, /* Ceph */
    0x0bd00bd0,                  /* Lustre */
    0x47504653,                  /* GPFS */
    0x19830326,                  /* BeeGFS */
};

static sd_id128_t boot;

static void find_boot(void)
{
    if (sd_id128_get_boot(&boot) < 0)
        sd_id128_randomize(&boot);
}

sd_id128_t boot_id(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_boot);
    return boot;
}

static bool read_stamp(const struct open_file *file, uint64_t *stamp, struct statx *status,
                       struct error *error)
{
    const sd_id128_t kernel = boot_id();
    struct statfs system;
    /* The flag makes a network file system ask its server, and not its cache. */
    if (statx(file->descriptor, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS,
              status) != 0 ||
        fstatfs(file->descriptor, &system) != 0)
        return fail_on_path(error, file->path, "look at it");
    const uint64_t version[] = {status->stx_ino,          status->stx_size,
                                status->stx_mtime.tv_sec, status->stx_mtime.tv_nsec,
                                status->stx_ctime.tv_sec, status->stx_ctime.tv_nsec};
    const uint64_t disk[] = {kernel.qwords[0], kernel.qwords[1], status->stx_dev_major,
                             status->stx_dev_minor};
    uint64_t place = XXH3_64bits(disk, sizeof disk);
    for (size_t i = 0; i < COUNT_OF(network_types); i++)
        if ((uint32_t)system.f_type == network_types[i])
            place = network_types[i];
    *stamp = XXH3_64bits_withSeed(version, sizeof version, place);
    return true;
}

/* A time in the future comes from a server's own clock, for which waiting here is no use. */
static bool is_in_this_tick(struct statx_timestamp changed)
{
    struct timespec coarse, fine;
    clock_gettime(CLOCK_REALTIME_COARSE, &coarse);
    clock_gettime(CLOCK_REALTIME, &fine);
    if (changed.tv_sec > fine.tv_sec || changed.tv_sec < coarse.tv_sec - LONGEST_TICK_SECONDS)
        return false;
    if (changed.tv_nsec == 0)
        return coarse.tv_sec < changed.tv_sec + LONGEST_TICK_SECONDS;
    int64_t time = changed.tv_sec * NANOSECONDS + changed.tv_nsec;
    return time >= coarse.tv_sec * NANOSECONDS + coarse.tv_nsec &&
           time <= fine.tv_sec * NANOSECONDS + fine.tv_nsec;
}

bool stamp_take(const struct open_file *file, uint64_t *stamp, struct error *error)
{
    struct statx status;
    if (!read_stamp(file, stamp, &status, error))
        return false;
    while (is_in_this_tick(status.stx_ctime))
        usleep(PAUSE_MICROSECONDS);
    return true;
}

bool stamp_check(const struct open_file *file, const Wire__File *expected, struct error *error)
{
    uint64_t stamp;
    struct statx status;
    if (!read_stamp(file, &stamp, &status, error))
        return false;
    for (size_t i = 0; i < expected->n_stamps; i++)
        if (expected->stamps[i] == stamp)
            return true;
    return fail(error, ERROR_INVALID, "%s: the file has changed since the load began; load again",
                file->path);
}
