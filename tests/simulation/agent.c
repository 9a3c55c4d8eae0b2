/* An agent as proto/control.proto describes it, which holds values but computes nothing. */
#include "tests/simulation/model.h"

static void tell(const struct agent *agent, Wire__ToDaemon *message)
{
    message->epoch = 1;
    message->incarnation = agent->incarnation;
    link_send(agent->link, message);
}

void agent_beat(struct agent *agent)
{
    if (agent->dead || agent->frozen)
        return;
    Wire__Heartbeat heartbeat = WIRE__HEARTBEAT__INIT;
    heartbeat.run = agent->plan ? agent->last_run : 0;
    heartbeat.step = agent->step;
    Wire__Register registration = WIRE__REGISTER__INIT;
    registration.name = arena_format(&model.arena, "rank-%d", agent->number);
    registration.node = (char *)agent->node;
    registration.device = "cpu";
    registration.data_endpoint = "model";
    registration.memory_limit = model.memory_limit;
    Wire__ToDaemon message = WIRE__TO_DAEMON__INIT;
    if (agent->welcomed) {
        message.body_case = WIRE__TO_DAEMON__BODY_HEARTBEAT;
        message.heartbeat = &heartbeat;
    } else {
        message.body_case = WIRE__TO_DAEMON__BODY_REGISTRATION;
        message.registration = &registration;
    }
    tell(agent, &message);
}

void agent_start(struct agent *agent)
{
    *agent = (struct agent){agent->number, agent->node, link_open(NULL), ++model.next_number};
    agent_beat(agent);
}

/* What it had sent may still arrive. */
void agent_kill(struct agent *agent)
{
    agent->dead = agent->link->cut = true;
    fabric_leave(agent, 0);
}

void agent_reconnect(struct agent *agent)
{
    agent->link->cut = true;
    agent->link = link_open(NULL);
}

static struct shard_copy *find_value(const struct agent *agent, uint64_t id)
{
    struct shard_copy *value;
    DL_SEARCH_SCALAR(agent->values, value, id, id);
    return value;
}

static bool is_among(uint64_t id, const uint64_t *ids, size_t count)
{
    while (count > 0 && ids[count - 1] != id)
        count--;
    return count > 0;
}

static void free_values(struct agent *agent, const uint64_t *ids, size_t count, bool those_listed)
{
    struct shard_copy *value = agent->values;
    agent->values = NULL;
    for (struct shard_copy *next; value; value = next) {
        next = value->next;
        if (is_among(value->id, ids, count) != those_listed)
            DL_APPEND(agent->values, value);
    }
}

static void abort_work(struct agent *agent)
{
    for (const Wire__ToAgent *message; (message = letter_take(&agent->work));)
        if (message->body_case == WIRE__TO_AGENT__BODY_FREE)
            free_values(agent, message->free->ids, message->free->n_ids, true);
    agent->plan = NULL;
    agent->halted = agent->connect_failed = agent->arrived = false;
    fabric_leave(agent, 0);
}

bool agent_receive(struct agent *agent)
{
    Wire__ToAgent *message = agent->dead || agent->frozen ? NULL : letter_take(&agent->link->down);
    if (!message)
        return false;
    REQUIRE(message->incarnation == agent->incarnation, "a message is for another incarnation");
    switch (message->body_case) {
    case WIRE__TO_AGENT__BODY_WELCOME:
        REQUIRE((int)message->welcome->rank == agent->number, "an agent's rank changed");
        abort_work(agent);
        free_values(agent, message->welcome->values, message->welcome->n_values, false);
        agent->welcomed = true;
        break;
    case WIRE__TO_AGENT__BODY_REJOIN:
        agent->welcomed = false;
        agent_beat(agent);
        break;
    case WIRE__TO_AGENT__BODY_REJECTED:
        REQUIRE(message->rejected->retry, "%s", message->rejected->failure->message);
        break;
    case WIRE__TO_AGENT__BODY_ABORT:
        abort_work(agent);
        break;
    default:
        letter_put(&agent->work, message);
    }
    return true;
}

static Wire__Failure *halt(struct agent *agent, enum error_code code)
{
    struct error error;
    error_set(&error, code, "the model failed");
    agent->halted = true;
    return wire_failure(&model.arena, &error);
}

static void open_channel(struct agent *agent, const Wire__Open *open)
{
    Wire__Card card = WIRE__CARD__INIT;
    card.communicator = open->communicator;
    if (agent->fails_next_open)
        card.failure = halt(agent, ERROR_SYSTEM);
    else
        fabric_open(agent, open);
    agent->fails_next_open = false;
    Wire__ToDaemon message = WIRE__TO_DAEMON__INIT;
    message.body_case = WIRE__TO_DAEMON__BODY_CARD;
    message.card = &card;
    tell(agent, &message);
}

static void keep_outputs(struct agent *agent, const Wire__Run *run)
{
    for (size_t i = 0; i < agent->plan->n_buffers; i++) {
        const Wire__Buffer *buffer = agent->plan->buffers[i];
        if (buffer->kind != WIRE__BUFFER__KIND__OUTPUT &&
            buffer->kind != WIRE__BUFFER__KIND__UPLOAD)
            continue;
        struct shard_copy *value = ARENA_NEW(&model.arena, struct shard_copy);
        *value = (struct shard_copy){run->writes[buffer->index], buffer->bytes};
        REQUIRE(!find_value(agent, value->id), "a value's id was used twice");
        DL_APPEND(agent->values, value);
    }
    int64_t used = 0;
    for (const struct shard_copy *value = agent->values; value; value = value->next)
        used += value->bytes;
    REQUIRE(used <= model.memory_limit, "agent %d is over its memory", agent->number);
}

static void end_run(struct agent *agent, const Wire__Run *run, enum error_code code)
{
    Wire__Done done = WIRE__DONE__INIT;
    done.run = run->id;
    done.step = agent->step;
    if (code)
        done.failure = halt(agent, code);
    else
        keep_outputs(agent, run);
    for (size_t i = 0; !code && i < agent->plan->n_steps; i++) {
        if (agent->plan->steps[i]->action_case == WIRE__STEP__ACTION_EMIT)
            *ARENA_APPEND(&model.arena, done.emitted, done.n_emitted) = (ProtobufCBinaryData){0};
        if (run->profile)
            *ARENA_APPEND(&model.arena, done.step_nanoseconds, done.n_step_nanoseconds) = 1000;
    }
    Wire__ToDaemon message = WIRE__TO_DAEMON__INIT;
    message.body_case = WIRE__TO_DAEMON__BODY_DONE;
    message.done = &done;
    tell(agent, &message);
    agent->plan = NULL;
    agent->arrived = agent->fails_next_run = false;
    letter_take(&agent->work);
}

static void begin_run(struct agent *agent, const Wire__Run *run)
{
    /* Ids rise as runs are sent, so ranks that each see them rise see one order. */
    REQUIRE(run->id > agent->last_run, "agent %d got a run out of order", agent->number);
    agent->last_run = run->id;
    agent->step = 0;
    agent->plan = wire_unpack(&model.arena, &wire__plan__descriptor, run->plan.data, run->plan.len);
    REQUIRE(agent->plan, "a plan is malformed");
    for (size_t i = 0; i < agent->plan->n_buffers; i++) {
        const Wire__Buffer *buffer = agent->plan->buffers[i];
        if (buffer->kind != WIRE__BUFFER__KIND__VALUE)
            continue;
        const struct shard_copy *value = find_value(agent, run->reads[buffer->index]);
        REQUIRE(value && value->bytes == buffer->bytes, "agent %d is to read a value that it lacks",
                agent->number);
    }
}

/* Up to the next wait for its peers. */
static bool advance_run(struct agent *agent, const Wire__Run *run)
{
    if (!agent->plan)
        begin_run(agent, run);
    const Wire__Plan *plan = agent->plan;
    while (agent->step < plan->n_steps &&
           plan->steps[agent->step]->action_case != WIRE__STEP__ACTION_COMMUNICATE)
        agent->step++;
    if (agent->connect_failed || agent->fails_next_run || agent->step == plan->n_steps) {
        end_run(agent, run,
                agent->connect_failed   ? ERROR_PEER
                : agent->fails_next_run ? ERROR_SYSTEM
                                        : ERROR_NONE);
        return true;
    }
    const Wire__Communicate *step = plan->steps[agent->step]->communicate;
    if (!agent->arrived) {
        for (size_t i = 0; i < step->n_transfers; i++)
            fabric_post(agent, run, step->transfers[i]);
        return agent->arrived = true;
    }
    for (size_t i = 0; i < step->n_transfers; i++) {
        enum meeting meeting = fabric_poll(agent, run, step->transfers[i]);
        if (meeting == MEETING_BROKEN)
            end_run(agent, run, ERROR_PEER);
        if (meeting != MEETING_DONE)
            return meeting == MEETING_BROKEN;
    }
    agent->arrived = false;
    agent->step++;
    return true;
}

static bool advance_connect(struct agent *agent, const Wire__Connect *connect)
{
    enum meeting meeting = fabric_connect(agent, connect->communicator);
    bool moved = !agent->arrived || meeting != MEETING_WAITS;
    agent->arrived = meeting == MEETING_WAITS;
    agent->connect_failed = meeting == MEETING_BROKEN;
    if (meeting != MEETING_WAITS)
        letter_take(&agent->work);
    return moved;
}

bool agent_work(struct agent *agent)
{
    if (agent->dead || agent->frozen || !agent->work)
        return false;
    const Wire__ToAgent *message = agent->work->message;
    Wire__ToAgent__BodyCase kind = message->body_case;
    if (kind == WIRE__TO_AGENT__BODY_RUN && !agent->halted)
        return advance_run(agent, message->run);
    if (kind == WIRE__TO_AGENT__BODY_CONNECT && !agent->halted && !agent->connect_failed)
        return advance_connect(agent, message->connect);
    letter_take(&agent->work);
    if (kind == WIRE__TO_AGENT__BODY_OPEN && !agent->halted)
        open_channel(agent, message->open);
    if (kind == WIRE__TO_AGENT__BODY_FREE)
        free_values(agent, message->free->ids, message->free->n_ids, true);
    for (size_t i = 0; kind == WIRE__TO_AGENT__BODY_CLOSE && i < message->close->n_ids; i++)
        fabric_leave(agent, message->close->ids[i]);
    return true;
}
