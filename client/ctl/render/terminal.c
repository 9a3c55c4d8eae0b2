#include "client/ctl/render/terminal.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    DEFAULT_COLUMNS = 100,
    DEFAULT_ROWS = 24,
    PROGRESS_DELAY_MS = 300,
    PROGRESS_INTERVAL_MS = 100,
    PROGRESS_CELLS = 24,
};

static int64_t progress_due; /* 0 until the first report */
static bool progress_drawn;

bool terminal_is_live(FILE *stream)
{
    const char *kind = getenv("TERM");
    return isatty(fileno(stream)) && !(kind && strcmp(kind, "dumb") == 0);
}

int terminal_columns(void)
{
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    return size.ws_col ? size.ws_col : DEFAULT_COLUMNS;
}

int terminal_rows(void)
{
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    return size.ws_row ? size.ws_row : DEFAULT_ROWS;
}

enum colour state_colour(const char *state)
{
    static const struct {
        const char *state;
        enum colour colour;
    } colours[] = {{"ready", COLOUR_GOOD},        {"done", COLOUR_GOOD},
                   {"cancelled", COLOUR_WARNING}, {"unavailable", COLOUR_WARNING},
                   {"down", COLOUR_BAD},          {"lost", COLOUR_BAD},
                   {"failed", COLOUR_BAD}};
    for (size_t i = 0; i < COUNT_OF(colours); i++)
        if (strcmp(state, colours[i].state) == 0)
            return colours[i].colour;
    return COLOUR_NONE;
}

__attribute__((format(printf, 3, 0))) static void
print_safely(FILE *stream, enum colour colour, const char *format, va_list arguments)
{
    static const char *const codes[] = {
        [COLOUR_BOLD] = "1", [COLOUR_GOOD] = "32", [COLOUR_WARNING] = "33", [COLOUR_BAD] = "1;31"};
    char *text;
    if (vasprintf(&text, format, arguments) < 0)
        abort();
    progress_clear();
    struct arena arena = {0};
    const char *refusal = getenv("NO_COLOR");
    if (colour && !(refusal && *refusal) && terminal_is_live(stream))
        fprintf(stream, "\033[%sm%s\033[0m", codes[colour], text_safe(&arena, text));
    else
        fputs(text_safe(&arena, text), stream);
    arena_free(&arena);
    free(text);
}

void print_in(FILE *stream, enum colour colour, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_safely(stream, colour, format, arguments);
    va_end(arguments);
}

void print_line_to(FILE *stream, const char *alarm, const char *format, ...)
{
    if (alarm)
        print_in(stream, COLOUR_BAD, "%s", alarm);
    va_list arguments;
    va_start(arguments, format);
    print_safely(stream, COLOUR_NONE, format, arguments);
    va_end(arguments);
    fputc('\n', stream);
}

void progress_show(const char *label, int64_t done, int64_t total, bool in_bytes)
{
    int64_t now = clock_milliseconds();
    if (!progress_due)
        progress_due = now + PROGRESS_DELAY_MS;
    if (now < progress_due || total <= 0 || !terminal_is_live(stderr))
        return;
    progress_due = now + PROGRESS_INTERVAL_MS;
    double fraction = (double)done / (double)total;
    char bar[PROGRESS_CELLS + 1] = "";
    for (int i = 0; i < PROGRESS_CELLS; i++)
        bar[i] = i + 1 <= fraction * PROGRESS_CELLS ? '#' : '.';
    fprintf(stderr, "\r%s [%s] %3d%%", label, bar, (int)(fraction * 100));
    if (in_bytes)
        fprintf(stderr, "  %s of %s", size_text(done).text, size_text(total).text);
    fputs("\033[K", stderr);
    fflush(stderr);
    progress_drawn = true;
}

void progress_clear(void)
{
    if (progress_drawn) {
        fputs("\r\033[K", stderr);
        fflush(stderr);
    }
    progress_drawn = false;
}
