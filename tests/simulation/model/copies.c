/* A daemon on a copy of the state folder has a ledger and clients of its own, so the audits hold it
 * to what its own catalog says. The copy goes on from there at the next visit, as a fork. */
#include "tests/simulation/model/copies.h"
#include "tests/simulation/workload.h"

#include <string.h>

/* A state folder, and what its catalog stands for. */
struct folder {
    struct disk disk;
    struct ledger ledger;
    struct client *clients[CLIENTS];
};

struct state_copy {
    struct folder idle;     /* No daemon is using this one of the two folders. */
    uint64_t shared_stores; /* Both folders have had this many writes of tensors. */
    bool is_in_use;
};

/* What an agent held when the real daemon ended. */
struct holding {
    bool is_protected; /* The agent holds shards, and has seen a change that the copy lacks. */
    uint64_t incarnation;
    int64_t bytes;
};

void copy_discard(void)
{
    if (model.copy)
        disk_destroy(&model.copy->idle.disk);
    model.copy = NULL;
}

bool copy_is_in_use(void)
{
    return model.copy && model.copy->is_in_use;
}

void copy_take(void)
{
    copy_discard();
    model.copy = ARENA_NEW(&model.arena, struct state_copy);
    *model.copy = (struct state_copy){{disk_copy(), model.ledger}, model.disk.stores};
}

static void exchange_folders(void)
{
    struct folder *idle = &model.copy->idle;
    struct folder left = {model.disk, model.ledger};
    memcpy(left.clients, model.clients, sizeof left.clients);
    model.disk = idle->disk;
    model.ledger = idle->ledger;
    memcpy(model.clients, idle->clients, sizeof left.clients);
    memset(model.audited, 0, sizeof model.audited);
    *idle = left;
    model.restart_cause = CAUSE_STATE_COPY;
    model.copy->is_in_use = !model.copy->is_in_use;
}

/* An agent that has dialled anew may have missed news, until the daemon talks on its new link. */
static bool has_heard_everything(int number)
{
    const struct agent *agent = &model.agents[number];
    const struct rank *rank = model.cluster->ranks[number];
    return rank && rank->peer && rank->incarnation == agent->incarnation && !agent->dead &&
           agent->welcomed && agent->link->session &&
           agent->link->session->peer == rank->peer->id && !agent->link->cut &&
           !agent->link->down && !agent->work;
}

static void restart_agent(struct agent *agent)
{
    agent_kill(agent);
    agent_start(agent);
}

void copy_enter(void)
{
    exchange_folders();
    for (int i = 0; i < CLIENTS; i++)
        model.clients[i] = client_create();
    daemon_start();
    for (int i = 0; i < model.agent_count; i++)
        agent_redial(&model.agents[i]);
    world_settle();
}

void copy_leave(void)
{
    /* A spare that takes over changes the catalog too. */
    bool has_gone_on = model.disk.stores > model.copy->shared_stores || model.agent_count > AGENTS;
    for (struct agent *agent = model.agents; agent < model.agents + model.agent_count; agent++)
        agent->may_have_strayed |= has_gone_on && agent->epoch == model.cluster->options.epoch;
    daemon_end(false);
    for (int i = 0; i < CLIENTS; i++)
        client_vanish(model.clients[i]);
    exchange_folders();
    daemon_start();
}

static void work_on_the_copy(void)
{
    /* An operator who wants the copy after all restarts some agents for it. */
    for (int i = 0; i < model.agent_count; i++)
        if (one_in(6))
            restart_agent(&model.agents[i]);
    world_wait(one_in(2) ? 0 : 2 * HEARTBEAT_TIMEOUT_MS);
    for (int64_t count = random_between(0, 4); count > 0; count--)
        workload_submit(model.clients[0]);
    world_wait(random_between(0, HEARTBEAT_TIMEOUT_MS + 1000));
    audit_catalog();
}

void copy_visit(void)
{
    if (!model.copy)
        return;
    if (one_in(2))
        world_settle();
    struct holding holdings[MOST_AGENTS] = {0};
    bool is_behind = model.copy->shared_stores < model.disk.stores;
    for (int i = 0; i < model.agent_count; i++) {
        struct agent *agent = &model.agents[i];
        agent->may_have_strayed &= !has_heard_everything(i);
        holdings[i] = (struct holding){is_behind && agent->values && has_heard_everything(i),
                                       agent->incarnation, agent_memory_used(agent)};
    }
    daemon_end(one_in(2));
    copy_enter();
    work_on_the_copy();
    copy_leave();
    for (int i = 0; i < model.agent_count; i++) {
        const struct agent *agent = &model.agents[i];
        RULE(agent_refuses_an_older_copy,
             !holdings[i].is_protected || agent->incarnation != holdings[i].incarnation ||
                 (agent_memory_used(agent) == holdings[i].bytes && !agent->may_have_strayed),
             "%s went along with an older copy of the state folder", agent->name);
    }
}

void copy_hear_refusal(struct agent *agent, const Wire__Rejected *rejected)
{
    if (copy_is_in_use())
        return;
    RULE(real_daemon_admits_its_agents, agent->may_have_strayed, "the real daemon refused %s: %s",
         agent->name, rejected->failure->message);
    restart_agent(agent);
}
