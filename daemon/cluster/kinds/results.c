#include "daemon/cluster/kinds/results.h"

#include "daemon/cluster/monitor/delays.h"
#include "daemon/cluster/monitor/traces.h"

Wire__Piece *piece_on_agent(struct cluster *cluster, struct arena *arena,
                            const struct resident *value, uint32_t rank, const struct box *box)
{
    Wire__Piece *piece = WIRE_NEW(arena, wire__piece);
    piece->box = wire_box(arena, box);
    piece->rank = rank;
    if (value) {
        piece->value = value->id;
        const Wire__Register *agent = cluster->ranks[rank]->agent;
        piece->endpoint = arena_string(arena, agent->data_endpoint);
        piece->key.len = agent->data_key.len;
        piece->key.data = arena_copy(arena, agent->data_key.data, agent->data_key.len);
    }
    return piece;
}

Wire__Value *value_message(struct arena *arena, const char *name, enum dtype dtype,
                           const struct shape *shape)
{
    Wire__Value *message = WIRE_NEW(arena, wire__value);
    message->name = arena_string(arena, name);
    message->type = wire_type(arena, dtype, shape);
    return message;
}

static void record_result(struct cluster *cluster, struct job *job, const struct run *run,
                          const struct plan_result *result)
{
    struct arena *arena = &job->result_arena;
    struct resident *value = resident_hold(run_value(run, result->value));
    if (value)
        *ARENA_APPEND(arena, job->held, job->held_count) = value;
    Wire__Value *message = value_message(arena, result->name, result->dtype, &result->shape);
    for (size_t i = 0; i < result->piece_count; i++) {
        const struct plan_piece *planned = &result->pieces[i];
        Wire__Piece *piece = piece_on_agent(cluster, arena, value, planned->rank, &planned->box);
        if (!value) {
            const Wire__Done *report =
                run->reports[plan_position(run->recipe->plan, planned->rank)];
            piece->data = report->emitted[planned->emitted];
            piece->data.data = arena_copy(arena, piece->data.data, piece->data.len);
        }
        *ARENA_APPEND(arena, message->pieces, message->n_pieces) = piece;
    }
    *ARENA_APPEND(arena, job->outcome.results, job->outcome.n_results) = message;
}

bool record_run(struct cluster *cluster, struct job *job, const struct run *run,
                struct error *error)
{
    (void)error;
    const struct plan *plan = run->recipe->plan;
    Wire__Job *record = &job->record;
    record->collectives = plan->launches;
    record->bytes_moved = plan->bytes_moved;
    for (size_t r = 0; r < plan->rank_count; r++) {
        record->rank_nanoseconds = max64(record->rank_nanoseconds, run->reports[r]->nanoseconds);
        record->peak_bytes = max64(record->peak_bytes, plan->ranks[r].peak);
        record->steps_done = record->steps += plan->ranks[r].step_count;
        cluster->ranks[plan->ranks[r].rank]->counters.busy_seconds +=
            (double)run->reports[r]->nanoseconds / 1e9;
    }
    if (run_is_timed(run)) {
        delays_record(cluster, job, run);
        trace_record(cluster, job, run);
    }
    for (size_t i = 0; i < plan->result_count; i++)
        record_result(cluster, job, run, &plan->results[i]);
    return true;
}
