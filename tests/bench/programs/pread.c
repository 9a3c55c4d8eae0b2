/* bench-pread FILE: the seconds in which one thread for each rank reads its part of a file into
 * untouched memory. The copy is then compared with the file. */
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/bench/programs/side.h"

struct part {
    pthread_t thread;
    int file;
    char *copy;
    off_t start, end;
};

static void *read_part(void *argument)
{
    const struct part *part = argument;
    for (off_t at = part->start; at < part->end;) {
        ssize_t bytes = pread(part->file, part->copy + at, (size_t)(part->end - at), at);
        REQUIRE(bytes > 0);
        at += bytes;
    }
    return NULL;
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 2);
    int file = open(argv[1], O_RDONLY);
    REQUIRE(file >= 0);
    off_t bytes = lseek(file, 0, SEEK_END);
    const void *original = mmap(NULL, (size_t)bytes, PROT_READ, MAP_SHARED, file, 0);
    REQUIRE(original != MAP_FAILED);
    side_greet("ready");
    while (side_request()) {
        double start = side_seconds();
        char *copy = side_pages((size_t)bytes);
        struct part parts[RANKS];
        for (int i = 0; i < RANKS; i++) {
            parts[i] = (struct part){0, file, copy, bytes * i / RANKS, bytes * (i + 1) / RANKS};
            REQUIRE(pthread_create(&parts[i].thread, NULL, read_part, &parts[i]) == 0);
        }
        for (int i = 0; i < RANKS; i++)
            pthread_join(parts[i].thread, NULL);
        double seconds = side_seconds() - start;
        REQUIRE(memcmp(copy, original, (size_t)bytes) == 0);
        munmap(copy, (size_t)bytes);
        side_answer(seconds);
    }
    return 0;
}
