/* Each event is handled, and then end_event() sees to all that the layers below have left to do. */
#include "daemon/cluster/cluster.h"

#include <stdlib.h>

#include "daemon/cluster/jobs/job_status.h"
#include "daemon/cluster/kinds/node_job.h"
#include "daemon/cluster/kinds/rebuild_job.h"
#include "daemon/cluster/membership/communicators.h"
#include "daemon/cluster/membership/group_changes.h"
#include "daemon/cluster/membership/standing.h"
#include "daemon/cluster/monitor/traces.h"
#include "daemon/cluster/planning/plan_cache.h"
#include "daemon/cluster/queue/admit.h"
#include "daemon/cluster/queue/endings.h"
#include "daemon/cluster/queue/history.h"
#include "daemon/cluster/queue/settle.h"
#include "daemon/cluster/queue/stalls.h"
#include "daemon/cluster/records/restore.h"
#include "daemon/cluster/records/writing.h"
#include "daemon/cluster/repair/spares.h"
#include "daemon/cluster/requests/agents.h"
#include "daemon/cluster/requests/clients.h"
#include "proto/base/log.h"

/* A longer gap between ticks means that the daemon itself was stopped. */
enum {
    SUSPENSION_MS = 1500
};

struct cluster *cluster_create(const struct cluster_options *options, int64_t now)
{
    struct cluster *cluster = heap_allocate(1, sizeof *cluster);
    cluster->options = *options;
    cluster->now = cluster->last_tick = now;
    cluster->next_job = options->first_job;
    /* Ids of values, runs and communicators must not match those of any other daemon. A counter on
     * the disk would repeat in a copy, so they start at random. Format 1 used the lower half. */
    cluster->next_id = UINT64_C(1) << 63 | options->epoch >> 2;
    traces_create(cluster);
    return cluster;
}

static void forget_peer(struct cluster *cluster, struct peer *peer, bool said_goodbye)
{
    peer->gone = true;
    HASH_DEL(cluster->peers, peer);
    if (peer->rank) {
        peer->rank->has_left = true;
        rank_set_down(cluster, peer->rank, said_goodbye ? "shut down" : "disconnected",
                      said_goodbye);
    }
    jobs_forget_peer(cluster, peer);
    peer_release(cluster, peer);
}

static void begin_event(struct cluster *cluster, int64_t now)
{
    cluster->arena = &cluster->event_arena;
    cluster->now = now;
}

static void end_event(struct cluster *cluster)
{
    do {
        while (cluster->broken) {
            struct peer *peer = cluster->broken;
            cluster->broken = peer->next_broken;
            forget_peer(cluster, peer, false);
        }
        for (rebuilds_start(cluster); cluster->queue_changed; rebuilds_start(cluster)) {
            cluster->queue_changed = false;
            runs_settle(cluster);
            rebuilds_start(cluster);
            queue_admit(cluster);
        }
        jobs_trim_history(cluster);
        for (int number = 0; cluster->has_frees && number < cluster->rank_count; number++)
            if (cluster->ranks[number])
                rank_flush_frees(cluster, cluster->ranks[number]);
        cluster->has_frees = false;
    } while (cluster->broken);
    records_write(cluster);
    arena_free(cluster->arena);
    cluster->arena = NULL;
}

bool cluster_restore(struct cluster *cluster, const struct record *records, size_t count,
                     struct error *error)
{
    return records_restore(cluster, records, count, error);
}

static void refuse_version(struct cluster *cluster, struct peer *peer,
                           const Wire__ToDaemon *message)
{
    struct error error;
    error_set(
        &error, ERROR_PROTOCOL,
        "the daemon speaks protocol version %d, not %u; install the same tshard on both sides",
        WIRE_VERSION, message->version);
    if (message->body_case == WIRE__TO_DAEMON__BODY_REQUEST)
        peer_refuse(cluster, peer, message->request->id, &error);
    else
        agent_reject(cluster, peer, message->incarnation, &error);
}

void cluster_receive(struct cluster *cluster, int64_t now, uint64_t id, unsigned rights,
                     const void *data, size_t size)
{
    begin_event(cluster, now);
    struct peer *peer = peer_of(cluster, id);

    const Wire__ToDaemon *message =
        wire_unpack(&cluster->message_arena, &wire__to_daemon__descriptor, data, size);
    if (!message)
        log_event(LOG_DEBUG, "ignoring a malformed message of %zu bytes", size);
    else if (message->version != WIRE_VERSION)
        refuse_version(cluster, peer, message);
    else if (message->body_case == WIRE__TO_DAEMON__BODY_REQUEST)
        request_handle(cluster, peer, rights, message->request);
    else if (message->body_case == WIRE__TO_DAEMON__BODY_GOODBYE)
        forget_peer(cluster, peer, true);
    else
        agent_handle(cluster, peer, rights, message);
    end_event(cluster);
    arena_free(&cluster->message_arena);
}

void cluster_forget(struct cluster *cluster, int64_t now, uint64_t id)
{
    begin_event(cluster, now);
    forget_peer(cluster, peer_of(cluster, id), false);
    end_event(cluster);
}

void cluster_probe(struct cluster *cluster, int64_t now, uint64_t id)
{
    begin_event(cluster, now);
    struct peer *peer = peer_of(cluster, id);
    if (peer->rank)
        rank_send(cluster, peer->rank, WIRE_TO_AGENT(PING, .ping = WIRE_EMPTY));
    else
        peer_reply(cluster, peer, 0, &(Wire__Reply)WIRE__REPLY__INIT);
    end_event(cluster);
}

void cluster_tick(struct cluster *cluster, int64_t now)
{
    begin_event(cluster, now);
    /* If the daemon was suspended, the heartbeats of that time are still in its socket, so the
     * agents are not to blame for the silence. */
    for (int number = 0; now - cluster->last_tick > SUSPENSION_MS && number < cluster->rank_count;
         number++)
        if (cluster->ranks[number])
            cluster->ranks[number]->last_heard = now;
    cluster->last_tick = now;
    if (cluster->awaited_until && now >= cluster->awaited_until) {
        cluster->awaited_until = 0;
        cluster->queue_changed = true;
    }
    ranks_check_heartbeats(cluster);
    const struct rank_set silent = spares_replace_dead(cluster);
    for (int number = 0; number < cluster->rank_count; number++)
        if (rank_set_has(&silent, number))
            takeover_start(cluster, cluster->ranks[number]);
    jobs_check_deadlines(cluster);
    stalls_tend(cluster);
    /* The time decides whether a change to a node still holds other jobs back, and whether a save
     * still waits for the daemon's disk. */
    cluster->queue_changed |= cluster->node_job || cluster->journal.is_awaited;
    runs_settle(cluster);
    end_event(cluster);
}

bool cluster_announce(struct cluster *cluster, int64_t now)
{
    begin_event(cluster, now);
    bool is_revision = cluster->lineage.is_being_written;
    standing_announce(cluster);
    end_event(cluster);
    return is_revision;
}

bool cluster_is_announcing(const struct cluster *cluster)
{
    return standing_is_awaited(cluster);
}

void cluster_written(struct cluster *cluster, int64_t now, const struct error *error)
{
    begin_event(cluster, now);
    records_written(cluster, error);
    end_event(cluster);
}

void cluster_plan(struct planning *planning)
{
    planning_run(planning);
}

void cluster_planned(struct cluster *cluster, int64_t now, struct planning *planning)
{
    begin_event(cluster, now);
    request_answer_check(cluster, planning);
    planning_finish(cluster, planning);
    end_event(cluster);
}

static void fail_jobs(struct cluster *cluster)
{
    struct error error;
    error_set(&error, ERROR_UNREACHABLE, "the daemon shut down");
    cluster->is_stopping = true;
    for (struct job *job = cluster->active, *next; job; job = next) {
        next = job->next;
        job->skip_phase_at = 0;
        if (!job_is_committing(job))
            job_fail(cluster, job, &error);
    }
}

void cluster_stop(struct cluster *cluster, int64_t now)
{
    begin_event(cluster, now);
    fail_jobs(cluster);
    cluster->journal.next_lazy = now;
    end_event(cluster);
}

bool cluster_is_busy(const struct cluster *cluster)
{
    return cluster->active || cluster->runs;
}

uint64_t cluster_next_job(const struct cluster *cluster)
{
    return cluster->next_job;
}

void cluster_destroy(struct cluster *cluster)
{
    begin_event(cluster, cluster->now);
    /* Nothing is sent from here on, so the agents keep what they hold. */
    for (struct peer *peer = cluster->peers; peer; peer = peer->hh.next)
        peer->gone = true;
    for (struct run *run = cluster->runs; run; run = run->next)
        run->journaling = JOURNALING_NONE;
    fail_jobs(cluster);
    runs_settle(cluster);
    while (cluster->plannings)
        planning_finish(cluster, cluster->plannings);
    jobs_destroy(cluster);
    traces_destroy(cluster);
    while (cluster->group_changes)
        group_change_drop(cluster, cluster->group_changes);
    journal_destroy(&cluster->journal);
    arena_free(&cluster->lineage.arena);
    struct peer *peer = cluster->peers;
    HASH_CLEAR(hh, cluster->peers);
    while (peer) {
        struct peer *next = peer->hh.next;
        if (peer->rank)
            peer->rank->peer = NULL;
        peer_release(cluster, peer);
        peer = next;
    }
    struct rank_set all = {0};
    for (int number = 0; number < cluster->rank_count; number++)
        rank_set_add(&all, number);
    communicators_drop(cluster, &all);
    names_clear(cluster, &cluster->stored);
    plan_cache_clear(cluster);
    groups_destroy(cluster);
    ranks_destroy(cluster);
    arena_free(cluster->arena);
    free(cluster);
}
