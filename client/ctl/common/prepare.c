#include "client/ctl/common/prepare.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/common/session.h"
#include "proto/base/limits.h"
#include "proto/base/units.h"

const struct argp_option program_options[] = {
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

struct bindings {
    struct words inputs, paths;
    struct words scalars;
    struct number *numbers;
    struct words aliases, tensors;
};

static void refuse_repeats(struct context *context, const struct bindings *bindings)
{
    const struct words kinds[] = {bindings->inputs, bindings->scalars, bindings->aliases};
    struct words seen = {0};
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        for (size_t i = 0; i < kinds[kind].count; i++) {
            for (size_t earlier = 0; earlier < seen.count; earlier++)
                if (strcmp(seen.items[earlier], kinds[kind].items[i]) == 0)
                    usage_error(context, "\"%s\" is bound twice", seen.items[earlier]);
            words_add(&context->arena, &seen, kinds[kind].items[i]);
        }
    }
}

static struct bindings bindings_parse(struct context *context)
{
    struct bindings bindings;
    struct words texts;
    option_pairs(context, "in", &bindings.inputs, &bindings.paths);
    option_pairs(context, "set", &bindings.scalars, &texts);
    option_pairs(context, "bind", &bindings.aliases, &bindings.tensors);
    bindings.numbers = ARENA_ARRAY(&context->arena, struct number, texts.count);
    for (size_t i = 0; i < texts.count; i++)
        bindings.numbers[i] = number_parse(context, bindings.scalars.items[i], texts.items[i]);
    refuse_repeats(context, &bindings);
    return bindings;
}

static tshard_status bindings_apply(tshard_program *program, const struct bindings *bindings)
{
    tshard_status status = TSHARD_OK;
    for (size_t i = 0; !status && i < bindings->inputs.count; i++)
        status = tshard_bind_file(program, bindings->inputs.items[i],
                                  input_path(bindings->paths.items[i]));
    for (size_t i = 0; !status && i < bindings->scalars.count; i++) {
        const struct number *number = &bindings->numbers[i];
        const char *name = bindings->scalars.items[i];
        status = number->is_integer ? tshard_bind_integer(program, name, number->integer)
                                    : tshard_bind_real(program, name, number->real);
    }
    for (size_t i = 0; !status && i < bindings->aliases.count; i++)
        status =
            tshard_bind_tensor(program, bindings->aliases.items[i], bindings->tensors.items[i]);
    return status;
}

tshard_program *program_open(struct context *context)
{
    struct bindings bindings = bindings_parse(context);
    const char *text = text_find(context);
    tshard_program *program;
    bool ok = text && session_open(context) &&
              succeeded(context, tshard_prepare(context->client, text, &program)) &&
              succeeded(context, bindings_apply(program, &bindings));
    return ok ? program : NULL;
}
