#include "client/ctl/doctor/doctor.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/bench/sample.h"
#include "client/ctl/common/outputs.h"
#include "client/ctl/common/session.h"
#include "client/ctl/doctor/narrow.h"
#include "client/ctl/render/info.h"
#include "client/ctl/render/terminal.h"

enum {
    DEFAULT_TIMEOUT_MS = 20000,
    CHECKUPS_AT_ONCE = 64,
    /* A megabyte of f32 is past the size that the libraries send by their simplest means. */
    PROBE_ELEMENTS = 1 << 18,
    PROBE_PERIOD = 251,
};

struct doctor {
    struct context *context;
    const tshard_cluster_info *cluster;
    int64_t timeout_ms;
    struct findings findings;
    struct numbers answering;
    bool cut_off; /* a signal came or the daemon left, so failures say nothing of the ranks */
};

static void report(struct doctor *doctor, enum severity severity, const char *check,
                   struct numbers ranks, const char *text, const char *fix)
{
    findings_add(&doctor->findings, (struct finding){severity, check, text, fix, ranks});
}

static tshard_job_options options_for(const struct doctor *doctor, struct numbers ranks)
{
    return (tshard_job_options){sizeof(tshard_job_options), .ranks = ranks.items,
                                .rank_count = ranks.count, .timeout_ms = doctor->timeout_ms};
}

static const char *latest_failure(struct doctor *doctor)
{
    struct context *context = doctor->context;
    doctor->cut_off |= session_interrupted() || context->error.code == ERROR_UNREACHABLE;
    return arena_string(&context->arena, context->error.message);
}

/* Reports what the daemon itself knows to be wrong, and returns the ready ranks. */
static struct numbers check_daemon(struct doctor *doctor)
{
    const tshard_cluster_info *cluster = doctor->cluster;
    struct arena *arena = &doctor->context->arena;
    struct numbers ready = {0};
    if (!cluster->rank_count)
        report(doctor, SEVERITY_PROBLEM, "agents", ready, "no agent has registered",
               "start a tshard-agent for each device, with this daemon's endpoint as --daemon");
    for (size_t i = 0; i < cluster->rank_count; i++) {
        const tshard_rank_info *rank = cluster->ranks[i];
        if (rank_is_ready(rank))
            numbers_add(arena, &ready, rank->rank);
        else
            report(doctor, SEVERITY_PROBLEM, "agents",
                   (struct numbers){(uint32_t[]){rank->rank}, 1},
                   arena_format(arena, "%s (%s, %s) is %s: %s", rank->name, rank->node,
                                rank->device, rank->state, rank->reason),
                   arena_format(arena,
                                "read its log on %s; resume process %" PRId64
                                " if it is stopped, else start the agent again",
                                rank->node, rank->pid));
    }
    for (size_t i = 0; i < cluster->trouble_count; i++)
        report(doctor, SEVERITY_WARNING, "daemon", (struct numbers){0}, cluster->troubles[i],
               "see `tshardctl status` and `tshardctl tensor list`; a lost tensor must be loaded "
               "again or deleted");
    return ready;
}

static void report_silence(struct doctor *doctor, struct numbers rank)
{
    struct context *context = doctor->context;
    const char *text = arena_format(&context->arena, "no checkup: %s", latest_failure(doctor));
    /* A checkup waits its turn like any job. */
    bool busy = context->error.code == ERROR_TIMEOUT && doctor->cluster->job_count;
    report(doctor, SEVERITY_PROBLEM, "agents", rank, text,
           busy ? "if `tshardctl job list` shows a job ahead of it, wait for that or cancel it, or "
                  "raise --timeout; else restart the agent"
                : "read its log; resume its process if it is stopped, else restart the agent");
}

static void collect_checkup(struct doctor *doctor, tshard_job *job, struct numbers rank)
{
    if (!session_wait(doctor->context, job)) {
        report_silence(doctor, rank);
        return;
    }
    numbers_add(&doctor->context->arena, &doctor->answering, rank.items[0]);
    const tshard_job_info *info = tshard_job_outcome(job);
    for (size_t i = 0; i < info->finding_count; i++) {
        const tshard_finding_info *finding = info->findings[i];
        report(doctor, severity_parse(finding->severity), finding->check, rank, finding->text,
               finding->fix);
    }
}

/* Each rank gets a job of its own, so that a stuck one hides nobody else's findings. */
static void check_hosts(struct doctor *doctor, struct numbers ready)
{
    for (size_t first = 0; first < ready.count && !doctor->cut_off; first += CHECKUPS_AT_ONCE) {
        tshard_job *jobs[CHECKUPS_AT_ONCE] = {0};
        for (size_t i = 0; i < CHECKUPS_AT_ONCE && first + i < ready.count; i++) {
            struct numbers rank = {&ready.items[first + i], 1};
            tshard_job_options options = options_for(doctor, rank);
            if (!doctor->cut_off &&
                !succeeded(doctor->context,
                           tshard_checkup(doctor->context->client, &options, &jobs[i])))
                report_silence(doctor, rank);
        }
        for (size_t i = 0; i < CHECKUPS_AT_ONCE; i++) {
            if (jobs[i] && !doctor->cut_off)
                collect_checkup(doctor, jobs[i], (struct numbers){&ready.items[first + i], 1});
            tshard_job_free(jobs[i]);
        }
    }
}

static bool check_sum(struct context *context, tshard_job *job, const struct sample *sum)
{
    int64_t bytes;
    void *data = result_fetch(context, job, &bytes);
    if (!data)
        return false;
    int64_t wrong = sample_count_wrong(sum, (struct sample_box){0, 0, 1, sum->length}, data, bytes);
    free(data);
    return !wrong || fail(&context->error, ERROR_SYSTEM,
                          "%" PRId64 " of %" PRId64 " elements of an all_reduce came out wrong",
                          wrong, sum->length);
}

/* The last reshard takes a part of the answer from each member's copy. */
static bool try_all_reduce(struct doctor *doctor, struct numbers ranks, int64_t elements)
{
    struct context *context = doctor->context;
    struct arena arena = {0};
    struct sample sample = {TSHARD_F32, (int64_t)ranks.count, elements, PROBE_PERIOD};
    sample_fill(&arena, &sample, REDUCTION_SUM, 1);
    struct sample sum = sample_reduce(&arena, &sample, REDUCTION_SUM);
    const char *text =
        arena_format(&arena, "return reshard(all_reduce(as_partial(%s, sum)), shard(0))",
                     sample_expression(&arena, &sample, 0, "shard(0)"));
    tshard_job_options options = options_for(doctor, ranks);
    tshard_job *job;
    bool ok =
        succeeded(context, sample_submit(context->client, text, &sample, 1, &options, &job)) &&
        check_sum(context, job, &sum);
    tshard_job_free(job);
    arena_free(&arena);
    return ok;
}

static const char *probe(void *argument, struct numbers ranks)
{
    struct doctor *doctor = argument;
    if (doctor->cut_off)
        return "it was not tried";
    bool ok = try_all_reduce(doctor, ranks, PROBE_ELEMENTS);
    /* A rank that is nearly full is not faulty. */
    if (!ok && doctor->context->error.code == ERROR_MEMORY)
        ok = try_all_reduce(doctor, ranks, (int64_t)ranks.count);
    return ok ? NULL : latest_failure(doctor);
}

/* A `gpu` finding is the GPU's UUID, so ranks that share the finding share the GPU. */
static void check_shared_gpus(struct doctor *doctor)
{
    struct arena *arena = &doctor->context->arena;
    for (size_t i = 0, count = doctor->findings.count; i < count; i++) {
        struct finding gpu = doctor->findings.items[i];
        if (strcmp(gpu.check, "gpu") != 0 || gpu.severity != SEVERITY_OK || gpu.ranks.count < 2)
            continue;
        /* `dev` shares GPUs on purpose, in the one way that NCCL allows. */
        const char *failure = probe(doctor, gpu.ranks);
        report(doctor, failure ? SEVERITY_PROBLEM : SEVERITY_WARNING, "gpu", gpu.ranks,
               arena_format(arena, "they share %s, and %s%s", gpu.text,
                            failure ? "cannot work together: " : "so its memory and its time",
                            failure ? failure : ""),
               "give each agent a GPU of its own, with --device cuda:N; check "
               "CUDA_VISIBLE_DEVICES too");
    }
}

static struct numbers ranks_among(struct arena *arena, const tshard_group_info *group,
                                  struct numbers others)
{
    struct numbers common = {0};
    for (size_t i = 0; i < group->rank_count; i++)
        if (ranks_contain(others, group->ranks[i]))
            numbers_add(arena, &common, group->ranks[i]);
    return common;
}

/* Names the odd ones out: those whose libraries are not the commonest in the group. */
static void compare_libraries(struct doctor *doctor, const tshard_group_info *group)
{
    struct arena *arena = &doctor->context->arena;
    struct finding *versions = NULL;
    size_t count = 0, commonest = 0;
    for (size_t i = 0; i < doctor->findings.count; i++) {
        struct finding finding = doctor->findings.items[i];
        if (strcmp(finding.check, "libraries") != 0)
            continue;
        finding.ranks = ranks_among(arena, group, finding.ranks);
        if (!finding.ranks.count)
            continue;
        *ARENA_APPEND(arena, versions, count) = finding;
        if (finding.ranks.count > versions[commonest].ranks.count)
            commonest = count - 1;
    }
    for (size_t i = 0; i < count; i++)
        if (strcmp(versions[i].text, versions[commonest].text) != 0)
            report(doctor, SEVERITY_PROBLEM, "versions", versions[i].ranks,
                   arena_format(arena, "in group \"%s\", %s differs from %s on %s", group->name,
                                versions[i].text, versions[commonest].text,
                                ranks_text(arena, versions[commonest].ranks)),
                   "install the same versions on every node, and restart the agents");
}

static void check_group(struct doctor *doctor, const tshard_group_info *group)
{
    struct arena *arena = &doctor->context->arena;
    compare_libraries(doctor, group);
    struct numbers ranks = ranks_among(arena, group, doctor->answering);
    if (!ranks.count)
        return;
    const char *failure = probe(doctor, ranks);
    if (failure && doctor->context->error.code == ERROR_MEMORY)
        report(doctor, SEVERITY_WARNING, "collective", ranks,
               arena_format(arena, "group \"%s\" was not tested: %s", group->name, failure),
               "delete some tensors, or give the agents more --memory");
    else if (failure)
        narrow_failure(&doctor->findings, group->name, ranks, failure, probe, doctor);
    else
        report(doctor, SEVERITY_OK, "collective", ranks,
               arena_format(arena, "an all_reduce is right in %sgroup \"%s\"",
                            ranks.count < group->rank_count ? "what is left of " : "", group->name),
               "");
}

static bool run_doctor(struct context *context)
{
    struct doctor doctor = {context, .findings = {&context->arena},
                            .timeout_ms =
                                option_milliseconds(context, "timeout", DEFAULT_TIMEOUT_MS)};
    doctor.cluster = session_cluster(context);
    if (!doctor.cluster)
        return false;
    check_hosts(&doctor, check_daemon(&doctor));
    check_shared_gpus(&doctor);
    for (size_t i = 0; i < doctor.cluster->group_count; i++)
        check_group(&doctor, doctor.cluster->groups[i]);
    if (doctor.cut_off)
        return false;
    findings_print(&doctor.findings, context->json);
    context->exit_status = findings_count(&doctor.findings, SEVERITY_PROBLEM) > 0;
    return true;
}

const struct command doctor_command = {
    "doctor",
    "Check every rank's host and every group, and say what to fix",
    "Each agent checks its driver, libraries, /dev/shm, limits and interfaces. Then each group "
    "runs a checked all_reduce; if that fails, subsets of it do, until the ranks at fault are "
    "known. The exit status is 1 if there is a problem, and 0 if there are only warnings.\n\n"
    "Example:\n"
    "  tshardctl doctor --timeout 5s",
    .options =
        (const struct argp_option[]){
            {"timeout", 't', "DURATION", 0, "For each check (default: 20s)"}, {0}},
    .run = run_doctor,
};
