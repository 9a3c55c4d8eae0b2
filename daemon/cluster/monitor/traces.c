#include "daemon/cluster/monitor/traces.h"

#include <inttypes.h>
#include <stdlib.h>
#include <utlist.h>

#include "daemon/cluster/monitor/delays.h"

enum {
    SHELVES = 2, /* the second is for the traces that were asked for */
    SHELF_TRACES = 1000,
    SHELF_BYTES = 32 << 20,
};

struct trace {
    uint64_t job;
    size_t size;
    struct trace *prev, *next;
    uint8_t packed[];
};

struct trace_shelf {
    struct trace *traces; /* oldest first */
    size_t count, bytes;
};

void traces_create(struct cluster *cluster)
{
    cluster->shelves = heap_allocate(SHELVES, sizeof *cluster->shelves);
}

static void drop_oldest(struct trace_shelf *shelf)
{
    struct trace *trace = shelf->traces;
    DL_DELETE(shelf->traces, trace);
    shelf->count--;
    shelf->bytes -= trace->size;
    free(trace);
}

static void add_stages(struct arena *arena, const struct plan *plan, Wire__Trace *trace)
{
    Wire__TraceStage *stages = ARENA_ARRAY(arena, Wire__TraceStage, plan->stage_count);
    trace->stages = ARENA_ARRAY(arena, Wire__TraceStage *, trace->n_stages = plan->stage_count);
    for (size_t i = 0; i < plan->stage_count; i++) {
        wire__trace_stage__init(trace->stages[i] = &stages[i]);
        stages[i].op = (char *)plan->stages[i].op;
        stages[i].primitive = (char *)plan->stages[i].primitive;
        stages[i].line = plan->stages[i].line;
        stages[i].collective = plan->stages[i].launches > 0;
    }
}

static Wire__RankTrace *trace_rank(struct cluster *cluster, const struct rank_plan *planned,
                                   const Wire__Done *done)
{
    const Wire__Register *agent = cluster->ranks[planned->rank]->agent;
    Wire__RankTrace *rank = WIRE_NEW(cluster->arena, wire__rank_trace);
    rank->rank = planned->rank;
    rank->node = agent->node;
    rank->device = agent->device;
    rank->started = done->started;
    rank->finish_nanoseconds = done->finish_nanoseconds;
    rank->step_nanoseconds = done->step_nanoseconds;
    rank->n_stages = rank->n_step_nanoseconds = planned->step_count;
    rank->stages = ARENA_ARRAY(cluster->arena, uint32_t, planned->step_count);
    for (size_t step = 0; step < planned->step_count; step++)
        rank->stages[step] = planned->stage_of[step];
    return rank;
}

void trace_record(struct cluster *cluster, const struct job *job, const struct run *run)
{
    const struct plan *plan = run->recipe->plan;
    Wire__Trace message = WIRE__TRACE__INIT;
    message.job = job->id;
    message.exact = run_times_are_exact(cluster, run);
    add_stages(cluster->arena, plan, &message);
    message.ranks = ARENA_ARRAY(cluster->arena, Wire__RankTrace *, plan->rank_count);
    for (size_t r = 0; r < plan->rank_count; r++)
        message.ranks[message.n_ranks++] = trace_rank(cluster, &plan->ranks[r], run->reports[r]);
    size_t size = wire__trace__get_packed_size(&message);
    if (size > SHELF_BYTES)
        return;

    struct trace_shelf *shelf = &cluster->shelves[job->request->trace];
    while (shelf->traces && (shelf->count >= SHELF_TRACES || shelf->bytes + size > SHELF_BYTES))
        drop_oldest(shelf);
    struct trace *trace = heap_allocate(1, sizeof *trace + size);
    trace->job = job->id;
    trace->size = wire__trace__pack(&message, trace->packed);
    DL_APPEND(shelf->traces, trace);
    shelf->count++;
    shelf->bytes += size;
}

static const char *why_untraced(const struct job *job)
{
    if (job && !job_has_ended(job))
        return "it has not ended";
    if (job && job->state != JOB_DONE)
        return "only a job that succeeds leaves one";
    if (job && job->record.rank_nanoseconds == 0)
        return "it ran nothing on the ranks";
    return "the daemon keeps those of the last 1000 jobs, in 32 MiB, until it stops; "
           "those of `submit --trace` are kept apart, and so last longer";
}

bool trace_find(struct cluster *cluster, uint64_t id, ProtobufCBinaryData *packed,
                struct error *error)
{
    const struct job *job;
    HASH_FIND(hh, cluster->jobs, &id, sizeof id, job);
    for (size_t i = 0; i < SHELVES && (!job || job->state == JOB_DONE); i++) {
        struct trace *trace;
        DL_SEARCH_SCALAR(cluster->shelves[i].traces, trace, job, id);
        if (trace) {
            *packed = (ProtobufCBinaryData){trace->size, trace->packed};
            return true;
        }
    }
    if (id == 0 || id >= cluster->next_job)
        return fail(error, ERROR_NOT_FOUND, "there is no job %" PRIu64, id);
    return fail(error, ERROR_NOT_FOUND, "job %" PRIu64 " has no trace: %s", id, why_untraced(job));
}

void traces_destroy(struct cluster *cluster)
{
    for (size_t i = 0; i < SHELVES; i++)
        while (cluster->shelves[i].traces)
            drop_oldest(&cluster->shelves[i]);
    free(cluster->shelves);
}
