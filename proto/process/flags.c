#include "proto/process/flags.h"

#include <assert.h>
#include <ctype.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/arena.h"

static const struct argp *wrapped;
static uint64_t given; /* a bit for each option */
static struct arena strings;

static bool is_one_of(const char *value, const char *a, const char *b, const char *c)
{
    return !strcasecmp(value, a) || !strcasecmp(value, b) || !strcasecmp(value, c);
}

bool flag_is_on(const char *value)
{
    return value && is_one_of(value, "1", "true", "yes");
}

static char *trim(char *text)
{
    text += strspn(text, " \t");
    for (size_t length = strlen(text); length && isblank((unsigned char)text[length - 1]);)
        text[--length] = '\0';
    return text;
}

static void apply_variable(const struct argp_option *option, struct argp_state *state)
{
    char *name = arena_format(&strings, "TSHARD_%s", option->name);
    for (char *c = name; *c; c++)
        *c = (char)(*c == '-' ? '_' : toupper((unsigned char)*c));
    const char *setting = getenv(name);
    if (!setting || !*setting)
        return;
    char *value = arena_string(&strings, setting);
    if (!option->arg) {
        if (flag_is_on(value))
            wrapped->parser(option->key, NULL, state);
        else if (!is_one_of(value, "0", "false", "no"))
            argp_error(state, "%s is \"%s\"; it must be 1 or 0", name, value);
    } else if (strstr(option->arg, "...")) {
        for (char *item; (item = strsep(&value, ","));) {
            item = trim(item);
            if (*item)
                wrapped->parser(option->key, item, state);
        }
    } else {
        wrapped->parser(option->key, value, state);
    }
}

static error_t parse_with_variables(int key, char *argument, struct argp_state *state)
{
    for (int i = 0; wrapped->options[i].name; i++) {
        assert(i < 64);
        if (wrapped->options[i].key == key)
            given |= 1ULL << i;
        if (key == ARGP_KEY_END && !(given >> i & 1))
            apply_variable(&wrapped->options[i], state);
    }
    return wrapped->parser(key, argument, state);
}

void flags_parse(const struct argp *argp, int argc, char **argv, void *input)
{
    struct argp wrapper = *argp;
    wrapper.parser = parse_with_variables;
    wrapped = argp;
    argp_err_exit_status = EXIT_USAGE;
    argp_parse(&wrapper, argc, argv, 0, NULL, input);
}
