#include "client/ctl/common/command.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/render/terminal.h"

struct given_option {
    const struct argp_option *option;
    const char *value;
};

/* Every level of the command line takes these. */
static const struct argp_option common_options[] = {
    {"json", 2 * LONG_OPTION, NULL, 0, "Print JSON", -2},
    {"daemon", 2 * LONG_OPTION + 1, "ENDPOINT", 0,
     "ipc://PATH or tcp://HOST:PORT (default: $TSHARD_DAEMON, else the system socket)"},
    {"keys", 2 * LONG_OPTION + 3, "DIR", 0,
     "For TCP, a folder from keygen (default: $TSHARD_KEYS)"},
    {"insecure", 2 * LONG_OPTION + 2, NULL, 0, "Allow TCP without keys"},
    {0}};

static const struct argp_option *option_find(const struct argp_option *options, int key)
{
    for (; options && options->name; options++)
        if (options->key == key)
            return options;
    return NULL;
}

static void record(struct context *context, const struct argp_option *option, const char *value)
{
    *ARENA_APPEND(&context->arena, context->options, context->option_count) =
        (struct given_option){option, value ? value : ""};
}

static error_t parse_common(int key, char *argument, struct argp_state *state)
{
    const struct argp_option *option = option_find(common_options, key);
    if (!option)
        return ARGP_ERR_UNKNOWN;
    record(state->input, option, argument);
    return 0;
}

static error_t parse_own(int key, char *argument, struct argp_state *state)
{
    struct context *context = state->input;
    const struct command *command = context->command;
    const struct argp_option *option = option_find(command->options, key);
    if (option) {
        if (option->arg && !strstr(option->arg, "...") && option_text(context, option->name))
            usage_error(context, "--%s is given twice", option->name);
        record(context, option, argument);
    } else if (key == ARGP_KEY_INIT) {
        /* An option with another's key would silently act as that one. */
        for (const struct argp_option *each = command->options; each && each->name; each++)
            assert(option_find(command->options, each->key) == each);
        state->child_inputs[0] = context;
    } else if (key == ARGP_KEY_ARG) {
        words_add(&context->arena, &context->arguments, argument);
        if (command->members || command->wraps_command)
            while (state->next < state->argc)
                words_add(&context->arena, &context->arguments, state->argv[state->next++]);
    } else {
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

static const char *help_text(struct arena *arena, const struct command *command)
{
    const char *text =
        arena_format(arena, "%s.%s", command->summary, command->members ? "\n\nCommands:" : "");
    for (const struct command *const *member = command->members; member && *member; member++)
        text = arena_format(arena, "%s\n  %-8s %s", text, (*member)->name, (*member)->summary);
    return arena_format(arena, "%s\v%s", text, command->details);
}

/* `words` starts with the command's own name. */
static void parse_level(struct context *context, struct words words)
{
    static const struct argp common = {common_options, parse_common};
    static const struct argp_child children[] = {{&common}, {0}};
    const struct command *command = context->command;
    const struct argp argp = {command->options, parse_own,
                              command->members ? "COMMAND [ARGUMENT...]" : command->usage,
                              help_text(&context->arena, command), children};
    words.items[0] = context->title;
    context->arguments = (struct words){0};
    argp_parse(&argp, (int)words.count, (char **)words.items, ARGP_IN_ORDER, NULL, context);
}

static const struct command *member_find(struct context *context)
{
    const char *names = "";
    for (const struct command *const *member = context->command->members; *member; member++) {
        if (context->arguments.count && strcmp((*member)->name, context->arguments.items[0]) == 0)
            return *member;
        names = text_join(&context->arena, names, ", ", (*member)->name);
    }
    if (!context->arguments.count)
        usage_error(context, "name a command: %s", names);
    usage_error(context, "\"%s\" is not a command; there are %s", context->arguments.items[0],
                names);
}

static void check_argument_count(struct context *context)
{
    const char *usage = context->command->usage ? context->command->usage : "";
    size_t least = SIZE_MAX, most = 0;
    for (char *rest = arena_string(&context->arena, usage), *form; (form = strsep(&rest, "\n"));) {
        size_t required = 0, allowed = strstr(form, "...") ? SIZE_MAX / 2 : 0;
        bool optional = false;
        for (const char *word; (word = strsep(&form, " ")) && *word && *word != '-'; allowed++) {
            optional |= *word == '[';
            required += !optional;
        }
        least = required < least ? required : least;
        most = allowed > most ? allowed : most;
    }
    if (context->arguments.count < least)
        usage_error(context, "an argument is missing: %s %s", context->title, usage);
    if (context->arguments.count > most)
        usage_error(context, "unexpected argument \"%s\"", context->arguments.items[most]);
}

void command_line_parse(struct context *context, const struct command *family, int argc,
                        char **argv)
{
    argp_err_exit_status = EXIT_USAGE;
    context->command = family;
    context->title = family->name;
    parse_level(context, (struct words){(const char **)argv, (size_t)argc});
    while (context->command->members) {
        context->command = member_find(context);
        context->title =
            arena_format(&context->arena, "%s %s", context->title, context->command->name);
        parse_level(context, context->arguments);
    }
    check_argument_count(context);
    context->json = option_text(context, "json") != NULL;
}

void usage_error(const struct context *context, const char *format, ...)
{
    char message[sizeof context->error.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    print_error("%s", message);
    print_note("Try `%s --help'.", context->title);
    exit(EXIT_USAGE);
}

static const struct given_option *given_find(const struct context *context, const char *name)
{
    for (size_t i = context->option_count; i-- > 0;)
        if (strcmp(context->options[i].option->name, name) == 0)
            return &context->options[i];
    return NULL;
}

const char *option_text(const struct context *context, const char *name)
{
    const struct given_option *given = given_find(context, name);
    return given ? given->value : NULL;
}

struct words option_list(struct context *context, const char *name)
{
    struct words values = {0};
    for (size_t i = 0; i < context->option_count; i++)
        if (strcmp(context->options[i].option->name, name) == 0)
            words_add(&context->arena, &values, context->options[i].value);
    return values;
}

int64_t option_integer(const struct context *context, const char *name, int64_t least, int64_t most,
                       int64_t otherwise)
{
    const char *text = option_text(context, name);
    int64_t number = otherwise;
    if (text && (!whole_number_parse(text, &number) || number < least || number > most))
        usage_error(context, "--%s: \"%s\" is not a whole number from %" PRId64 " to %" PRId64,
                    name, text, least, most);
    return number;
}

static int64_t option_quantity(const struct context *context, const char *name, int64_t otherwise,
                               bool (*parse)(const char *, int64_t *, struct error *))
{
    const char *text = option_text(context, name);
    if (!text)
        return otherwise;
    struct error error;
    int64_t quantity;
    if (!parse(text, &quantity, &error))
        usage_error(context, "--%s: %s", name, error.message);
    if (quantity == 0)
        usage_error(context, "--%s must be more than 0", name);
    return quantity;
}

int64_t option_size(const struct context *context, const char *name, int64_t otherwise)
{
    return option_quantity(context, name, otherwise, size_parse);
}

int64_t option_milliseconds(const struct context *context, const char *name, int64_t otherwise)
{
    return option_quantity(context, name, otherwise, duration_parse);
}

void option_pairs(struct context *context, const char *name, struct words *names,
                  struct words *values)
{
    *names = option_list(context, name);
    *values = (struct words){0};
    for (size_t i = 0; i < names->count; i++) {
        char *value = arena_string(&context->arena, names->items[i]);
        const char *key = strsep(&value, "=");
        const char *form = given_find(context, name)->option->arg;
        if (!*key || !value || !*value)
            usage_error(context, "--%s: \"%s\" is not of the form %.*s", name, names->items[i],
                        (int)(strlen(form) - strlen("...")), form);
        names->items[i] = key;
        words_add(&context->arena, values, value);
    }
}

bool whole_number_parse(const char *text, int64_t *number)
{
    char *end;
    errno = 0;
    *number = strtoll(text, &end, 10);
    return isdigit((unsigned char)*text) && !*end && !errno;
}

const char *input_path(const char *argument)
{
    return strcmp(argument, "-") == 0 ? "/dev/stdin" : argument;
}
