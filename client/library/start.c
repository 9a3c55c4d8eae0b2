#include "client/library/start.h"

#include <errno.h>
#include <string.h>

#include "client/library/wait.h"
#include "proto/process/host.h"

void launch_begin(struct launch *launch, Wire__Start__KindCase kind)
{
    *launch = (struct launch){0};
    launch->start = WIRE_NEW(&launch->arena, wire__start);
    launch->start->kind_case = kind;
}

static bool apply_options(Wire__Start *start, const tshard_job_options *given, struct error *error)
{
    tshard_job_options options;
    if (!call_options(&options, sizeof options, given, error) ||
        !(options.rank_count == 0 || call_require(options.ranks, "the list of ranks", error)))
        return false;
    if (options.timeout_ms < 0)
        return fail(error, ERROR_INVALID, "a job's timeout cannot be negative");
    if (options.group)
        start->group = (char *)options.group;
    start->ranks = (uint32_t *)options.ranks;
    start->n_ranks = options.rank_count;
    start->timeout_ms = options.timeout_ms;
    start->detach = options.detach;
    bool explains = start->kind_case == WIRE__START__KIND_EXPLAIN;
    if (explains || start->kind_case == WIRE__START__KIND_PROGRAM)
        start->program->donate = options.donate; /* `explain` is the same field of the union */
    if (explains && options.pass)
        start->explain->pass = (char *)options.pass;
    start->trace = options.trace;
    return true;
}

static bool same_type(const Wire__TensorType *a, const Wire__TensorType *b)
{
    return a && a->dtype == b->dtype && a->n_shape == b->n_shape &&
           (a->n_shape == 0 || memcmp(a->shape, b->shape, a->n_shape * sizeof *a->shape) == 0);
}

/* The daemon may leave out an input that the program never reads. */
static bool write_inputs(struct launch *launch, tshard_job *job, int64_t deadline)
{
    size_t count = job->upload->n_inputs;
    struct cargo *cargo = ARENA_ARRAY(&launch->arena, struct cargo, count);
    for (size_t i = 0; i < count; i++) {
        const Wire__Value *value = job->upload->inputs[i];
        for (size_t u = 0; u < launch->upload_count && !cargo[i].value; u++) {
            const struct upload *upload = &launch->uploads[u];
            if (strcmp(upload->input->name, value->name) == 0 &&
                same_type(value->type, upload->input->type))
                cargo[i] = (struct cargo){value, (void *)upload->data, upload->source};
        }
        if (!cargo[i].value)
            return fail(&launch->error, ERROR_PROTOCOL, "the daemon asked for an unknown input");
    }
    return transfer_run(job, TRANSFER_UP, cargo, count, deadline, &launch->error);
}

/* Sends the inputs when the daemon asks for them, and waits for a detached job's id. */
static bool see_off(struct launch *launch, tshard_job *job)
{
    struct error *error = &launch->error;
    /* The daemon enforces the job's deadline. This one is for a daemon that is stuck. */
    int64_t limit = launch->start->timeout_ms ? launch->start->timeout_ms : DEFAULT_JOB_TIMEOUT_MS;
    int64_t deadline = call_deadline(min64(limit, INT64_MAX / 2) + LINK_SILENCE_MS);
    bool unsent = launch->upload_count > 0;
    while (!job->outcome && (unsent || (launch->start->detach && !job->id))) {
        if (unsent && job->upload) {
            if (!write_inputs(launch, job, deadline) || !job_resume(job, error))
                return false;
            unsent = false;
        } else if (!client_await(job->jobs->client, deadline, error)) {
            return error->code == ERROR_PENDING &&
                   fail(error, ERROR_TIMEOUT, "the daemon did not take the job by its deadline");
        }
    }
    return !job->outcome || job->ending || job_failure(job, error);
}

static bool start_job(struct launch *launch, tshard_client *client, tshard_job **handle)
{
    if (!client_connect(client, &launch->error))
        return false;
    tshard_job *job = job_start(&client->jobs, launch->start, &launch->error);
    if (!job)
        return false;
    if (!see_off(launch, job)) {
        /* An agent refuses the bytes of a job that has ended, and the daemon knows the cause. */
        client_catch_up(client);
        if (job->interrupted && launch->error.code != ERROR_INTERRUPTED &&
            launch->error.code != ERROR_TIMEOUT)
            job_wait(job, NO_DEADLINE, &launch->error);
        if (job->outcome && !job->ending && launch->error.code != ERROR_INTERRUPTED)
            job_failure(job, &launch->error);
        job->owned = true; /* so that it is cancelled, detached or not */
        job_drop(job);
        return false;
    }
    if (handle) {
        *handle = job;
        return true;
    }
    bool done = launch->start->detach || job_wait(job, NO_DEADLINE, &launch->error);
    job_drop(job);
    return done;
}

tshard_status launch_finish(struct launch *launch, bool valid, tshard_client *client,
                            const tshard_job_options *options, tshard_job **job)
{
    if (job)
        *job = NULL;
    bool started = client && valid && apply_options(launch->start, options, &launch->error) &&
                   start_job(launch, client, job);
    arena_free(&launch->arena);
    return client ? client_leave(client, started, &launch->error) : call_without_handle();
}

static bool select_some(tshard_selection *known, const tshard_selection *given, struct error *error)
{
    return call_selection(known, given, error) &&
           (known->pattern_count > 0 || fail(error, ERROR_INVALID, "no tensor is named"));
}

tshard_status tshard_get(tshard_client *client, const tshard_selection *tensors, int member,
                         const tshard_job_options *options, tshard_job **job)
{
    struct launch launch;
    launch_begin(&launch, WIRE__START__KIND_GET);
    tshard_selection selection;
    bool valid = select_some(&selection, tensors, &launch.error) &&
                 (member >= TSHARD_WHOLE ||
                  fail(&launch.error, ERROR_INVALID, "there is no member %d", member));
    Wire__Get *get = launch.start->get = WIRE_NEW(&launch.arena, wire__get);
    get->patterns = (char **)selection.patterns;
    get->n_patterns = selection.pattern_count;
    get->literal = selection.literal;
    get->one_member = member != TSHARD_WHOLE;
    get->member = get->one_member ? member : 0;
    return launch_finish(&launch, valid, client, options, job);
}

tshard_status tshard_delete(tshard_client *client, const tshard_selection *tensors,
                            const tshard_job_options *options, tshard_job **job)
{
    struct launch launch;
    launch_begin(&launch, WIRE__START__KIND_REMOVE);
    tshard_selection selection;
    bool valid = select_some(&selection, tensors, &launch.error);
    Wire__Delete *remove = launch.start->remove = WIRE_NEW(&launch.arena, wire__delete);
    remove->patterns = (char **)selection.patterns;
    remove->n_patterns = selection.pattern_count;
    remove->literal = selection.literal;
    return launch_finish(&launch, valid, client, options, job);
}

/* Links are left alone, because the path may exist only on the agents' hosts. */
static bool make_absolute(struct launch *launch, const char *path, char **absolute)
{
    if (!path || !*path)
        return fail(&launch->error, ERROR_INVALID, "the path is empty");
    *absolute = host_absolute_path(&launch->arena, path);
    return **absolute == '/' || fail(&launch->error, ERROR_SYSTEM,
                                     "cannot find the current folder: %s", strerror(errno));
}

static bool fill_load(struct launch *launch, const char *path, const tshard_load_options *given)
{
    Wire__Load *load = launch->start->load = WIRE_NEW(&launch->arena, wire__load);
    tshard_load_options options;
    if (!make_absolute(launch, path, &load->path) ||
        !call_options(&options, sizeof options, given, &launch->error) ||
        !call_require_strings(options.only, options.only_count, &launch->error) ||
        !call_require_strings(options.place_patterns, options.place_count, &launch->error) ||
        !call_require_strings(options.placements, options.place_count, &launch->error))
        return false;
    if (options.prefix)
        load->prefix = (char *)options.prefix;
    if (options.dtype)
        load->dtype = (char *)options.dtype;
    load->only = (char **)options.only;
    load->n_only = options.only_count;
    for (size_t i = 0; i < options.place_count; i++) {
        Wire__Place *place = WIRE_NEW(&launch->arena, wire__place);
        place->pattern = (char *)options.place_patterns[i];
        place->placement = (char *)options.placements[i];
        *ARENA_APPEND(&launch->arena, load->places, load->n_places) = place;
    }
    return true;
}

tshard_status tshard_load(tshard_client *client, const char *path, const tshard_load_options *load,
                          const tshard_job_options *options, tshard_job **job)
{
    struct launch launch;
    launch_begin(&launch, WIRE__START__KIND_LOAD);
    return launch_finish(&launch, fill_load(&launch, path, load), client, options, job);
}

static bool fill_save(struct launch *launch, const char *path, const tshard_save_options *given)
{
    Wire__Save *save = launch->start->save = WIRE_NEW(&launch->arena, wire__save);
    tshard_save_options options;
    if (!make_absolute(launch, path, &save->path) ||
        !call_options(&options, sizeof options, given, &launch->error) ||
        !call_require_strings(options.patterns, options.pattern_count, &launch->error))
        return false;
    save->patterns = (char **)options.patterns;
    save->n_patterns = options.pattern_count;
    save->max_file_bytes = options.max_file_bytes;
    return true;
}

tshard_status tshard_save(tshard_client *client, const char *path, const tshard_save_options *save,
                          const tshard_job_options *options, tshard_job **job)
{
    struct launch launch;
    launch_begin(&launch, WIRE__START__KIND_SAVE);
    return launch_finish(&launch, fill_save(&launch, path, save), client, options, job);
}

tshard_status tshard_checkup(tshard_client *client, const tshard_job_options *options,
                             tshard_job **job)
{
    struct launch launch;
    launch_begin(&launch, WIRE__START__KIND_CHECKUP);
    launch.start->checkup = WIRE_NEW(&launch.arena, wire__empty);
    return launch_finish(&launch, true, client, options, job);
}

static tshard_status start_on_node(Wire__Start__KindCase kind, tshard_client *client,
                                   const char *node, const tshard_job_options *options,
                                   tshard_job **job)
{
    struct launch launch;
    launch_begin(&launch, kind);
    launch.start->drain = (char *)node; /* the three kinds are one union of the same type */
    return launch_finish(&launch, call_require(node, "the node's name", &launch.error), client,
                         options, job);
}

tshard_status tshard_node_drain(tshard_client *client, const char *node,
                                const tshard_job_options *options, tshard_job **job)
{
    return start_on_node(WIRE__START__KIND_DRAIN, client, node, options, job);
}

tshard_status tshard_node_undrain(tshard_client *client, const char *node,
                                  const tshard_job_options *options, tshard_job **job)
{
    return start_on_node(WIRE__START__KIND_UNDRAIN, client, node, options, job);
}

tshard_status tshard_node_remove(tshard_client *client, const char *node,
                                 const tshard_job_options *options, tshard_job **job)
{
    return start_on_node(WIRE__START__KIND_REMOVE_NODE, client, node, options, job);
}
