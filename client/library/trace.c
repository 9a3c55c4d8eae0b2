/* A rank is a process with two threads, "compute" and "collectives". Perfetto knows a thread by its
 * id alone, and takes 0 for the idle task, so every id differs and none is 0. */
#include "client/library/trace.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

enum track {
    TRACK_RANK,
    TRACK_COMPUTE,
    TRACK_COLLECTIVES,
    IDS_PER_RANK = 10,
};

static const char *const track_names[] = {
    [TRACK_COMPUTE] = "compute", [TRACK_COLLECTIVES] = "collectives"};

/* Events are written one by one: a large job has millions. */
struct timeline {
    FILE *stream;
    const Wire__Trace *trace;
    int64_t origin;
    bool has_events, is_malformed;
};

static json_int_t id_of(const Wire__RankTrace *rank, enum track track)
{
    return ((json_int_t)rank->rank + 1) * IDS_PER_RANK + track;
}

/* Takes over the event, which is NULL if some text in it was not UTF-8. */
static void add_event(struct timeline *timeline, json_t *event)
{
    fputs(timeline->has_events ? ",\n" : "\n", timeline->stream);
    timeline->has_events = true;
    timeline->is_malformed |=
        json_dumpf(event, timeline->stream,
                   JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15)) != 0;
    json_decref(event);
}

static void add_name(struct timeline *timeline, const Wire__RankTrace *rank, enum track track,
                     json_t *name)
{
    add_event(timeline,
              json_pack("{s:s, s:s, s:I, s:I, s:{s:o}}", "ph", "M", "name",
                        track == TRACK_RANK ? "process_name" : "thread_name", "pid",
                        id_of(rank, TRACK_RANK), "tid", id_of(rank, track), "args", "name", name));
}

/* Times are microseconds. A slice gives up its last nanosecond, because a reader that truncates
 * would otherwise see it overlap the next, and drop that. */
static void add_slice(struct timeline *timeline, const Wire__RankTrace *rank, enum track track,
                      double start, int64_t nanoseconds, json_t *name, json_t *details)
{
    add_event(timeline, json_pack("{s:s, s:o, s:s, s:I, s:I, s:f, s:f, s:o*}", "ph", "X", "name",
                                  name, "cat", track_names[track], "pid", id_of(rank, TRACK_RANK),
                                  "tid", id_of(rank, track), "ts", start / 1e3, "dur",
                                  (double)(max64(nanoseconds, 1) - 1) / 1e3, "args", details));
}

static json_t *stage_name(const Wire__TraceStage *stage)
{
    if (stage->line == 0)
        return json_string(stage->primitive);
    return json_sprintf("%s, line %u: %s", stage->op, stage->line, stage->primitive);
}

static void add_rank(struct timeline *timeline, const Wire__RankTrace *rank)
{
    add_name(timeline, rank, TRACK_RANK,
             json_sprintf("rank %u (%s, %s)", rank->rank, rank->node, rank->device));
    for (enum track track = TRACK_COMPUTE; track <= TRACK_COLLECTIVES; track++)
        add_name(timeline, rank, track, json_string(track_names[track]));
    double start = (double)((uint64_t)rank->started - (uint64_t)timeline->origin);
    for (size_t step = 0; step < rank->n_stages; step++) {
        if (step >= rank->n_step_nanoseconds || rank->stages[step] >= timeline->trace->n_stages) {
            timeline->is_malformed = true;
            return;
        }
        const Wire__TraceStage *stage = timeline->trace->stages[rank->stages[step]];
        add_slice(timeline, rank, stage->collective ? TRACK_COLLECTIVES : TRACK_COMPUTE, start,
                  rank->step_nanoseconds[step], stage_name(stage),
                  json_pack("{s:I, s:s, s:I, s:s}", "step", (json_int_t)step + 1, "op", stage->op,
                            "line", (json_int_t)stage->line, "primitive", stage->primitive));
        start += (double)rank->step_nanoseconds[step];
    }
    add_slice(timeline, rank, TRACK_COMPUTE, start, rank->finish_nanoseconds, json_string("finish"),
              NULL);
}

static bool write_timeline(FILE *stream, const Wire__Trace *trace)
{
    struct timeline timeline = {stream, trace, .origin = INT64_MAX};
    for (size_t r = 0; r < trace->n_ranks; r++)
        timeline.origin = min64(timeline.origin, trace->ranks[r]->started);
    fputs("{\"traceEvents\":[", stream);
    for (size_t r = 0; r < trace->n_ranks; r++)
        add_rank(&timeline, trace->ranks[r]);
    fputs("\n]}", stream);
    return !timeline.is_malformed;
}

const tshard_trace_info *describe_trace(struct arena *arena, ProtobufCBinaryData packed,
                                        struct error *error)
{
    const Wire__Trace *trace =
        wire_unpack(arena, &wire__trace__descriptor, packed.data, packed.len);
    char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    bool is_sound = stream && trace && write_timeline(stream, trace);
    bool is_written = stream && fclose(stream) == 0;
    tshard_trace_info *info = NULL;
    if (!is_written) {
        error_set(error, ERROR_MEMORY, "there is no memory for the trace");
    } else if (!is_sound) {
        error_set(error, ERROR_PROTOCOL, "the daemon's trace is malformed");
    } else {
        info = ARENA_NEW(arena, tshard_trace_info);
        *info = (tshard_trace_info){trace->job, trace->exact, arena_copy(arena, text, size + 1)};
    }
    free(text);
    return info;
}
