#include "client/ctl/render/terminal.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <wchar.h>

#include "proto/base/units.h"
#include "proto/base/utf8.h"

enum {
    DEFAULT_COLUMNS = 100,
    DEFAULT_ROWS = 24,
    BRIEF_CHARACTERS = 22,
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

int lines_for(int width, int columns)
{
    return (width + columns - 1) / columns;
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

const char *text_safe(struct arena *arena, const char *text)
{
    static const char named[] = "\n\r\t", names[] = "nrt";
    char *safe = arena_allocate(arena, strlen(text) + 1, strlen("\\xff"));
    for (char *end = safe; *text;) {
        uint32_t code_point;
        int length = utf8_decode(text, &code_point);
        const char *name = strchr(named, *text);
        if (name)
            end += sprintf(end, "\\%c", names[name - named]);
        else if (length > 0 && !utf8_is_control(code_point))
            end = mempcpy(end, text, (size_t)length);
        else if (length > 1)
            end += sprintf(end, "\\u%04" PRIx32, code_point);
        else
            end += sprintf(end, "\\x%02x", (unsigned char)*text);
        text += length ? length : 1;
    }
    return safe;
}

int text_width(const char *text)
{
    int width = 0;
    while (*text) {
        uint32_t code_point;
        int length = utf8_decode(text, &code_point);
        int columns = wcwidth((wchar_t)code_point);
        width += columns < 0 ? 1 : columns;
        text += length ? length : 1;
    }
    return width;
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

void print_line(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_safely(stdout, COLOUR_NONE, format, arguments);
    va_end(arguments);
    putchar('\n');
}

void print_note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_safely(stderr, COLOUR_NONE, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
}

void print_error(const char *format, ...)
{
    print_in(stderr, COLOUR_BAD, "error: ");
    va_list arguments;
    va_start(arguments, format);
    print_safely(stderr, COLOUR_NONE, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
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

const char *count_text(struct arena *arena, int64_t count, const char *noun)
{
    return arena_format(arena, "%" PRId64 " %s%s", count, noun, count == 1 ? "" : "s");
}

const char *dims_text(struct arena *arena, const int64_t *shape, size_t count)
{
    const char *text = "";
    for (size_t i = 0; i < count; i++)
        text = arena_format(arena, "%s%s%" PRId64, text, i ? ", " : "", shape[i]);
    return arena_format(arena, "[%s]", text);
}

const char *ranges_text(struct arena *arena, const uint32_t *numbers, size_t count)
{
    char *text = arena_allocate(arena, count + 1, sizeof "4294967295");
    char *end = text;
    for (size_t first = 0, last = 0; first < count; first = ++last) {
        while (last + 1 < count && numbers[last + 1] == numbers[last] + 1)
            last++;
        end += sprintf(end, "%s%" PRIu32, first ? "," : "", numbers[first]);
        if (last > first)
            end += sprintf(end, "-%" PRIu32, numbers[last]);
    }
    return text;
}

const char *ranges_brief(struct arena *arena, const uint32_t *numbers, size_t count)
{
    const char *text = ranges_text(arena, numbers, count);
    if (strlen(text) <= BRIEF_CHARACTERS)
        return text;
    const char *ending = arena_format(arena, "... (%zu)", count);
    const char *comma = memrchr(text, ',', BRIEF_CHARACTERS - strlen(ending));
    return arena_format(arena, "%.*s%s", comma ? (int)(comma - text) + 1 : 0, text, ending);
}

const char *numbered_text(struct arena *arena, const char *noun, const uint32_t *numbers,
                          size_t count)
{
    return arena_format(arena, "%s%s %s", noun, count == 1 ? "" : "s",
                        ranges_text(arena, numbers, count));
}
