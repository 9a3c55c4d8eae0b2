#include "tests/simulation/checks/absences.h"

#include <string.h>

#include "tests/simulation/checks/inside.h"
#include "tests/simulation/model/world.h"

void absences_note_new_daemon(void)
{
    memset(model.presences, 0, sizeof model.presences);
}

void absences_note_welcome(const struct link *link, uint64_t incarnation)
{
    model.presences[agent_number(link->agent)] = (struct presence){link, incarnation, model.now};
}

/* The daemon ignores what was meant for an earlier daemon, and a second registration. */
void absences_note_message(const struct link *link, const struct packet *packet)
{
    struct presence *presence = &model.presences[agent_number(link->agent)];
    if (link != presence->link || presence->is_overdue || packet->epoch != model.daemon ||
        packet->kind == WIRE__TO_DAEMON__BODY_REGISTRATION)
        return;
    presence->last_heard = model.now;
    presence->silenced_by = CAUSE_NONE;
}

void absences_note_tick(void)
{
    for (int i = 0; i < model.agent_count; i++) {
        struct presence *presence = &model.presences[i];
        if (model.agents[i].frozen)
            presence->silenced_by = CAUSE_AGENT_FREEZE;
        else if (model.agents[i].link->stalled)
            presence->silenced_by = CAUSE_PARTITION;
        presence->is_overdue = model.now - presence->last_heard > HEARTBEAT_TIMEOUT_MS;
    }
}

/* The daemon takes such a registration for a new connection, and gives up the one that it has. */
static bool is_registering_on_a_cut_link(const struct agent *agent)
{
    const struct arrival *arrival = &model.arrival;
    return arrival->link && arrival->link->agent == agent && arrival->link->cut &&
           arrival->packet->kind == WIRE__TO_DAEMON__BODY_REGISTRATION;
}

enum cause absence_of(int agent)
{
    const struct presence *presence = &model.presences[agent];
    const struct agent *itself = &model.agents[agent];
    if (itself->dead || (presence->link && presence->incarnation != itself->incarnation))
        return CAUSE_AGENT_DEATH;
    if (!presence->link)
        return model.restart_cause;
    if (presence->link->cut || is_registering_on_a_cut_link(itself))
        return CAUSE_LOST_CONNECTION;
    return presence->is_overdue ? presence->silenced_by : CAUSE_NONE;
}

enum cause absence_among(unsigned agents)
{
    enum cause cause = CAUSE_NONE;
    for (int i = 0; i < model.agent_count && !cause; i++)
        cause = agents >> i & 1 ? absence_of(i) : CAUSE_NONE;
    return cause;
}

void absences_audit(void)
{
    struct roster roster = inside_roster();
    for (int i = 0; i < model.agent_count; i++)
        RULE(down_rank_is_absent, !((roster.known & ~roster.up) >> i & 1) || absence_of(i),
             "the daemon takes rank %d for down, though no fault keeps it away", i);
}
