/* All of this but the set-up runs in a signal handler, so it neither allocates nor uses a FILE. */
#include "proto/process/stacks.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <signal.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_FRAMES = 48,
    LINE_BYTES = 160,
};

static void signal_other_threads(void)
{
    alignas(struct dirent64) char entries[2048];
    int folder = open("/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (ssize_t size; (size = getdents64(folder, entries, sizeof entries)) > 0;) {
        for (ssize_t at = 0; at < size; at += ((struct dirent64 *)(entries + at))->d_reclen) {
            pid_t thread = (pid_t)strtol(((struct dirent64 *)(entries + at))->d_name, NULL, 10);
            if (thread > 0 && thread != gettid())
                tgkill(getpid(), thread, SIGUSR1);
        }
    }
    close(folder);
}

/* Writes at most LINE_BYTES, and gives their number. */
static int describe_frame(char *line, const char *address)
{
    Dl_info file;
    if (!dladdr(address, &file))
        return snprintf(line, LINE_BYTES, "    %p\n", (const void *)address);
    return snprintf(line, LINE_BYTES, "    %.48s+0x%tx%s%.80s\n", basename(file.dli_fname),
                    address - (const char *)file.dli_fbase, file.dli_sname ? " " : "",
                    file.dli_sname ? file.dli_sname : "");
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    (void)number, (void)context;
    int saved = errno;
    if (info->si_code != SI_TKILL)
        signal_other_threads();
    void *frames[MOST_FRAMES];
    char text[MOST_FRAMES * LINE_BYTES];
    int count = backtrace(frames, MOST_FRAMES);
    int size = snprintf(text, LINE_BYTES, "stack of %.64s %d, thread %d:\n",
                        program_invocation_short_name, getpid(), gettid());
    /* The first two frames are this handler and the return from it. The third is where the thread
     * stopped, and the rest are return addresses, which lie just past their calls. */
    for (int i = 2; i < count; i++)
        size += describe_frame(text + size, (const char *)frames[i] - (i > 2));
    /* One write keeps the stacks of threads and processes apart. */
    (void)!write(STDERR_FILENO, text, (size_t)size);
    errno = saved;
}

void stacks_print_on_signal(void)
{
    /* The first call loads the unwinder, which a handler must not do. */
    void *frame;
    backtrace(&frame, 1);
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigaction(SIGUSR1, &action, NULL);
}
