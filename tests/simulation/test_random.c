/* Random work under random faults. TSHARD_SIMULATION_SEEDS=N tries the first N seeds, and
 * TSHARD_SIMULATION_SEEDS=FIRST-LAST a range, which can replay one. */
#include <stdlib.h>

#include "tests/simulation/model.h"

enum {
    DEFAULT_SEEDS = 72,
    MOVES = 6000,
};

#define PICK(array) (array)[random_between(0, COUNT_OF(array) - 1)]

static bool one_in(int64_t count)
{
    return random_between(1, count) == 1;
}

static unsigned random_names(int64_t most)
{
    unsigned names = 0;
    for (int64_t count = random_between(0, most); count > 0; count--)
        names |= 1U << random_between(0, NAMES - 1);
    return names;
}

static void submit(void)
{
    static const char *const groups[] = {"all", "left", "left", "middle", "right", "right"};
    static const char *const placements[] = {"shard(0)", "shard(1)", "replicate", "on(1)",
                                             "partial(sum)"};
    struct order order = {.group = PICK(groups)};
    order.placement = PICK(placements);
    order.reads = random_names(2);
    order.timeout_ms = one_in(10) ? random_between(1, 500) : 0;
    if (one_in(8)) {
        order.kind = ORDER_DELETE;
    } else if (one_in(40)) {
        order.kind = ORDER_EXPLAIN;
    } else if (one_in(30)) {
        order = (struct order){ORDER_BIG_RESULT, order.group};
    } else {
        order.writes = random_names(3);
        order.writes <<= one_in(5) ? NAMES : 0;
        order.uploads = one_in(10);
    }
    client_submit(PICK(model.clients), order);
}

static void submit_several(void)
{
    for (int64_t count = random_between(1, 4); count > 0; count--)
        submit();
}

static void cancel(void)
{
    int64_t count = (int64_t)model.ticket_count;
    if (count > 0)
        client_cancel(model.tickets[random_between(max64(0, count - 8), count - 1)]);
}

static void replace_client(void)
{
    struct client **client = &PICK(model.clients);
    client_vanish(*client);
    *client = client_create();
}

static void deliver(void)
{
    for (struct link *link = model.links; link; link = link->next) {
        if (link->up && one_in(2))
            link_deliver(link);
        if (link->client && link->down && one_in(2))
            client_receive(link->client);
    }
}

static void receive(void)
{
    agent_receive(&PICK(model.agents));
}

static void work(void)
{
    agent_work(&PICK(model.agents));
}

static void finish_write(void)
{
    disk_finish();
}

static void fail_write(void)
{
    model.disk.fails_next_write = true;
}

static void fail_run(void)
{
    PICK(model.agents).fails_next_run = true;
}

static void fail_open(void)
{
    PICK(model.agents).fails_next_open = true;
}

static void freeze(void)
{
    PICK(model.agents).frozen = true;
}

static void kill_agent(void)
{
    agent_kill(&PICK(model.agents));
}

static void lose_connection(void)
{
    struct agent *agent = &PICK(model.agents);
    struct link *old = agent->link;
    if (agent->dead)
        return;
    agent_reconnect(agent);
    if (one_in(2))
        old->up = NULL;
    if (one_in(2))
        link_probe(old);
}

static void revive(void)
{
    struct agent *agent = &PICK(model.agents);
    agent->frozen = false;
    if (agent->dead)
        agent_start(agent);
}

/* A seed allows the moves up to some level. */
enum level {
    LEVEL_CALM,
    LEVEL_FAILURES,
    LEVEL_OUTAGES,
    LEVEL_COUNT
};

static const struct move {
    void (*make)(void);
    int weight;
    enum level level;
} moves[] = {
    {work, 2400},
    {receive, 1600},
    {deliver, 600},
    {finish_write, 100},
    {disk_check_restart, 10},
    {world_tick, 100},
    {submit_several, 60},
    {cancel, 20},
    {replace_client, 3},
    {fail_run, 10, LEVEL_FAILURES},
    {fail_write, 5, LEVEL_FAILURES},
    {fail_open, 3, LEVEL_FAILURES},
    {freeze, 2, LEVEL_OUTAGES},
    {kill_agent, 1, LEVEL_OUTAGES},
    {lose_connection, 2, LEVEL_OUTAGES},
    {revive, 16, LEVEL_OUTAGES},
};

static void make_move(enum level level)
{
    int total = 0;
    for (size_t i = 0; i < COUNT_OF(moves); i++)
        total += moves[i].weight;
    const struct move *move = moves;
    for (int64_t choice = random_between(0, total - 1); choice >= move->weight; move++)
        choice -= move->weight;
    if (move->level <= level)
        move->make();
}

/* No job pays for another's fault: a failure needs a cause of its own kind. */
static void check_outcomes(enum level level)
{
    static const enum level needed[ERROR_PROTOCOL + 1] = {
        [ERROR_SYSTEM] = LEVEL_FAILURES, [ERROR_UNAVAILABLE] = LEVEL_OUTAGES,
        [ERROR_LOST] = LEVEL_OUTAGES,    [ERROR_PEER] = LEVEL_OUTAGES,
        [ERROR_BUSY] = LEVEL_COUNT,      [ERROR_PROTOCOL] = LEVEL_COUNT};
    for (size_t i = 0; i < model.ticket_count; i++) {
        const struct ticket *ticket = model.tickets[i];
        REQUIRE(needed[ticket->code] <= level, "request %zu failed for no reason: %s", i + 1,
                ticket->outcome ? ticket->outcome->failure->message : "it was refused");
    }
}

START_TEST(jobs_behave_as_if_run_one_after_another)
{
    enum level level = _i % LEVEL_COUNT;
    world_start(_i, _i % 4 == 3 ? 2048 : 1 << 30);
    for (int i = 0; i < MOVES; i++)
        make_move(level);
    check_outcomes(level);
    world_finish();
}
END_TEST

Suite *suite_build(void)
{
    const char *seeds = getenv("TSHARD_SIMULATION_SEEDS");
    char *rest = "";
    int number = seeds ? (int)strtol(seeds, &rest, 10) : DEFAULT_SEEDS;
    int first = *rest == '-' ? number : 0;
    int end = *rest == '-' ? (int)strtol(rest + 1, NULL, 10) + 1 : number;
    Suite *suite = suite_create("simulation");
    tcase_add_loop_test(suite_add_case(suite, "random"), jobs_behave_as_if_run_one_after_another,
                        first, end);
    cases_add(suite);
    restart_cases_add(suite);
    return suite;
}
