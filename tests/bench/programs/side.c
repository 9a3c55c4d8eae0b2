#include "tests/bench/programs/side.h"

#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

void side_fail(const char *what)
{
    err(1, "expected %s; the last system error was", what);
}

void side_greet(const char *greeting)
{
    REQUIRE(puts(greeting) >= 0 && fflush(stdout) == 0);
}

const char *side_request(void)
{
    static char line[64];
    if (!fgets(line, sizeof line, stdin))
        return NULL;
    line[strcspn(line, "\n")] = '\0';
    return line;
}

void side_answer(double sample)
{
    REQUIRE(printf("%.9g\n", sample) > 0 && fflush(stdout) == 0);
}

double side_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

size_t side_number(const char *text)
{
    char *end;
    size_t number = strtoul(text, &end, 10);
    REQUIRE(number > 0 && !*end);
    return number;
}

void *side_pages(size_t bytes)
{
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(pages != MAP_FAILED);
    madvise(pages, bytes, MADV_HUGEPAGE);
    return pages;
}

void *side_read(const char *path, size_t bytes)
{
    void *data = side_pages(bytes);
    FILE *file = fopen(path, "rb");
    REQUIRE(file && fread(data, bytes, 1, file) == 1 && fgetc(file) == EOF);
    REQUIRE(fclose(file) == 0);
    return data;
}

void side_write(const char *path, const void *data, size_t bytes)
{
    FILE *file = fopen(path, "wb");
    REQUIRE(file && fwrite(data, bytes, 1, file) == 1);
    REQUIRE(fclose(file) == 0);
}

bool side_fork(void)
{
    pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child == 0;
}
