/* What the benchmark's C programs share. Each is one side of a row, driven by programs.py: it
 * prints a line when it is ready, answers each line of its input with one sample, and ends with
 * that input. Any failure ends it with a message and status 1. */
#ifndef TESTS_BENCH_PROGRAMS_SIDE_H
#define TESTS_BENCH_PROGRAMS_SIDE_H

#include <stdbool.h>
#include <stddef.h>

enum {
    RANKS = 2
};

_Noreturn void side_fail(const char *what);

static inline void side_require(bool holds, const char *what)
{
    if (!holds)
        side_fail(what);
}

#define REQUIRE(condition) side_require(condition, #condition)

void side_greet(const char *greeting);
/* Gives the next line's word, which lasts until the next call, or NULL at the end of the input. */
const char *side_request(void);
void side_answer(double sample);

double side_seconds(void);
size_t side_number(const char *text);
/* Gives untouched memory, in huge pages as an agent's is. Release it with munmap(). */
void *side_pages(size_t bytes);
/* Reads a file of exactly this size into memory from side_pages(). */
void *side_read(const char *path, size_t bytes);
void side_write(const char *path, const void *data, size_t bytes);
/* Returns true in the child, which ends when its parent does. */
bool side_fork(void);

#endif
