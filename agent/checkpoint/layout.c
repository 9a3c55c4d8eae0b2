#include "agent/checkpoint/layout.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "agent/checkpoint/paths.h"

enum {
    NAMES_SHOWN = 6
};

static const char usual_index[] = "model.safetensors.index.json";
static const char usual_file[] = "model.safetensors";

/* The M of a name that goes on "-N-of-M.safetensors" from here, else 0. */
static long part_count(const char *text)
{
    char total[10];
    int end = 0;
    bool matches = sscanf(text, "-%*[0-9]-of-%9[0-9].safetensors%n", total, &end) == 1 && end > 0 &&
                   !text[end];
    return matches ? strtol(total, NULL, 10) : 0;
}

static bool is_one_of_several(const char *name)
{
    for (; *name; name++)
        if (part_count(name) > 1)
            return true;
    return false;
}

bool layout_is_weights(const char *name)
{
    return strcmp(name, usual_index) == 0 || strcmp(name, usual_file) == 0 ||
           (strncmp(name, "model", 5) == 0 && part_count(name + 5) > 0);
}

bool layout_has_suffix(const char *name, const char *suffix)
{
    size_t length = strlen(name), wanted = strlen(suffix);
    return length >= wanted && strcasecmp(name + length - wanted, suffix) == 0;
}

/* In order of preference. The first rule that matches anything must match one name. */
static const struct rule {
    const char *text;
    bool whole;
} rules[] = {
    {usual_index, true}, {usual_file, true}, {".safetensors.index.json"},
    {".safetensors"},    {".index.json"},
};

static size_t select_names(const struct rule *rule, const char **names, size_t count,
                           const char **selected)
{
    size_t found = 0;
    /* A hidden name is the likes of the "._model.safetensors" that macOS leaves. */
    for (size_t i = 0; i < count; i++)
        if (names[i][0] != '.' && (rule->whole ? strcmp(names[i], rule->text) == 0
                                               : layout_has_suffix(names[i], rule->text)))
            selected[found++] = names[i];
    return found;
}

static const char *names_text(struct arena *arena, const char **names, size_t count)
{
    const char *text = count ? names[0] : "nothing";
    for (size_t i = 1; i < count && i < NAMES_SHOWN; i++)
        text = arena_format(arena, "%s, %s", text, names[i]);
    return count > NAMES_SHOWN ? arena_format(arena, "%s and %zu more", text, count - NAMES_SHOWN)
                               : text;
}

const char *layout_choose(struct arena *arena, int folder, const char *path, struct error *error)
{
    const char **names;
    size_t count, found = 0;
    if (!folder_list(arena, folder, &names, &count)) {
        path_error(error, path, "list it");
        return NULL;
    }
    const char **selected = ARENA_ARRAY(arena, const char *, count);
    for (size_t i = 0; i < COUNT_OF(rules) && !found; i++)
        found = select_names(&rules[i], names, count, selected);
    if (found == 1 && !is_one_of_several(selected[0]))
        return selected[0];
    if (found) {
        error_set(error, ERROR_INVALID,
                  "%s: the folder has %s, but no %s to say what makes up the model; add it, or "
                  "name one file",
                  path, names_text(arena, selected, found), usual_index);
        return NULL;
    }
    size_t pickles = select_names(&(struct rule){".bin"}, names, count, selected);
    error_set(error, ERROR_INVALID, "%s: the folder has no .safetensors file; it holds %s%s", path,
              names_text(arena, names, count),
              pickles ? "; a pickled .bin must be converted to safetensors" : "");
    return NULL;
}
