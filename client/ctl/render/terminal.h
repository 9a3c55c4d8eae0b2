/* Prints for people, in colour where it can. Whatever is printed here is first made safe for a
 * terminal, so a format holds no newline. */
#ifndef CLIENT_CTL_RENDER_TERMINAL_H
#define CLIENT_CTL_RENDER_TERMINAL_H

#include <stdio.h>

#include "client/ctl/render/text.h"

enum colour {
    COLOUR_NONE,
    COLOUR_BOLD,
    COLOUR_GOOD,
    COLOUR_WARNING,
    COLOUR_BAD,
};

/* Returns whether the stream is a terminal that takes escape sequences. */
bool terminal_is_live(FILE *stream);
/* These return 100 columns and 24 rows if stdout is no terminal. */
int terminal_columns(void);
int terminal_rows(void);
/* Returns the colour for the state of a rank, a group, a tensor or a job. */
enum colour state_colour(const char *state);

__attribute__((format(printf, 3, 4))) void print_in(FILE *stream, enum colour colour,
                                                    const char *format, ...);
/* Prints a whole line, which starts with `alarm` in red unless that is NULL. */
__attribute__((format(printf, 3, 4))) void print_line_to(FILE *stream, const char *alarm,
                                                         const char *format, ...);
#define print_line(...) print_line_to(stdout, NULL, __VA_ARGS__)
#define print_note(...) print_line_to(stderr, NULL, __VA_ARGS__)
#define print_error(...) print_line_to(stderr, "error: ", __VA_ARGS__)

/* Draws a bar on stderr if that is a terminal, and if the command has lasted long enough to need
 * one. `in_bytes` adds the amounts as sizes. */
void progress_show(const char *label, int64_t done, int64_t total, bool in_bytes);
void progress_clear(void);

#endif
