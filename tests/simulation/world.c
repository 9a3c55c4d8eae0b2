/* The daemon, its clock, and the connections to it. */
#include <stdarg.h>
#include <stdio.h>

#include "tests/simulation/model.h"

enum {
    BEAT_MS = 500,
    /* Far below a job's deadline, which would otherwise hide a job that waits for ever. */
    PATIENCE_MS = 30 * 1000,
};

struct world_model model;

void world_abort(const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    ck_abort_msg("seed %d, at %ld ms: %s", model.seed, model.now, text);
    abort();
}

void letter_put(struct letter **queue, void *message)
{
    struct letter *letter = ARENA_NEW(&model.arena, struct letter);
    letter->message = message;
    DL_APPEND(*queue, letter);
}

void *letter_take(struct letter **queue)
{
    struct letter *letter = *queue;
    if (!letter)
        return NULL;
    DL_DELETE(*queue, letter);
    return letter->message;
}

struct link *link_open(struct client *client)
{
    struct link *link = ARENA_NEW(&model.arena, struct link);
    link->peer = ++model.next_number;
    link->client = client;
    LL_PREPEND(model.links, link);
    return link;
}

void link_send(struct link *link, Wire__ToDaemon *message)
{
    message->version = WIRE_VERSION;
    ProtobufCBinaryData packed = wire_pack(&model.arena, &message->base);
    if (!link->cut)
        letter_put(&link->up, arena_copy(&model.arena, &packed, sizeof packed));
}

bool link_deliver(struct link *link)
{
    const ProtobufCBinaryData *packed = letter_take(&link->up);
    if (!packed)
        return false;
    cluster_receive(model.cluster, model.now, link->peer, RIGHTS_ALL, packed->data, packed->len);
    ledger_check_catalog();
    return true;
}

void link_probe(struct link *link)
{
    cluster_probe(model.cluster, model.now, link->peer);
}

static bool send_to_peer(void *context, uint64_t peer, const ProtobufCMessage *message)
{
    (void)context;
    struct link *link;
    LL_SEARCH_SCALAR(model.links, link, peer, peer);
    REQUIRE(link, "the daemon wrote to a peer that never was");
    if (link->cut)
        return false;
    void *copy = wire_copy(&model.arena, message);
    if (link->client)
        ledger_note_reply(copy);
    else if (((Wire__ToAgent *)copy)->body_case == WIRE__TO_AGENT__BODY_RUN)
        ledger_note_run(((Wire__ToAgent *)copy)->run);
    letter_put(&link->down, copy);
    return true;
}

void world_tick(void)
{
    model.now += CLUSTER_TICK_MS;
    for (int i = 0; i < AGENTS && model.now % BEAT_MS == 0; i++)
        agent_beat(&model.agents[i]);
    cluster_tick(model.cluster, model.now);
    ledger_check_catalog();
}

void world_settle(void)
{
    for (bool moved = true; moved;) {
        moved = disk_finish();
        for (struct link *link = model.links; link; link = link->next) {
            moved |= link_deliver(link);
            moved |= link->client && client_receive(link->client);
        }
        for (int i = 0; i < AGENTS; i++) {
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

void world_start(int seed, int64_t memory_limit)
{
    log_open("simulation", "error");
    random_seed(seed);
    model = (struct world_model){.seed = seed, .memory_limit = memory_limit};
    const struct cluster_options options = {.epoch = 1,
                                            .first_job = 1,
                                            .heartbeat_timeout_ms = HEARTBEAT_TIMEOUT_MS,
                                            .send = send_to_peer,
                                            .write = disk_write};
    model.cluster = cluster_create(&options, 0);
    for (int i = 0; i < AGENTS; i++) {
        model.agents[i] = (struct agent){.number = i, .node = i < AGENTS / 2 ? "one" : "two"};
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

static void heal(void)
{
    model.disk.stalled = model.disk.fails_next_write = false;
    for (int i = 0; i < AGENTS; i++) {
        struct agent *agent = &model.agents[i];
        agent->frozen = agent->fails_next_run = agent->fails_next_open = false;
        if (agent->dead)
            agent_start(agent);
    }
    world_wait(2 * HEARTBEAT_TIMEOUT_MS);
    for (int64_t end = model.now + PATIENCE_MS; cluster_is_busy(model.cluster) && model.now < end;)
        world_wait(BEAT_MS);
    for (size_t i = 0; i < model.ticket_count; i++)
        REQUIRE(model.tickets[i]->ended, "request %zu never ended", i + 1);
    REQUIRE(!cluster_is_busy(model.cluster), "the daemon is left waiting");
}

static void check_empty(void)
{
    const struct cluster *cluster = model.cluster;
    REQUIRE(!cluster->residents && !cluster->stored, "the daemon still has a value or a name");
    REQUIRE(cluster->active_count + cluster->active_bytes + cluster->held_bytes +
                    cluster->holding_count ==
                0,
            "the daemon still counts a job");
    for (int i = 0; i < AGENTS; i++) {
        const struct rank *rank = cluster->ranks[i];
        const struct agent *agent = &model.agents[i];
        REQUIRE(rank->peer, "rank %d did not return", i);
        REQUIRE(rank->memory_used == 0 && rank->run_count == 0, "rank %d is still counted", i);
        REQUIRE(!agent->values, "agent %d still holds a value", i);
        REQUIRE(!agent->work && !agent->halted, "agent %d is left waiting", i);
    }
}

void world_finish(void)
{
    heal();
    for (int i = 0; i < CLIENTS; i++)
        client_vanish(model.clients[i]);
    client_submit(client_create(), (struct order){ORDER_DELETE});
    heal();
    check_empty();
    disk_check_restart();
    cluster_destroy(model.cluster);
    arena_free(&model.arena);
    /* Or these pointers would hide leaks from the sanitizer. */
    model = (struct world_model){0};
}
