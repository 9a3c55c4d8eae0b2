#include "tests/simulation/checks/wounds.h"

#include "tests/simulation/model/world.h"

/* Opens the wound, which may have healed before. */
static void inflict(uint64_t value, int agent, enum cause cause, bool is_fatal)
{
    struct wound *wound = model.wounds;
    while (wound && (wound->value != value || wound->agent != agent || wound->is_fatal != is_fatal))
        wound = wound->next;
    if (!wound) {
        wound = ARENA_NEW(&model.arena, struct wound);
        *wound = (struct wound){value, agent, .is_fatal = is_fatal, .has_healed = true};
        LL_PREPEND(model.wounds, wound);
    }
    if (wound->has_healed)
        wound->cause = cause;
    wound->has_healed = false;
}

void wounds_note_death(const struct agent *agent)
{
    for (const struct shard_copy *value = agent->values; value; value = value->next)
        inflict(value->id, agent_number(agent), CAUSE_AGENT_DEATH, true);
}

void wounds_note_return(const struct agent *agent)
{
    enum cause cause = absence_of(agent_number(agent));
    for (const struct shard_copy *value = agent->values; cause && value; value = value->next)
        inflict(value->id, agent_number(agent), cause, false);
}

static void reopen(uint64_t value, int agent)
{
    for (struct wound *wound = model.wounds; wound; wound = wound->next)
        if (wound->value == value && wound->agent == agent && wound->is_fatal)
            wound->has_healed = false;
}

void wounds_note_new_daemon(void)
{
    size_t count;
    const struct value_view *values = inside_values(&count);
    for (const struct value_view *value = values; value < values + count; value++) {
        for (int i = 0; i < model.agent_count; i++) {
            if (!(value->holders >> i & 1))
                continue;
            const struct agent *agent = &model.agents[i];
            bool lacks = agent->dead || !agent_value(agent, value->id);
            /* The other folder's daemon may have told the agent to free the shard. */
            bool has_orders = agent->link->down || agent->work;
            if (model.restart_cause == CAUSE_STATE_COPY && (lacks || has_orders))
                inflict(value->id, i, CAUSE_STATE_COPY, true);
            else if (lacks)
                reopen(value->id, i);
        }
    }
}

/* Returns an open wound of the value, and a fatal one if there is any. */
static const struct wound *worst_wound(uint64_t value)
{
    const struct wound *worst = NULL;
    for (const struct wound *wound = model.wounds; wound; wound = wound->next)
        if (wound->value == value && !wound->has_healed && !(worst && worst->is_fatal))
            worst = wound;
    return worst;
}

/* Returns the fault that keeps away an agent which has a shard of the value, or CAUSE_NONE. */
static enum cause absence_of_a_holder(uint64_t value)
{
    unsigned holders = 0;
    for (int i = 0; i < model.agent_count; i++)
        holders |= (agent_value(&model.agents[i], value) != NULL) << i;
    return absence_among(holders);
}

enum cause wounds_excuse_outage(uint64_t value)
{
    const struct wound *wound = worst_wound(value);
    return wound ? wound->cause : absence_of_a_holder(value);
}

/* A spare takes the place of a rank whose connection has ended. The shards that only that rank has
 * are then lost until it returns. */
enum cause wounds_excuse_loss(uint64_t value)
{
    const struct wound *wound = worst_wound(value);
    if (wound && wound->is_fatal)
        return wound->cause;
    return model.agent_count > AGENTS ? absence_of_a_holder(value) : CAUSE_NONE;
}

static bool is_whole(const struct value_view *value)
{
    for (int i = 0; i < model.agent_count; i++)
        if (value->holders >> i & 1 && !agent_value(&model.agents[i], value->id))
            return false;
    return !value->lacks_shards && !absence_among(value->holders);
}

static void tend(const struct value_view *value)
{
    bool heals = is_whole(value);
    for (struct wound *wound = model.wounds; wound; wound = wound->next) {
        if (wound->value != value->id || wound->has_healed)
            continue;
        /* An agent that dies during a drain is about to become a member that lacks its shard. */
        wound->has_healed = heals && !(value->others >> wound->agent & 1);
        if (!heals && value->next_id != value->id)
            inflict(value->next_id, wound->agent, wound->cause, wound->is_fatal);
    }
}

static void audit_loss(const struct value_view *value)
{
    enum cause cause = wounds_excuse_loss(value->id);
    RULE(lost_value_has_a_wound, cause, "the value %#lx is lost, though no fault has taken a shard",
         value->id);
    struct loss *loss;
    LL_SEARCH_SCALAR(model.losses, loss, value, value->id);
    if (loss)
        return;
    loss = ARENA_NEW(&model.arena, struct loss);
    *loss = (struct loss){value->id, cause};
    LL_PREPEND(model.losses, loss);
}

void wounds_audit(void)
{
    const struct wound *open;
    LL_SEARCH_SCALAR(model.wounds, open, has_healed, false);
    if (!open && !inside_lacks_a_shard())
        return;
    size_t count;
    const struct value_view *values = inside_values(&count);
    for (const struct value_view *value = values; value < values + count; value++) {
        tend(value);
        if (value->is_lost)
            audit_loss(value);
        RULE(incomplete_value_has_a_wound, !value->lacks_shards || wounds_excuse_outage(value->id),
             "the value %#lx lacks a shard, though no fault has touched it", value->id);
    }
}
