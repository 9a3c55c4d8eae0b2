#include "tests/simulation/model/world.h"

#include <stdarg.h>
#include <stdio.h>

#include "tests/simulation/checks/wounds.h"
#include "tests/simulation/model/copies.h"
#include "tests/simulation/model/errands.h"
#include "tests/simulation/planted/tampering.h"

enum {
    BEAT_MS = 500,
    /* Healing takes at most this long. A job's deadline is far later, so it cannot hide a job that
     * waits for ever. */
    PATIENCE_MS = 30 * 1000,
    /* No request takes nearly this many rounds of messages, even if it is run again. */
    ROUNDS_PER_REQUEST = 100,
    SPARE_REQUESTS = 20, /* These allow for the daemon's own jobs. */
};

struct world_model model;

void world_abort(const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    ck_abort_msg("at %ld ms: %s%s", model.now, text, model.replay ? model.replay : "");
    abort();
}

void world_end_event(void)
{
    tamper_with_state();
    audit_changes();
    absences_audit();
    wounds_audit();
}

void world_tick(void)
{
    model.now += CLUSTER_TICK_MS;
    absences_note_tick();
    bool beats = model.now % BEAT_MS == 0;
    for (int i = 0; beats && i < model.agent_count; i++)
        agent_beat(&model.agents[i]);
    if (beats || cluster_is_busy(model.cluster)) {
        cluster_tick(model.cluster, model.now);
        world_end_event();
    }
}

void world_settle(void)
{
    size_t most_rounds = ROUNDS_PER_REQUEST * (model.ticket_count + SPARE_REQUESTS);
    bool moved = true;
    for (size_t round = 0; moved; round++) {
        RULE(work_comes_to_rest, round < most_rounds,
             "the daemon and its agents keep each other busy, though no time passes");
        moved = disk_finish();
        moved |= planners_step();
        for (struct link *link = model.links; link; link = link->next)
            moved |= link->up && link_deliver(link);
        for (int i = 0; i < CLIENTS; i++)
            moved |= client_receive(model.clients[i]);
        for (int i = 0; i < model.agent_count; i++) {
            moved |= agent_receive(&model.agents[i]);
            moved |= agent_work(&model.agents[i]);
        }
    }
}

void world_wait(int64_t milliseconds)
{
    world_settle();
    for (int64_t end = model.now + milliseconds; model.now < end; world_settle())
        world_tick();
}

void world_create_group(const char *name, size_t count, const uint32_t *ranks)
{
    Wire__GroupCreate group = WIRE__GROUP_CREATE__INIT;
    group.name = (char *)name;
    group.ranks = (uint32_t *)ranks;
    group.n_ranks = count;
    Wire__Request request = WIRE__REQUEST__INIT;
    request.body_case = WIRE__REQUEST__BODY_GROUP_CREATE;
    request.group_create = &group;
    client_request(model.clients[0], &request);
}

void world_delete_group(const char *name)
{
    Wire__Request request = WIRE__REQUEST__INIT;
    request.body_case = WIRE__REQUEST__BODY_GROUP_DELETE;
    request.group_delete = (char *)name;
    client_request(model.clients[0], &request);
}

void world_start(int seed, int64_t memory_limit, int spares)
{
    /* No group is all on one node, so any of them can be drained. */
    static const struct agent agents[MOST_AGENTS] = {{"rank-0", "one"},   {"rank-1", "two"},
                                                     {"rank-2", "three"}, {"rank-3", "one"},
                                                     {"rank-4", "four"},  {"rank-5", "two"}};
    random_seed(seed);
    model = (struct world_model){.traces = getenv("TSHARD_SIMULATION_TRACE") != NULL,
                                 .memory_limit = memory_limit,
                                 .agent_count = AGENTS + spares};
    daemon_start();
    for (int i = 0; i < model.agent_count; i++) {
        model.agents[i] = agents[i];
        agent_start(&model.agents[i]);
    }
    for (int i = 0; i < CLIENTS; i++)
        model.clients[i] = client_create();
    world_settle();
    world_create_group("all", 4, (const uint32_t[]){0, 1, 2, 3});
    world_create_group("left", 2, (const uint32_t[]){0, 1});
    world_create_group("middle", 2, (const uint32_t[]){2, 1});
    world_create_group("right", 2, (const uint32_t[]){2, 3});
    world_settle();
}

static void end_faults(void)
{
    model.disk.stalled = model.disk.fails_next_write = model.planners.stalled = false;
    for (struct link *link = model.links; link; link = link->next)
        link->stalled = false;
    for (int i = 0; i < model.agent_count; i++) {
        struct agent *agent = &model.agents[i];
        agent->frozen = agent->fails_next_run = agent->fails_next_open = agent->sees_no_files =
            false;
        if (agent->dead)
            agent_start(agent);
        agent_redial(agent);
    }
    for (int i = 0; i < CLIENTS; i++)
        client_redial(model.clients[i]);
    world_settle();
    for (struct link *link = model.links, *next; link; link = next) {
        next = link->next;
        if (link->cut)
            link_probe(link);
    }
}

static bool is_quiet(void)
{
    for (int i = 0; i < model.agent_count; i++)
        if (!model.cluster->ranks[i] || !model.cluster->ranks[i]->peer || !model.agents[i].welcomed)
            return false;
    /* A rebuild that has failed is tried again after a while. The search for a lost value never
     * ends, so that is not waited for. */
    for (const struct resident *value = model.cluster->residents; value; value = value->next)
        if (value->rebuild.not_before > model.now && !value->rebuild.files_have_failed)
            return false;
    return !cluster_is_busy(model.cluster) && model.cluster->next_rebuild > model.now;
}

void world_heal(void)
{
    trace("all faults end");
    end_faults();
    errands_heal();
    end_faults();
    int64_t end = model.now + PATIENCE_MS;
    do
        world_wait(BEAT_MS);
    while (!is_quiet() && model.now < end);
    for (size_t i = 0; i < model.ticket_count; i++)
        RULE(every_request_ends, model.tickets[i]->ended, "request %zu never ended", i + 1);
    RULE(daemon_ends_its_work, !cluster_is_busy(model.cluster), "the daemon is left waiting");
    audit_catalog();
    audit_memory();
}

void world_clear(void)
{
    world_heal();
    for (int i = 0; i < CLIENTS; i++) {
        client_vanish(model.clients[i]);
        model.clients[i] = client_create();
    }
    client_submit(model.clients[0], (struct order){ORDER_DELETE});
    world_heal();
}

void world_finish(void)
{
    world_clear();
    audit_emptiness();
    cluster_destroy(model.cluster);
    copy_discard();
    disk_destroy(&model.disk);
    arena_free(&model.arena);
    /* These pointers would otherwise hide leaks from the sanitizer. */
    model = (struct world_model){0};
}
