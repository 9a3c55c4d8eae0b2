/* Connections, and the path of an event: handle it, then let the queue move. */
#include <stdlib.h>

#include "daemon/cluster/monitor.h"
#include "daemon/cluster/repair.h"
#include "daemon/cluster/stalls.h"

/* A longer gap between ticks means that the daemon itself was stopped. */
enum {
    STALL_MS = 1500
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
    return cluster;
}

void peer_send(struct cluster *cluster, struct peer *peer, const ProtobufCMessage *message)
{
    if (peer->gone || peer->is_broken ||
        cluster->options.send(cluster->options.context, peer->id, message))
        return;
    peer->is_broken = true;
    LL_PREPEND2(cluster->broken, peer, next_broken);
}

void peer_reply(struct cluster *cluster, struct peer *peer, uint64_t request, Wire__Reply *reply)
{
    reply->version = WIRE_VERSION;
    reply->epoch = cluster->options.epoch;
    reply->id = request;
    reply->next_job = cluster->next_job;
    reply->cluster = cluster->options.cluster;
    peer_send(cluster, peer, &reply->base);
}

void peer_refuse(struct cluster *cluster, struct peer *peer, uint64_t request,
                 const struct error *error)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.body_case = WIRE__REPLY__BODY_FAILURE;
    reply.failure = wire_failure(cluster->arena, error);
    peer_reply(cluster, peer, request, &reply);
}

void peer_release(struct cluster *cluster, struct peer *peer)
{
    if (--peer->references > 0)
        return;
    names_clear(cluster, &peer->kept);
    free(peer->refusal);
    free(peer);
}

static struct peer *peer_of(struct cluster *cluster, uint64_t id)
{
    struct peer *peer;
    HASH_FIND(hh, cluster->peers, &id, sizeof id, peer);
    if (!peer) {
        peer = heap_allocate(1, sizeof *peer);
        peer->id = id;
        peer->references = 1;
        HASH_ADD(hh, cluster->peers, id, sizeof id, peer);
    }
    return peer;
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

static void begin_event(struct cluster *cluster, struct arena *arena, int64_t now)
{
    cluster->arena = arena;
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
    journal_flush(cluster);
    arena_free(cluster->arena);
    cluster->arena = NULL;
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

static void refuse_agent(struct cluster *cluster, struct peer *peer, const Wire__ToDaemon *message)
{
    struct error error;
    error_set(&error, ERROR_DENIED, "this key does not have the role agent");
    if (peer->rank)
        rank_set_down(cluster, peer->rank, "lost its key's role", false);
    agent_reject(cluster, peer, message->incarnation, &error);
}

static void handle_agent(struct cluster *cluster, struct peer *peer, const Wire__ToDaemon *message)
{
    struct rank *rank = peer->rank;
    if (!rank || rank->incarnation != message->incarnation ||
        message->epoch != cluster->options.epoch) {
        Wire__ToAgent rejoin = WIRE__TO_AGENT__INIT;
        rejoin.body_case = WIRE__TO_AGENT__BODY_REJOIN;
        rejoin.rejoin = WIRE_NEW(cluster->arena, wire__empty);
        if (!rank && message->body_case == WIRE__TO_DAEMON__BODY_HEARTBEAT)
            agent_send(cluster, peer, message->incarnation, &rejoin);
        return;
    }
    rank->last_heard = cluster->now;
    if (message->body_case == WIRE__TO_DAEMON__BODY_HEARTBEAT) {
        rank->current_run = message->heartbeat->run;
        rank->current_step = message->heartbeat->step;
        rank->confirmed_revision = message->heartbeat->revision;
        rank->memory_allocated = message->heartbeat->memory_used;
        rank->is_empty = rank->memory_allocated == 0;
        int lingering = (int)min64(message->heartbeat->lingering_communicators, UINT8_MAX);
        cluster->queue_changed |= lingering < rank->lingering_communicators;
        rank->lingering_communicators = lingering;
        stalls_hear(cluster, rank, message->heartbeat);
    } else if (message->body_case == WIRE__TO_DAEMON__BODY_DONE) {
        run_take_report(cluster, rank, message->done);
    } else if (message->body_case == WIRE__TO_DAEMON__BODY_CARD) {
        communicator_take_card(cluster, rank, message->card);
    }
}

void cluster_receive(struct cluster *cluster, int64_t now, uint64_t id, unsigned rights,
                     const void *data, size_t size)
{
    struct arena arena = {0};
    begin_event(cluster, &arena, now);
    struct peer *peer = peer_of(cluster, id);
    /* It has an arena of its own, which a job or a run may take over. */
    struct arena own = {0};
    cluster->message_arena = &own;
    const Wire__ToDaemon *message = wire_unpack(&own, &wire__to_daemon__descriptor, data, size);
    if (!message)
        log_event(LOG_DEBUG, "ignoring a malformed message of %zu bytes", size);
    else if (message->version != WIRE_VERSION)
        refuse_version(cluster, peer, message);
    else if (message->body_case == WIRE__TO_DAEMON__BODY_REQUEST)
        request_handle(cluster, peer, rights, message->request);
    else if (message->body_case == WIRE__TO_DAEMON__BODY_GOODBYE)
        forget_peer(cluster, peer, true);
    else if (!(rights & RIGHT_AGENT))
        refuse_agent(cluster, peer, message);
    else if (message->body_case == WIRE__TO_DAEMON__BODY_REGISTRATION)
        rank_register(cluster, peer, message->incarnation, message->registration);
    else
        handle_agent(cluster, peer, message);
    end_event(cluster);
    arena_free(&own);
    cluster->message_arena = NULL;
}

struct arena cluster_take_message(struct cluster *cluster)
{
    struct arena arena = *cluster->message_arena;
    *cluster->message_arena = (struct arena){0};
    return arena;
}

void cluster_forget(struct cluster *cluster, int64_t now, uint64_t id)
{
    struct arena arena = {0};
    begin_event(cluster, &arena, now);
    forget_peer(cluster, peer_of(cluster, id), false);
    end_event(cluster);
}

void cluster_probe(struct cluster *cluster, int64_t now, uint64_t id)
{
    struct arena arena = {0};
    begin_event(cluster, &arena, now);
    struct peer *peer = peer_of(cluster, id);
    Wire__Reply to_client = WIRE__REPLY__INIT;
    Wire__ToAgent to_agent = WIRE__TO_AGENT__INIT;
    to_agent.body_case = WIRE__TO_AGENT__BODY_PING;
    to_agent.ping = WIRE_NEW(&arena, wire__empty);
    if (peer->rank)
        rank_send(cluster, peer->rank, &to_agent);
    else
        peer_reply(cluster, peer, 0, &to_client);
    end_event(cluster);
}

void cluster_tick(struct cluster *cluster, int64_t now)
{
    struct arena arena = {0};
    begin_event(cluster, &arena, now);
    /* The heartbeats of a stall are still in the socket, and the agents are not to blame. */
    for (int number = 0; now - cluster->last_tick > STALL_MS && number < cluster->rank_count;
         number++)
        if (cluster->ranks[number])
            cluster->ranks[number]->last_heard = now;
    cluster->last_tick = now;
    if (cluster->awaited_until && now >= cluster->awaited_until) {
        cluster->awaited_until = 0;
        cluster->queue_changed = true;
    }
    ranks_check_heartbeats(cluster);
    spares_replace_dead(cluster);
    jobs_check_deadlines(cluster);
    stalls_tend(cluster);
    /* Whether a node's job keeps others back, and whether a save waits on, depend on the time. */
    cluster->queue_changed |= cluster->node_job || cluster->journal.is_awaited;
    runs_settle(cluster);
    end_event(cluster);
}

bool cluster_announce(struct cluster *cluster, int64_t now)
{
    struct arena arena = {0};
    begin_event(cluster, &arena, now);
    bool is_revision = cluster->lineage.is_being_written;
    lineage_advance(cluster);
    end_event(cluster);
    return is_revision;
}

void cluster_written(struct cluster *cluster, int64_t now, const struct error *error)
{
    struct arena arena = {0};
    begin_event(cluster, &arena, now);
    journal_written(cluster, error);
    end_event(cluster);
}

static void fail_jobs(struct cluster *cluster)
{
    struct error error;
    error_set(&error, ERROR_UNREACHABLE, "the daemon shut down");
    cluster->is_stopping = true;
    for (struct job *job = cluster->active, *next; job; job = next) {
        next = job->next;
        job->skip_stage_at = 0;
        if (!job_is_committing(job))
            job_fail(cluster, job, &error);
    }
}

void cluster_stop(struct cluster *cluster, int64_t now)
{
    struct arena arena = {0};
    begin_event(cluster, &arena, now);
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
    struct arena arena = {0};
    begin_event(cluster, &arena, cluster->now);
    /* Nothing is sent from here on, so the agents keep what they hold. */
    for (struct peer *peer = cluster->peers; peer; peer = peer->hh.next)
        peer->gone = true;
    for (struct run *run = cluster->runs; run; run = run->next)
        run->saving = SAVING_NONE;
    fail_jobs(cluster);
    runs_settle(cluster);
    jobs_destroy(cluster);
    traces_destroy(cluster);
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
    plans_clear(cluster);
    groups_destroy(cluster);
    ranks_destroy(cluster);
    arena_free(&arena);
    free(cluster);
}
