/* A whole cluster in one process: the real core and planner, with model agents and model clients.
 *
 * Nothing happens unless a test or a seeded choice makes it happen, so a seed replays exactly.
 * Everything of the models lives in the world's arena. */
#ifndef TESTS_SIMULATION_MODEL_H
#define TESTS_SIMULATION_MODEL_H

#include "daemon/cluster/job.h"
#include "plan.pb-c.h"
#include "tests/suite.h"

enum {
    AGENTS = 4,
    CLIENTS = 5,
    NAMES = 4, /* the tensors are t0, t1... */
    HEARTBEAT_TIMEOUT_MS = 3000,
};

/* ck_assert writes to a pipe each time that it holds, which is too slow here. */
#define REQUIRE(condition, ...) ((condition) ? (void)0 : world_abort(__VA_ARGS__))

struct letter {
    void *message;
    struct letter *prev, *next;
};

/* A connection. Each way keeps its order, and delivers when told to. */
struct link {
    uint64_t peer;
    bool cut;
    struct letter *up, *down;
    struct client *client;
    struct link *next;
};

struct shard_copy {
    uint64_t id;
    int64_t bytes;
    struct shard_copy *prev, *next;
};

struct agent {
    int number;
    const char *node;
    struct link *link;
    uint64_t incarnation, last_run;
    bool dead, frozen, welcomed, halted, connect_failed;
    bool fails_next_run, fails_next_open;
    struct shard_copy *values;
    struct letter *work;
    const Wire__Plan *plan; /* of the run at the head of `work`, once that has begun */
    size_t step;
    bool arrived; /* at the collective or the Connect at hand */
};

/* Sets of names are masks. The low NAMES bits are stored tensors, and the next ones are kept. */
struct order {
    enum {
        ORDER_PROGRAM,
        ORDER_DELETE, /* `reads`, or "t*" if that is empty */
        ORDER_EXPLAIN,
        ORDER_BIG_RESULT,
    } kind;
    const char *group, *placement;
    const char *text; /* instead of the usual program; it must read and write the same */
    unsigned reads, writes;
    bool uploads;
    int64_t timeout_ms;
};

/* A job as its client knows it. */
struct ticket {
    struct order order;
    uint64_t request;
    struct client *client;
    const Wire__Run *run; /* the latest */
    bool ended;
    enum error_code code;
    const Wire__Job *outcome; /* NULL if it was refused, or its client had gone */
    unsigned read, wrote;     /* when it ended */
};

struct client {
    struct link *link;
    uint64_t kept[NAMES];
    bool withholds_uploads;
};

struct disk {
    struct stored_record *records;
    const struct record *pending;
    size_t pending_count;
    bool busy, stalled, fails_next_write;
};

struct world_model {
    int seed;
    struct arena arena;
    struct cluster *cluster;
    int64_t now, memory_limit;
    uint64_t next_number;
    struct link *links;
    struct disk disk;
    struct agent agents[AGENTS];
    struct client *clients[CLIENTS];
    struct channel_model *channels;
    struct ticket **tickets; /* by request id, less one */
    size_t ticket_count;
    uint64_t stored[NAMES]; /* value ids, had the jobs run one by one in the order they ended */
    struct {
        const struct client *client;
        size_t ticket_count;
    } births[NAMES]; /* who last stored a name that had no value, and when */
};

extern struct world_model model;

/* world.c */

/* With every agent ready, and the groups "all", "left" (0, 1), "middle" (2, 1), "right" (2, 3). */
void world_start(int seed, int64_t memory_limit);
/* Heals every fault, deletes everything, checks that nothing is left, and frees the world. */
void world_finish(void);
__attribute__((noreturn, format(printf, 1, 2))) void world_abort(const char *format, ...);
void world_create_group(const char *name, size_t count, const uint32_t *ranks);
void world_tick(void);
/* Does all that can be done without time passing. */
void world_settle(void);
void world_wait(int64_t milliseconds);

struct link *link_open(struct client *client);
void link_send(struct link *link, Wire__ToDaemon *message);
/* One message to the daemon. False if none was waiting. */
bool link_deliver(struct link *link);
/* The daemon learns that the link is cut. */
void link_probe(struct link *link);
void letter_put(struct letter **queue, void *message);
void *letter_take(struct letter **queue);

/* agent.c */

void agent_start(struct agent *agent);
void agent_kill(struct agent *agent);
void agent_reconnect(struct agent *agent);
void agent_beat(struct agent *agent);
/* Each does one thing, and is false if it could not. */
bool agent_receive(struct agent *agent);
bool agent_work(struct agent *agent);

/* fabric.c: communicators, as their members see them. */

enum meeting {
    MEETING_WAITS,
    MEETING_DONE,
    MEETING_BROKEN, /* one who is waited for has left */
};

void fabric_open(const struct agent *agent, const Wire__Open *open);
enum meeting fabric_connect(const struct agent *agent, uint64_t id);
void fabric_post(const struct agent *agent, const Wire__Run *run, const Wire__Transfer *transfer);
enum meeting fabric_poll(const struct agent *agent, const Wire__Run *run,
                         const Wire__Transfer *transfer);
/* An id of 0 means all. */
void fabric_leave(const struct agent *agent, uint64_t id);

/* client.c */

struct client *client_create(void);
void client_request(struct client *client, Wire__Request *request);
struct ticket *client_submit(struct client *client, struct order order);
void client_cancel(const struct ticket *ticket);
bool client_receive(struct client *client);
void client_vanish(struct client *client);

/* disk.c */

void disk_write(void *context, const struct record *records, size_t count);
/* Ends the write that is under way. False if there is none, or the disk has stalled. */
bool disk_finish(void);
/* A daemon started from the disk as it is now, for the caller to destroy. */
struct cluster *disk_restart(void);
/* It must have the ledger's catalog. */
void disk_check_restart(void);

/* ledger.c: what the jobs would have done, one after another. It sees messages as they are sent. */

void ledger_note_run(const Wire__Run *run);
void ledger_note_reply(const Wire__Reply *reply);
void ledger_check_catalog(void);

/* test_cases.c */

void cases_add(Suite *suite);

/* test_restart.c */

void restart_cases_add(Suite *suite);

#endif
