/* What surrounds every cluster test: its folder, its processes, waiting, and skipping.
 *
 * check runs each test in a process of its own. The folder is removed and the processes are ended
 * however the test ends. */
#ifndef TESTS_CLUSTER_SUPPORT_FIXTURE_H
#define TESTS_CLUSTER_SUPPORT_FIXTURE_H

#include <sys/types.h>

#include "tests/cluster/support/array.h"

/* Adds a case whose tests each get an empty folder, and are followed by `teardown`. */
TCase *fixture_add_case(Suite *suite, const char *name, void (*teardown)(void));
/* `name` in the test's folder. */
const char *test_path(const char *name);
void make_folder(const char *path);
/* Makes a folder that someone else will remove the test's. */
void fixture_move_to(const char *path);

/* Ends the test with a line that tests/run lists. */
__attribute__((noreturn)) void test_skip(const char *reason);

/* Mounts a tmpfs that only this test and the processes it starts later can see, or skips it. */
void mount_private_tmpfs(const char *path, const char *size);
/* Writes a file at this path until its file system is full. */
void fill_disk(const char *path);

/* For `while (!condition) keep_waiting("the condition")`. Pauses briefly; fails a test that has
 * waited for the same thing for as long as only a hang takes, once its processes have printed their
 * stacks. */
void keep_waiting(const char *what);

/* A program of tshard's, its arguments, and NAME=VALUE settings beyond the test's own. */
struct command {
    const char **arguments;
    size_t argument_count;
    const char **variables;
    size_t variable_count;
    const char *log; /* the file for its stderr; by default the test's */
};

#define COMMAND_ADD(command, ...) command_add(command, (const char *[]){__VA_ARGS__, NULL})
void command_add(struct command *command, const char *const *arguments);
void command_set(struct command *command, const char *variable);
pid_t command_start(struct command command);
/* The folder of the test program, and the path of one of tshard's. */
const char *own_folder(void);
const char *program_path(const char *name);
/* Counts a process among the test's, even if someone else started it. Its stacks will go by `name`.
 */
void process_note(pid_t pid, const char *name);
/* The exit code, or 128 plus the signal. */
int process_wait(pid_t pid);
/* Leaves it to be waited for. */
bool process_has_ended(pid_t pid);

#endif
