#include "tests/cluster/support/fixture.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/cluster/support/folders.h"

enum {
    PAUSE_MICROSECONDS = 5000,
    MOST_PAUSES = 30 * 1000000 / PAUSE_MICROSECONDS
};

/* Not under TMPDIR, which may be too long for the path of a socket. */
static const char root_template[] = "/tmp/tshard-test-XXXXXX";
static char root[sizeof root_template];
static char folder[PATH_MAX];
/* Those that may still be running. */
static struct process {
    pid_t pid;
    const char *name;
} * processes;
static size_t process_count;

static void root_create(void)
{
    memcpy(root, root_template, sizeof root);
    ck_assert_ptr_nonnull(mkdtemp(root));
}

static void root_remove(void)
{
    folder_remove(root);
}

static void folder_create(void)
{
    snprintf(folder, sizeof folder, "%s/XXXXXX", root);
    ck_assert_ptr_nonnull(mkdtemp(folder));
}

TCase *fixture_add_case(Suite *suite, const char *name, void (*teardown)(void))
{
    TCase *test_case = suite_add_case(suite, name);
    tcase_add_unchecked_fixture(test_case, root_create, root_remove);
    tcase_add_checked_fixture(test_case, folder_create, teardown);
    return test_case;
}

const char *test_path(const char *name)
{
    return TEXT("%s/%s", folder, name);
}

void fixture_move_to(const char *path)
{
    snprintf(folder, sizeof folder, "%s", path);
}

void make_folder(const char *path)
{
    ck_assert_msg(mkdir(path, 0700) == 0 || errno == EEXIST, "%s: %s", path, strerror(errno));
}

void test_skip(const char *reason)
{
    printf("SKIPPED %s %s: %s\n", program_invocation_short_name, tcase_name(), reason);
    exit(EXIT_SUCCESS);
}

void mount_private_tmpfs(const char *path, const char *size)
{
    if (unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount("tmpfs", path, "tmpfs", 0, TEXT("size=%s", size)) != 0)
        test_skip(TEXT("cannot mount a private tmpfs: %s", strerror(errno)));
}

static void print_stacks(void)
{
    for (size_t i = 0; i < process_count; i++) {
        if (processes[i].pid) {
            fprintf(stderr, "process %d is %s\n", processes[i].pid, processes[i].name);
            kill(processes[i].pid, SIGUSR1);
        }
    }
    /* Nothing says when they are done, and one that is frozen never is. */
    sleep(1);
}

void keep_waiting(const char *what)
{
    static const char *awaited;
    static int pauses;
    pauses = what == awaited ? pauses + 1 : 0;
    awaited = what;
    if (pauses > MOST_PAUSES) {
        print_stacks();
        ck_abort_msg("gave up waiting for %s", what);
    }
    usleep(PAUSE_MICROSECONDS);
}

void command_add(struct command *command, const char *const *arguments)
{
    for (; *arguments; arguments++)
        *ARENA_APPEND(&scratch, command->arguments, command->argument_count) = *arguments;
}

void command_set(struct command *command, const char *variable)
{
    *ARENA_APPEND(&scratch, command->variables, command->variable_count) = variable;
}

const char *own_folder(void)
{
    char self[PATH_MAX];
    return realpath("/proc/self/exe", self) ? TEXT("%s", dirname(self)) : ".";
}

const char *program_path(const char *name)
{
    const char *programs = getenv("TSHARD_TEST_BIN_DIR");
    return programs ? TEXT("%s/%s", programs, name) : TEXT("%s/../../bin/%s", own_folder(), name);
}

static void process_forget(pid_t pid)
{
    for (size_t i = 0; i < process_count; i++)
        if (processes[i].pid == pid)
            processes[i].pid = 0;
}

void process_note(pid_t pid, const char *name)
{
    static struct arena arena;
    process_forget(pid);
    *ARENA_APPEND(&arena, processes, process_count) = (struct process){pid, name};
}

pid_t command_start(struct command command)
{
    /* getenv() takes the first of two settings, so the command's own win. */
    for (char **variable = environ; *variable; variable++)
        command_set(&command, *variable);
    command_set(&command, NULL);
    *ARENA_APPEND(&scratch, command.arguments, command.argument_count) = NULL;
    const char *path = program_path(command.arguments[0]);
    ck_assert_msg(access(path, X_OK) == 0, "%s: %s", path, strerror(errno));

    pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (command.log)
            dup2(open(command.log, O_WRONLY | O_CREAT | O_CLOEXEC, 0600), STDERR_FILENO);
        execve(path, (char **)command.arguments, (char **)command.variables);
        _exit(127);
    }
    ck_assert_int_gt(pid, 0);
    process_note(pid, command.arguments[0]);
    return pid;
}

int process_wait(pid_t pid)
{
    int status = 0;
    ck_assert_int_eq(waitpid(pid, &status, 0), pid);
    process_forget(pid);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

bool process_has_ended(pid_t pid)
{
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

void fill_disk(const char *path)
{
    static const char block[4096];
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    while (write(file, block, sizeof block) > 0)
        continue;
    ck_assert_int_eq(errno, ENOSPC);
    close(file);
}
