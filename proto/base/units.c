#include "proto/base/units.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

struct unit {
    const char *name;
    double scale;
};

static bool quantity_parse(const char *text, const struct unit *units, int64_t *result)
{
    char *end;
    double number = strtod(text, &end);
    if (!isdigit((unsigned char)text[text[0] == '.']))
        return false;
    end += strspn(end, " ");
    for (const struct unit *unit = units; unit->name; unit++) {
        if (strcasecmp(end, unit->name) == 0 && number * unit->scale < 0x1p56) {
            *result = (int64_t)ceil(number * unit->scale);
            return true;
        }
    }
    return false;
}

bool size_parse(const char *text, int64_t *bytes, struct error *error)
{
    static const struct unit units[] = {
        {"", 1},       {"B", 1},        {"K", 0x1p10},   {"KiB", 0x1p10}, {"KB", 1e3},
        {"M", 0x1p20}, {"MiB", 0x1p20}, {"MB", 1e6},     {"G", 0x1p30},   {"GiB", 0x1p30},
        {"GB", 1e9},   {"T", 0x1p40},   {"TiB", 0x1p40}, {"TB", 1e12},    {NULL, 0}};
    return quantity_parse(text, units, bytes) ||
           fail(error, ERROR_INVALID, "\"%s\" is not a size; write one like 100MiB or 5GB", text);
}

bool duration_parse(const char *text, int64_t *milliseconds, struct error *error)
{
    static const struct unit units[] = {{"", 1e3},    {"ms", 1},   {"s", 1e3},   {"m", 6e4},
                                        {"min", 6e4}, {"h", 36e5}, {"d", 864e5}, {NULL, 0}};
    return quantity_parse(text, units, milliseconds) ||
           fail(error, ERROR_INVALID, "\"%s\" is not a duration; write one like 500ms, 30s or 10m",
                text);
}

struct units_text size_text(int64_t bytes)
{
    static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double number = (double)bytes;
    int unit = 0;
    for (; fabs(number) >= 1024; unit++)
        number /= 1024;
    struct units_text result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit > 0, number, names[unit]);
    return result;
}

struct units_text duration_text(double seconds)
{
    static const struct unit units[] = {{"us", 1e-6}, {"ms", 1e-3}, {"s", 1}, {"min", 60},
                                        {"h", 3600},  {"d", 86400}, {NULL, 0}};
    const struct unit *unit = units;
    while (unit[1].name && seconds >= unit[1].scale * 0.9995)
        unit++;
    struct units_text result;
    snprintf(result.text, sizeof result.text, "%.3g %s", seconds / unit->scale, unit->name);
    return result;
}

int64_t clock_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

int64_t clock_milliseconds(void)
{
    return clock_nanoseconds() / 1000000;
}
