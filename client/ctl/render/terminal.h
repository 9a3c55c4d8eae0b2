/* Text for people: messages on stderr, and whatever must be made safe for a terminal first. */
#ifndef CLIENT_CTL_RENDER_TERMINAL_H
#define CLIENT_CTL_RENDER_TERMINAL_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "proto/base/arena.h"

enum colour {
    COLOUR_NONE,
    COLOUR_BOLD,
    COLOUR_GOOD,
    COLOUR_WARNING,
    COLOUR_BAD,
};

/* True if the stream is a terminal that takes escape sequences. */
bool terminal_is_live(FILE *stream);
/* 100 by 24 if stdout is no terminal. */
int terminal_columns(void);
int terminal_rows(void);
/* The lines that text of this width takes, once it has wrapped. */
int lines_for(int width, int columns);
/* The colour of a rank's, group's, tensor's or job's state. */
enum colour state_colour(const char *state);

/* A copy with control characters and malformed bytes written as \n, \x1b and the like. */
const char *text_safe(struct arena *arena, const char *text);
/* The columns that safe text takes. */
int text_width(const char *text);

/* These make what they format safe, so a format holds no newline. The last three end the line. */
__attribute__((format(printf, 3, 4))) void print_in(FILE *stream, enum colour colour,
                                                    const char *format, ...);
__attribute__((format(printf, 1, 2))) void print_line(const char *format, ...);
/* To stderr. */
__attribute__((format(printf, 1, 2))) void print_note(const char *format, ...);
__attribute__((format(printf, 1, 2))) void print_error(const char *format, ...);

/* Draws a bar on stderr if that is a terminal and the work has lasted long enough to need one.
 * `in_bytes` says how to write the amounts. */
void progress_show(const char *label, int64_t done, int64_t total, bool in_bytes);
void progress_clear(void);

/* "1 rank", "3 ranks". */
const char *count_text(struct arena *arena, int64_t count, const char *noun);
/* "[64, 512]" */
const char *dims_text(struct arena *arena, const int64_t *shape, size_t count);
/* "3,2,0-1": the order is kept. */
const char *ranges_text(struct arena *arena, const uint32_t *numbers, size_t count);
/* The same if it is short, else "0-6,8-20,... (503)", with the count. */
const char *ranges_brief(struct arena *arena, const uint32_t *numbers, size_t count);
/* "rank 3", "ranks 0-2". */
const char *numbered_text(struct arena *arena, const char *noun, const uint32_t *numbers,
                          size_t count);

#endif
