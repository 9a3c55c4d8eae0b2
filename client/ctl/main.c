/* tshardctl: the table of commands, and how a run ends. */
#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/ctl/bench/bench.h"
#include "client/ctl/commands/commands.h"
#include "client/ctl/common/session.h"
#include "client/ctl/dev/dev.h"
#include "client/ctl/doctor/doctor.h"
#include "client/ctl/render/terminal.h"

static const struct command tshardctl = {
    "tshardctl",
    "Compute on tensors that are sharded across a tshard cluster",
    "Exit status: 0 done, 1 refused or failed, 2 usage, 3 daemon unreachable, 4 timed out. Each "
    "command has a --help of its own.\n\n"
    "Example:\n"
    "  tshardctl dev -- tshardctl submit -e 'return ones([2,3]) @ ones([3,2])'",
    .members =
        (const struct command *const[]){
            &dev_command, &status_command, &submit_command, &explain_command, &put_command,
            &get_command, &load_command, &save_command, &tensor_family, &group_family, &job_family,
            &node_family, &bench_command, &doctor_command, &keygen_command, NULL},
};

/* This runs at exit, because argp ends the process itself after --help. */
static void check_output(void)
{
    errno = 0;
    if (fflush(stdout) != 0 || ferror(stdout)) {
        print_error("cannot write to standard output%s%s", errno ? ": " : "",
                    errno ? strerror(errno) : "");
        _exit(EXIT_FAILURE);
    }
}

static int exit_status_of(enum error_code code)
{
    switch (code) {
    case ERROR_UNREACHABLE:
        return EXIT_UNREACHABLE;
    case ERROR_TIMEOUT:
        return EXIT_TIMEOUT;
    default:
        return EXIT_FAILURE;
    }
}

int main(int argc, char **argv)
{
    /* Otherwise a socket could take the number of a closed stream, and be sent the output. */
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0)
            open("/dev/null", O_RDONLY);
    /* Lines are written whole, so that the servers of `dev` cannot split them with their own. */
    setvbuf(stderr, NULL, _IOLBF, 0);
    setlocale(LC_CTYPE, "");
    atexit(check_output);
    argp_program_version = "tshardctl " TSHARD_VERSION;

    static struct context context;
    command_line_parse(&context, &tshardctl, argc, argv);
    if (!context.command->run(&context)) {
        fflush(stdout);
        print_error("%s", context.error.message);
        context.exit_status = exit_status_of(context.error.code);
    }
    session_close(&context);
    arena_free(&context.arena);
    return context.exit_status;
}
