/* The process that owns everything `tshardctl dev` starts, and removes it all when its maker is
 * done or dead.
 *
 * The janitor is the parent of the daemon, the agents and the user's command, and adopts their
 * orphans. It has a session of its own, so a signal to its maker's process group misses it and the
 * servers. The command stays in that group, where the terminal's keys reach it. */
#ifndef CLIENT_CTL_DEV_JANITOR_H
#define CLIENT_CTL_DEV_JANITOR_H

#include <stddef.h>
#include <sys/types.h>

#include "proto/base/error.h"

/* A program for the janitor to start. Both lists end with NULL. */
struct child {
    const char *label; /* what messages call it */
    const char **arguments, **environment;
};

struct roster {
    const char *folder;      /* must not exist yet */
    const char *socket_path; /* the other servers start once the first has made this */
    const struct child *servers;
    size_t server_count;
    const struct child *command; /* may be NULL; it waits for janitor_release_command() */
};

struct janitor {
    pid_t pid;
    int channel; /* readable when there is an ending to fetch */
    int gate;
    const char *folder;
};

struct ending {
    size_t child; /* a server's index; server_count for the command */
    int status;   /* as from waitpid() */
};

/* The caller must have no other thread yet. On success, janitor_stop() must follow. */
bool janitor_start(struct janitor *janitor, const struct roster *roster, struct error *error);
void janitor_release_command(const struct janitor *janitor);
void janitor_signal_command(const struct janitor *janitor, int signal_number);
/* Waits for a program to end. It returns false if the janitor itself has ended. */
bool janitor_next_ending(const struct janitor *janitor, struct ending *ending);
/* Returns once every process and file is gone. */
void janitor_stop(const struct janitor *janitor);

#endif
