#include "client/ctl/common/outputs.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/ctl/common/session.h"
#include "client/ctl/render/array_text.h"
#include "client/ctl/render/info.h"
#include "client/ctl/render/terminal.h"
#include "proto/format/safetensors.h"

/* Returns the file's full name, or "" for a pipe or a device. If it cannot be written, this sets
 * errno and returns NULL. A file is made beside its path and renamed, so the folder must be
 * writable. */
static const char *writable_file(struct arena *arena, const char *path)
{
    struct stat facts;
    bool exists = stat(path, &facts) == 0;
    if ((!exists && (errno != ENOENT || !*path)) || (exists && access(path, W_OK) != 0))
        return NULL;
    if (exists ? S_ISDIR(facts.st_mode) : path[strlen(path) - 1] == '/') {
        errno = EISDIR;
        return NULL;
    }
    if (exists && !S_ISREG(facts.st_mode))
        return "";
    char folder[PATH_MAX];
    if (!realpath(dirname(arena_string(arena, path)), folder) || access(folder, W_OK | X_OK) != 0)
        return NULL;
    return arena_format(arena, "%s/%s", folder, basename(arena_string(arena, path)));
}

bool outputs_check(struct context *context, struct words *paths)
{
    *paths = option_list(context, "out");
    const char **files = ARENA_ARRAY(&context->arena, const char *, paths->count);
    for (size_t i = 0; i < paths->count; i++) {
        if (strcmp(paths->items[i], "-") == 0) {
            if (context->json || isatty(STDOUT_FILENO))
                usage_error(context, "--out - writes a binary file to standard output, %s",
                            context->json ? "which --json needs" : "which is a terminal");
            paths->items[i] = "/dev/stdout";
            files[i] = "";
            continue;
        }
        files[i] = writable_file(&context->arena, paths->items[i]);
        if (!files[i])
            return fail_on_file(&context->error, "write", paths->items[i]);
        for (size_t earlier = 0; earlier < i; earlier++)
            if (*files[i] && strcmp(files[i], files[earlier]) == 0)
                usage_error(context, "--out names %s twice, so one result would be lost", files[i]);
    }
    return true;
}

static bool is_one_archive(struct words paths)
{
    return paths.count == 1 && safetensors_is_path(paths.items[0]);
}

bool outputs_fit(struct context *context, struct words paths, size_t result_count)
{
    if (!paths.count || paths.count == result_count || (result_count && is_one_archive(paths)))
        return true;
    return fail(&context->error, ERROR_INVALID, "%s for %s; %s",
                count_text(&context->arena, (int64_t)paths.count, "--out file"),
                count_text(&context->arena, (int64_t)result_count, "result"),
                result_count ? "give one for each, or one .safetensors file for all"
                             : "only what a program returns is a result");
}

static bool write_files(struct context *context, tshard_job *job, struct words paths)
{
    for (size_t i = 0; i < paths.count; i++) {
        size_t index = is_one_archive(paths) ? TSHARD_ALL : i;
        if (!succeeded(context, tshard_read_to_file(job, index, paths.items[i], TSHARD_FOREVER)))
            return false;
    }
    return true;
}

static void *result_allocate(struct context *context, const tshard_result_info *result)
{
    void *data = malloc((size_t)result->bytes + 1);
    if (!data)
        error_set(&context->error, ERROR_MEMORY, "this host has no room for a result of %s",
                  size_text(result->bytes).text);
    return data;
}

void *result_fetch(struct context *context, tshard_job *job, int64_t *bytes)
{
    if (!session_wait(context, job))
        return NULL;
    const tshard_result_info *result = tshard_job_outcome(job)->results[0];
    void *data = result_allocate(context, result);
    *bytes = result->bytes;
    if (data &&
        succeeded(context, tshard_read(job, 0, data, (size_t)result->bytes, TSHARD_FOREVER)))
        return data;
    free(data);
    return NULL;
}

static json_t *json_of_result(const tshard_result_info *result)
{
    json_t *object = json_object();
    json_set_text(object, "name", result->name);
    json_set_text(object, "dtype", tshard_dtype_name(result->dtype));
    json_set_shape(object, "shape", result->shape, result->dims);
    return object;
}

static json_t *json_of_files(const tshard_job_info *job, struct words paths)
{
    json_t *object = json_of_job(job), *results = json_set_list(object, "results");
    for (size_t i = 0; i < job->result_count; i++) {
        json_t *result = json_of_result(job->results[i]);
        json_set_text(result, "file", paths.items[paths.count > 1 ? i : 0]);
        json_array_append_new(results, result);
    }
    return object;
}

/* The elements bypass jansson, which would hold an object for each and print 17 digits. */
static void print_json(const tshard_job_info *job, void *const *data)
{
    json_print_until(json_of_job(job), "results");
    putchar('[');
    for (size_t i = 0; i < job->result_count; i++) {
        fputs(i ? ", " : "", stdout);
        json_print_until(json_of_result(job->results[i]), "data");
        array_print_json(job->results[i], data[i]);
        putchar('}');
    }
    puts("]}");
}

static const char *amount_text(struct arena *arena, const tshard_job_info *job)
{
    const char *count = count_text(arena, job->tensor_count, "tensor");
    return job->tensor_bytes
               ? arena_format(arena, "%s (%s)", count, size_text(job->tensor_bytes).text)
               : count;
}

static void print_text(struct arena *arena, const tshard_job_info *job, void *const *data)
{
    /* A lone result is all there is on stdout, for $(...). Several need telling apart. */
    FILE *headings = job->result_count > 1 ? stdout : stderr;
    for (size_t i = 0; i < job->result_count; i++) {
        const tshard_result_info *result = job->results[i];
        fputs(i ? "\n" : "", stdout);
        print_in(headings, COLOUR_BOLD, "%s%s%s %s", result->name, *result->name ? ": " : "",
                 tshard_dtype_name(result->dtype), dims_text(arena, result->shape, result->dims));
        fputc('\n', headings);
        array_print(result, data[i]);
    }
    if (!job->result_count)
        print_note("job %" PRIu64 " is done%s", job->id,
                   job->tensor_count && strcmp(job->kind, "program") == 0
                       ? arena_format(arena, ": stored %s", amount_text(arena, job))
                       : "");
}

/* Reads every result first, so that a failure leaves no half of a JSON document. */
static bool print_results(struct context *context, tshard_job *job)
{
    const tshard_job_info *info = tshard_job_outcome(job);
    void **data = ARENA_ARRAY(&context->arena, void *, info->result_count);
    size_t *sizes = ARENA_ARRAY(&context->arena, size_t, info->result_count);
    bool ok = true;
    for (size_t i = 0; ok && i < info->result_count; i++) {
        sizes[i] = (size_t)info->results[i]->bytes;
        data[i] = result_allocate(context, info->results[i]);
        ok = data[i] != NULL;
    }
    if (ok && info->result_count)
        ok = succeeded(context,
                       tshard_read_all(job, info->result_count, data, sizes, TSHARD_FOREVER));
    if (ok) {
        session_release_signals();
        if (context->json)
            print_json(info, data);
        else
            print_text(&context->arena, info, data);
    }
    for (size_t i = 0; i < info->result_count; i++)
        free(data[i]);
    return ok;
}

bool results_deliver(struct context *context, tshard_job *job, struct words paths)
{
    if (!paths.count)
        return print_results(context, job);
    const tshard_job_info *info = tshard_job_outcome(job);
    if (!outputs_fit(context, paths, info->result_count) || !write_files(context, job, paths))
        return false;
    if (context->json)
        json_print(json_of_files(info, paths));
    return true;
}

bool job_conclude(struct context *context, tshard_job *job, const char *verb)
{
    if (!session_wait(context, job))
        return false;
    if (context->json)
        json_print(json_of_job(tshard_job_outcome(job)));
    else
        print_note("%s %s", verb, amount_text(&context->arena, tshard_job_outcome(job)));
    return true;
}
