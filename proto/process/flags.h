/* The command line of the daemon and the agent: argp, with a variable for each flag.
 *
 * A flag such as --state-dir that is not given is read from TSHARD_STATE_DIR. A switch is on if
 * its variable is 1, true or yes. A flag whose argument's name ends in "..." may repeat, and its
 * variable is a list separated by commas. */
#ifndef PROTO_PROCESS_FLAGS_H
#define PROTO_PROCESS_FLAGS_H

#include <argp.h>
#include <stdbool.h>

enum {
    EXIT_USAGE = 2
};

/* Exits with EXIT_USAGE on a mistake. The parser sees the variables before ARGP_KEY_END, and the
 * strings it is given last as long as the process. */
void flags_parse(const struct argp *argp, int argc, char **argv, void *input);

/* Returns whether a variable's value, which may be NULL, turns a switch on. */
bool flag_is_on(const char *value);

#endif
