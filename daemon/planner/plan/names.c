#include "daemon/planner/plan/names.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#include "proto/base/utf8.h"
#include "proto/tensor/box.h"

enum {
    MAX_COMPARED = 128
};

bool name_check(const char *name, const char *what, struct error *error)
{
    size_t length = strlen(name);
    if (length == 0)
        return fail(error, ERROR_INVALID, "the name of %s cannot be empty", what);
    if (length > MAX_NAME_BYTES)
        return fail(error, ERROR_INVALID, "the name of %s has %zu bytes; the limit is %d", what,
                    length, MAX_NAME_BYTES);
    return utf8_is_valid(name) || fail(error, ERROR_INVALID, "the name of %s is not UTF-8", what);
}

bool name_matches(const char *pattern, const char *name)
{
    return strcmp(pattern, name) == 0 || fnmatch(pattern, name, 0) == 0;
}

/* Gives the Levenshtein distance between two names, ignoring letter case. */
static size_t edit_distance(const char *a, const char *b, size_t b_length)
{
    int64_t row[MAX_COMPARED + 1] = {0};
    for (size_t j = 0; j <= b_length; j++)
        row[j] = (int64_t)j;
    for (; *a; a++) {
        int64_t diagonal = row[0]++;
        for (size_t j = 1; j <= b_length; j++) {
            bool differs = tolower((unsigned char)*a) != tolower((unsigned char)b[j - 1]);
            int64_t cost = min64(diagonal + differs, min64(row[j], row[j - 1]) + 1);
            diagonal = row[j];
            row[j] = cost;
        }
    }
    return row[b_length];
}

void suggestion_offer(struct suggestion *suggestion, const char *name)
{
    size_t wanted = strlen(suggestion->wanted);
    size_t length = strlen(name);
    size_t allowed = (size_t)min64(2, (int64_t)wanted / 3);
    if (length > MAX_COMPARED || length > wanted + allowed || wanted > length + allowed)
        return;
    size_t distance = edit_distance(suggestion->wanted, name, length);
    if (distance <= allowed && (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = name;
        suggestion->distance = distance;
    }
}

bool suggestion_fail(const struct suggestion *suggestion, struct error *error)
{
    if (suggestion->best)
        error_set(error, error->code, "%s; did you mean \"%s\"?", error->message, suggestion->best);
    return false;
}
