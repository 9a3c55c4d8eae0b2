#include "client/ctl/common/prepare.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/common/session.h"
#include "proto/base/limits.h"

const struct argp_option explain_options[] = {
    {"pass", LONG_OPTION + 3, "NAME", 0,
     "Print the result of one pass of the planner: syntax, graph, placement, steps or fusion"},
    {"text", 'e', "TEXT...", 0, "The program itself; each -e is a line"},
    GROUP_OPTION("Where it runs (default: the group of its stored tensors, else \"default\")"),
    {"in", 'i', "NAME=FILE.npy...", 0, "Bind NAME to an array"},
    {"set", 's', "NAME=NUMBER...", 0, "Bind NAME to a number; true is 1 and false is 0"},
    {"bind", 'b', "NAME=TENSOR...", 0, "Let NAME stand for a stored tensor"},
    {"out", 'o', "FILE...", 0,
     "One .npy file for each returned value, or one .safetensors file for all"},
    {"detach", LONG_OPTION, NULL, 0, "Print the job's id, and do not wait"},
    {"donate", LONG_OPTION + 1, NULL, 0,
     "Let the job overwrite the tensors that it replaces, which saves that much memory"},
    {"trace", LONG_OPTION + 2, NULL, 0,
     "Time each step exactly, even on GPUs, and keep that for `job trace`"},
    TIMEOUT_OPTION,
    {0}};

static bool text_check(const char *text, size_t length, struct error *error)
{
    if (length >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0))
        return fail(error, ERROR_INVALID, "it is UTF-16 text; save it as UTF-8");
    const char *zero = memchr(text, 0, length);
    if (zero && length >= 4 && (!text[0] != !text[1]) && !text[0] == !text[2] &&
        !text[1] == !text[3])
        return fail(error, ERROR_INVALID, "it looks like UTF-16 text; save it as UTF-8");
    if (zero)
        return fail(error, ERROR_INVALID, "byte %td is a NUL, so it is not the text of a program",
                    zero - text + 1);
    return length <= MAX_PROGRAM_BYTES ||
           fail(error, ERROR_INVALID, "it is longer than the %s that a program may be",
                size_text(MAX_PROGRAM_BYTES).text);
}

static const char *text_read(struct context *context, const char *path)
{
    bool piped = strcmp(path, "-") == 0;
    FILE *file = piped ? stdin : fopen(path, "rbe");
    if (!file) {
        error_set(&context->error, ERROR_NOT_FOUND, "cannot read %s: %s%s", path, strerror(errno),
                  strpbrk(path, "( ") ? "; if this is the program itself, put -e before it" : "");
        return NULL;
    }
    char *text = arena_allocate(&context->arena, MAX_PROGRAM_BYTES + 2, 1);
    size_t length = fread(text, 1, MAX_PROGRAM_BYTES + 1, file);
    bool ok = ferror(file) ? fail(&context->error, ERROR_SYSTEM, "%s", strerror(errno))
                           : text_check(text, length, &context->error);
    if (!piped)
        fclose(file);
    if (!ok)
        error_prefix(&context->error, "cannot read %s", piped ? "standard input" : path);
    return ok ? text : NULL;
}

static const char *text_find(struct context *context)
{
    struct words lines = option_list(context, "text");
    if (!lines.count == !context->arguments.count)
        usage_error(context, "give the program once: as a FILE, as - or with -e");
    if (!lines.count)
        return text_read(context, context->arguments.items[0]);
    const char *text = lines.items[0];
    for (size_t i = 1; i < lines.count; i++)
        text = arena_format(&context->arena, "%s\n%s", text, lines.items[i]);
    return text;
}

struct number {
    bool is_integer;
    int64_t integer;
    double real;
};

enum binding_kind {
    BIND_FILE,
    BIND_NUMBER,
    BIND_TENSOR,
};

struct binding {
    enum binding_kind kind;
    const char *name, *value;
    struct number number;
};

static struct number number_parse(const struct context *context, const char *name, const char *text)
{
    if (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0)
        return (struct number){true, strcasecmp(text, "true") == 0};
    char *end;
    errno = 0;
    struct number number = {true, strtoll(text, &end, 10)};
    if (*end) {
        errno = 0;
        number = (struct number){.real = strtod(text, &end)};
    }
    if (*end)
        usage_error(context, "--set %s: \"%s\" is not a number", name, text);
    if (errno && (number.is_integer || isinf(number.real)))
        usage_error(context, "--set %s: %s does not fit in an %s", name, text,
                    number.is_integer ? "i64" : "f64");
    return number;
}

static struct binding *bindings_parse(struct context *context, size_t *count)
{
    static const char *const options[] = {
        [BIND_FILE] = "in", [BIND_NUMBER] = "set", [BIND_TENSOR] = "bind"};
    struct binding *bindings = NULL;
    for (enum binding_kind kind = 0; kind < COUNT_OF(options); kind++) {
        struct words names, values;
        option_pairs(context, options[kind], &names, &values);
        for (size_t i = 0; i < names.count; i++) {
            struct binding binding = {kind, names.items[i], values.items[i]};
            if (kind == BIND_NUMBER)
                binding.number = number_parse(context, binding.name, binding.value);
            for (size_t earlier = 0; bindings && earlier < *count; earlier++)
                if (strcmp(bindings[earlier].name, binding.name) == 0)
                    usage_error(context, "\"%s\" is bound twice", binding.name);
            *ARENA_APPEND(&context->arena, bindings, *count) = binding;
        }
    }
    return bindings;
}

static tshard_status binding_apply(tshard_program *program, const struct binding *binding)
{
    if (binding->kind == BIND_FILE)
        return tshard_bind_file(program, binding->name, input_path(binding->value));
    if (binding->kind == BIND_TENSOR)
        return tshard_bind_tensor(program, binding->name, binding->value);
    return binding->number.is_integer
               ? tshard_bind_integer(program, binding->name, binding->number.integer)
               : tshard_bind_real(program, binding->name, binding->number.real);
}

tshard_program *program_open(struct context *context)
{
    size_t count = 0;
    const struct binding *bindings = bindings_parse(context, &count);
    const char *text = text_find(context);
    tshard_program *program;
    bool ok = text && session_open(context) &&
              succeeded(context, tshard_prepare(context->client, text, &program));
    for (size_t i = 0; ok && i < count; i++)
        ok = succeeded(context, binding_apply(program, &bindings[i]));
    return ok ? program : NULL;
}
