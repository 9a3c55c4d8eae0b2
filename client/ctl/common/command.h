/* What a command is, and how it reads its command line.
 *
 * A command is a description and one function. The parser only collects what was given; the
 * function asks for each option by its long name, in the form that it wants. A mistake ends the
 * process with the usage status, so a command reads all its options before it acts. */
#ifndef CLIENT_CTL_COMMON_COMMAND_H
#define CLIENT_CTL_COMMON_COMMAND_H

#include <argp.h>
#include <tshard.h>

#include "client/ctl/render/text.h"
#include "proto/base/error.h"
#include "proto/process/flags.h"

enum {
    /* These two exit statuses follow EXIT_USAGE. */
    EXIT_UNREACHABLE = 3,
    EXIT_TIMEOUT = 4,
    /* Keys from here up are for options that have no short form. */
    LONG_OPTION = 256,
};

/* One run of tshardctl. Strings last as long as it does. */
struct context {
    struct arena arena;
    struct error error;
    const struct command *command;
    const char *title; /* "tshardctl tensor show" */
    struct words arguments;
    struct given_option *options;
    size_t option_count;
    bool json;
    tshard_client *client;
    const tshard_cluster_info *cluster; /* the latest answer of session_cluster() */
    int exit_status;                    /* for a command that returns true */
};

struct command {
    const char *name;
    const char *summary;
    const char *details; /* the end of its help, with an example */
    /* Each line is one way to write the arguments, and so says how many there may be. A word in
     * brackets is optional, one with "..." may repeat, and an option ends the arguments. */
    const char *usage;
    bool wraps_command; /* options end at the first argument */
    /* An option may repeat if its argument's name ends in "...". */
    const struct argp_option *options;
    /* If the command fails, this sets the context's error and returns false. */
    bool (*run)(struct context *context);
    /* A family of commands has these in place of `run`. The list ends with NULL. */
    const struct command *const *members;
};

/* Finds the command within the family, and fills in the context. */
void command_line_parse(struct context *context, const struct command *family, int argc,
                        char **argv);
__attribute__((format(printf, 2, 3))) _Noreturn void usage_error(const struct context *context,
                                                                 const char *format, ...);

/* Returns NULL if the option was not given, and "" for a switch that was. */
const char *option_text(const struct context *context, const char *name);
struct words option_list(struct context *context, const char *name);
/* These return `otherwise` if it was not given. Sizes and durations must be above zero. */
int64_t option_integer(const struct context *context, const char *name, int64_t least, int64_t most,
                       int64_t otherwise);
int64_t option_size(const struct context *context, const char *name, int64_t otherwise);
int64_t option_milliseconds(const struct context *context, const char *name, int64_t otherwise);
/* Splits each NAME=VALUE at its first "=". */
void option_pairs(struct context *context, const char *name, struct words *names,
                  struct words *values);

/* Accepts decimal digits and nothing else. */
bool whole_number_parse(const char *text, int64_t *number);
/* Returns the argument, or the path of standard input if that is "-". */
const char *input_path(const char *argument);

#endif
