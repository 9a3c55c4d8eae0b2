#include "tests/simulation/checks/inside.h"

#include <string.h>

#include "daemon/cluster/catalog/shards.h"
#include "daemon/cluster/planning/planning.h"
#include "tests/simulation/model/world.h"

static unsigned members_of(const struct group *group)
{
    unsigned agents = 0;
    for (int member = 0; member < group->members.count; member++)
        agents |= 1U << group->members.ranks[member];
    return agents;
}

static struct value_view view_of(const struct resident *value)
{
    const struct layout *layout = &value->layout;
    struct value_view view = {
        .id = value->id,
        .next_id = value->successor ? value->successor->id : value->id,
        .members = members_of(layout->group),
        .lacks_shards = value->missing_count > 0,
        .is_lost = value->missing_count > 0 && strcmp(audit_state(value), "lost") == 0,
    };
    for (int member = 0; member < layout->placement->size; member++)
        if (layout_shard_bytes(layout, member) > 0)
            view.holders |= 1U << layout->group->members.ranks[member];
    for (const struct resident *other = model.cluster->residents; other; other = other->next)
        if (other->is_transient && other->id == value->id)
            view.others |= members_of(other->layout.group) & ~view.members;
    return view;
}

const struct value_view *inside_values(size_t *count)
{
    *count = 0;
    for (const struct resident *value = model.cluster->residents; value; value = value->next) {
        if (value->is_transient)
            continue;
        if (*count == model.view_room)
            ARENA_APPEND(&model.arena, model.views, model.view_room);
        model.views[(*count)++] = view_of(value);
    }
    return model.views;
}

bool inside_lacks_a_shard(void)
{
    const struct resident *value = model.cluster->residents;
    while (value && (value->is_transient || value->missing_count == 0))
        value = value->next;
    return value != NULL;
}

static struct ticket *ticket_of(const struct job *job)
{
    uint64_t number;
    if (!job || job->token.len != sizeof number)
        return NULL;
    memcpy(&number, job->token.data, sizeof number);
    return model.tickets[number - 1];
}

/* A job is still active while its clients are being told of its end. */
static const struct job *active_job(const struct ticket *ticket)
{
    const struct job *job = model.cluster->active;
    while (job && ticket_of(job) != ticket)
        job = job->next;
    return job;
}

/* A detached job still sees the kept tensors of a client that has gone. */
static struct name_entry *kept_names(const struct job *job, const struct session *session)
{
    const struct peer *peer = job ? job->peer : NULL;
    if (!peer)
        HASH_FIND(hh, model.cluster->peers, &session->peer, sizeof session->peer, peer);
    return peer ? peer->kept : NULL;
}

static uint64_t id_in(struct name_entry *table, const char *name)
{
    const struct name_entry *entry = name_find(table, name);
    return entry && entry->committed ? entry->committed->id : 0;
}

uint64_t inside_value_named(const struct ticket *ticket, const char *name)
{
    uint64_t kept =
        ticket->order.node ? 0 : id_in(kept_names(active_job(ticket), ticket->session), name);
    return kept ? kept : id_in(model.cluster->stored, name);
}

uint64_t inside_value_held(const struct ticket *ticket, const char *name)
{
    const struct job *job = active_job(ticket);
    return job ? id_in(job->values, name) : 0;
}

/* A job is planned on what earlier runs will store, and is planned again if those fail. */
static unsigned agents_behind(struct name_entry *table, const char *name)
{
    const struct name_entry *entry = name_find(table, name);
    if (!entry)
        return 0;
    return (entry->committed ? members_of(entry->committed->layout.group) : 0) |
           (entry->latest ? members_of(entry->latest->layout.group) : 0);
}

unsigned inside_needs(const struct ticket *ticket, const struct session *session)
{
    const struct order *order = &ticket->order;
    if (order->node)
        return (1U << model.agent_count) - 1;
    if (order->kind == ORDER_DELETE)
        return 0;
    unsigned agents = order->kind == ORDER_GET ? 0 : inside_group(order->group);
    struct name_entry *kept = order->reads ? kept_names(active_job(ticket), session) : NULL;
    for (int name = 0; name < NAMES; name++)
        if (order->reads >> name & 1)
            agents |= agents_behind(kept, tensor_names[name]) |
                      agents_behind(model.cluster->stored, tensor_names[name]);
    return agents;
}

struct ticket *inside_ticket_of_run(uint64_t run)
{
    const struct run *found;
    DL_SEARCH_SCALAR(model.cluster->runs, found, id, run);
    return found ? ticket_of(found->job) : NULL;
}

struct ticket *inside_ticket_of_planning(const struct planning *planning)
{
    return ticket_of(planning->job);
}

unsigned inside_group(const char *name)
{
    for (const struct group_entry *entry = model.cluster->groups; entry; entry = entry->next)
        if (name && strcmp(entry->group.name, name) == 0)
            return members_of(&entry->group);
    return 0;
}

struct roster inside_roster(void)
{
    struct roster roster = {0};
    for (int i = 0; i < model.agent_count; i++) {
        const struct rank *rank = model.cluster->ranks[i];
        if (!rank)
            continue;
        roster.known |= 1U << i;
        roster.up |= (rank->peer != NULL) << i;
        roster.leaving |= rank->is_changing_role << i;
        roster.spare |= rank->role.spare << i;
        roster.drained |= rank->role.drained << i;
    }
    for (const struct group_entry *entry = model.cluster->groups; entry; entry = entry->next)
        roster.grouped |= members_of(&entry->group);
    return roster;
}

bool inside_has_group_within(unsigned agents)
{
    const struct group_entry *entry = model.cluster->groups;
    while (entry && members_of(&entry->group) & ~agents)
        entry = entry->next;
    return entry != NULL;
}

bool inside_has_promised_place(void)
{
    const struct job *job = model.cluster->active;
    while (job && !(job->detached && job->accepted && job->state == JOB_WAITING))
        job = job->next;
    return job != NULL;
}

size_t inside_job_count(void)
{
    return model.cluster->active_count;
}
