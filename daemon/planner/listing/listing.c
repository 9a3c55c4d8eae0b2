#include "daemon/planner/listing/listing.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    MAX_LISTING_BYTES = 4 << 20
};

bool pass_parse(const char *name, enum pass *pass, struct error *error)
{
    static const char *const names[] = {"syntax", "graph", "placement", "steps", "fusion"};
    for (*pass = PASS_SYNTAX; *pass <= PASS_FUSION; ++*pass)
        if (strcmp(name, names[*pass]) == 0)
            return true;
    return fail(error, ERROR_INVALID,
                "there is no pass \"%.60s\"; use syntax, graph, placement, steps or fusion", name);
}

bool listing_is_full(const struct listing *listing)
{
    return listing->length >= MAX_LISTING_BYTES;
}

void list(struct listing *listing, const char *format, ...)
{
    if (!listing->text)
        listing->text = arena_allocate(listing->arena, 1, MAX_LISTING_BYTES);
    if (listing_is_full(listing))
        return;
    va_list arguments;
    va_start(arguments, format);
    listing->length += vsnprintf(listing->text + listing->length,
                                 MAX_LISTING_BYTES - listing->length, format, arguments);
    va_end(arguments);
}

const char *listing_text(struct listing *listing)
{
    if (!listing_is_full(listing))
        return listing->text ? listing->text : "";
    const char *end = strrchr(listing->text, '\n');
    return arena_format(listing->arena, "%.*s(the rest is left out: a listing ends at 4 MiB)\n",
                        end ? (int)(end + 1 - listing->text) : 0, listing->text);
}

void list_line(struct listing *listing, int line)
{
    if (line > 0)
        list(listing, "%3d: ", line);
    else
        list(listing, "     ");
}

void list_quoted(struct listing *listing, const char *quote, const char *text)
{
    list(listing, "%s", quote);
    for (const char *end; (end = strchr(text, '\n')); text = end + 1)
        list(listing, "%.*s\\n", (int)(end - text), text);
    list(listing, "%s%s", text, quote);
}

void list_number(struct listing *listing, struct number number)
{
    if (number.is_boolean)
        list(listing, "%s", number.integer ? "true" : "false");
    else if (!number.is_real)
        list(listing, "%" PRId64, number.integer);
    else
        list(listing,
             fabs(number.real) < 1e15 && number.real == trunc(number.real) ? "%.1f" : "%.15g",
             number.real);
}
