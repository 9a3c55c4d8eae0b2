/* A whole cluster in one process: the real core and planner, with model agents, clients, network
 * and disk. The agents compute on small tensors of integers, so every value can be checked.
 *
 * Nothing happens unless a test or a seeded choice makes it happen, so a seed replays exactly.
 * Everything of the models lives in the world's arena. Each section is one file's. */
#ifndef TESTS_SIMULATION_MODEL_H
#define TESTS_SIMULATION_MODEL_H

#include "daemon/cluster/job.h"
#include "plan.pb-c.h"
#include "tests/suite.h"

enum {
    AGENTS = 4, /* besides the spares */
    MOST_AGENTS = 6,
    CLIENTS = 5,
    NAMES = 4, /* the tensors are t0, t1... */
    SIDE = 4,  /* and each is i32 [SIDE, SIDE] */
    ELEMENTS = SIDE * SIDE,
    TENSOR_BYTES = ELEMENTS * 4,
    HEARTBEAT_TIMEOUT_MS = 3000,
    RECORDING_MS = 3000, /* as in daemon/cluster/work_save.c */
};

/* ck_assert writes to a pipe each time that it holds, which is too slow here. */
#define REQUIRE(condition, ...) ((condition) ? (void)0 : world_abort(__VA_ARGS__))

#define PICK(array) (array)[random_between(0, COUNT_OF(array) - 1)]

static inline bool one_in(int64_t count)
{
    return random_between(1, count) == 1;
}

struct contents {
    uint32_t elements[ELEMENTS];
    bool unknown; /* it came from an order's own text */
    /* If it is only a loaded value that programs have moved: that value's file, and name in it. */
    const struct model_file *file;
    int name_in_file;
};

/* network.c: connections as ZeroMQ has them. Each way keeps its order and delivers when told to.
 * A cut loses the tail of what is on its way, and each end learns of it in its own time. */

struct letter {
    void *message;
    struct letter *prev, *next;
};

/* A message to the daemon. */
struct packet {
    ProtobufCBinaryData packed;
    struct ticket *ticket; /* if it asks how that ends */
    bool has_work;
};

/* A connection as the daemon knows it. What arrives after it has given one up is another's. */
struct session {
    uint64_t peer;
    struct link *link;
    const struct contents *kept[NAMES]; /* the ledger's */
};

struct link {
    struct session *session; /* NULL until the daemon hears from it */
    struct client *client;
    const char *name;
    bool stalled, cut;
    bool missed; /* the daemon's socket knows that it is cut */
    struct letter *up, *down;
    const struct packet **delivered;
    size_t delivered_count;
    struct link *prev, *next;
};

void letter_put(struct letter **queue, void *message);
void *letter_take(struct letter **queue);
struct link *link_open(const char *name, struct client *client);
void link_send(struct link *link, Wire__ToDaemon *message, struct ticket *ticket);
/* One message to the daemon. False if none could go. */
bool link_deliver(struct link *link);
/* One of those that it has had already. */
void link_repeat(struct link *link);
void link_cut(struct link *link);
/* The daemon learns that the link is cut. */
void link_probe(struct link *link);
/* For cluster_options. */
bool network_send(void *context, uint64_t peer, const ProtobufCMessage *message);
/* As its daemon is gone. */
void network_forget_sessions(void);

/* agent.c */

struct shard_copy {
    uint64_t id;
    int64_t bytes;
    uint8_t *data;
    bool is_promised; /* deferred steps are yet to compute it */
    struct shard_copy *prev, *next;
};

/* The run at the head of an agent's work, once that has begun. */
struct execution {
    struct arena arena;
    const Wire__Run *run;
    const Wire__Plan *plan;
    uint8_t **buffers; /* NULL for those too large to be worth computing */
    Wire__Done done;
    size_t step;
};

struct agent {
    const char *name, *node;
    struct link *link;
    uint64_t incarnation, epoch, cluster, last_run;
    Wire__Standing *standing;
    bool dead, frozen, welcomed, halted, connect_failed;
    bool fails_next_run, fails_next_open, sees_no_files;
    struct shard_copy *values;
    struct letter *work;
    ProtobufCBinaryData plans[MAX_KEPT_PLANS];
    size_t plan_count;
    struct execution execution;
    struct execution update; /* whose deferred steps wait for the daemon's verdict */
    bool arrived;            /* at the collective or the Connect at hand */
    bool may_have_strayed;   /* it has followed a copy of the state folder into a fork */
};

void agent_start(struct agent *agent);
void agent_kill(struct agent *agent);
/* As on SIGTERM. */
void agent_stop(struct agent *agent);
/* If its link is cut. */
void agent_redial(struct agent *agent);
void agent_beat(struct agent *agent);
/* Each does one thing, and is false if it could not. */
bool agent_receive(struct agent *agent);
bool agent_work(struct agent *agent);
struct agent *agent_named(const char *name);
struct shard_copy *agent_value(const struct agent *agent, uint64_t id);
int64_t agent_memory_used(const struct agent *agent);
Wire__Failure *agent_failure(enum error_code code);

/* device.c: the steps that need no peer. */

void execution_begin(struct agent *agent, const Wire__Run *run);
enum error_code execution_step(struct agent *agent, const Wire__Step *step);
void execution_keep_outputs(struct agent *agent);
void execution_end(struct execution *execution);
/* Of a dense view. The data is NULL if its buffer's is. */
ProtobufCBinaryData execution_bytes(const struct execution *execution, const Wire__View *view);

/* fabric.c: communicators, as their members see them. */

enum meeting {
    MEETING_WAITS,
    MEETING_DONE,
    MEETING_BROKEN, /* one who is waited for has left */
};

void fabric_open(const struct agent *agent, const Wire__Open *open);
enum meeting fabric_connect(const struct agent *agent, uint64_t id);
void fabric_post(const struct agent *agent, const Wire__Communicate *step);
/* Once it is done, what was to be received has been. */
enum meeting fabric_poll(const struct agent *agent, const Wire__Communicate *step);
/* An id of 0 means all. */
void fabric_leave(const struct agent *agent, uint64_t id);
int fabric_seats_of(const struct agent *agent);

/* order.c: what clients ask for. */

extern const char *const tensor_names[NAMES];
extern const struct shape tensor_shape;

/* Sets of names are masks. The low NAMES bits are stored tensors, and the next ones are kept. */
struct order {
    enum {
        ORDER_PROGRAM, /* adds what it reads to its input, and writes or returns that */
        ORDER_DELETE,  /* `reads`, or "t*" if that is empty */
        ORDER_EXPLAIN,
        ORDER_BIG_RESULT,
        ORDER_GET,
        ORDER_LOAD,
        ORDER_SAVE,
        ORDER_DRAIN,
        ORDER_UNDRAIN,
        ORDER_REMOVE_NODE,
    } kind;
    const char *group, *placement, *node;
    const char *text; /* instead of the usual program; it must read and write the same */
    unsigned reads, writes;
    bool uploads, detaches, donates;
    bool has_bad_index; /* the program also looks up an index that is out of range */
    bool has_no_input;  /* so that it may store the very value that it reads */
    bool is_resent; /* after a lost connection, where libtshard would only ask what came of it */
    int64_t timeout_ms;
    const char *path; /* that a save replaces; by default a new one */
};

/* A request, under a number that is also its id and its token. */
struct ticket {
    struct order order;
    uint64_t number;
    struct contents input;
    const char *path; /* of a load or a save */

    /* As its client knows it. */
    struct client *client;
    uint64_t since, accepted_as;
    bool cancelled, ended;
    enum error_code code;
    const char *complaint;
    const Wire__Job *outcome; /* NULL if it was refused, or its client had gone */

    /* As the ledger knows it. */
    uint64_t job, epoch;
    struct session *session;
    int questions, answers;
    bool settled, succeeded, changed_catalog;
    unsigned read, wrote;
    const struct contents *results[NAMES];
    size_t result_count;
};

void order_describe(const struct ticket *ticket, Wire__Start *start);
/* What a program or a load gives the even names, and the odd ones. */
struct contents *order_sums(const struct contents *sum);
struct box piece_box(const Wire__Piece *piece);
/* Where in a whole tensor an element of a box is. */
int64_t box_position(const struct box *box, int64_t element);

/* client.c */

struct client {
    struct link *link;
    uint64_t next_job, cluster;
    bool withholds_uploads;
};

struct client *client_create(void);
void client_request(struct client *client, Wire__Request *request);
struct ticket *client_submit(struct client *client, struct order order);
void client_cancel(struct ticket *ticket);
bool client_receive(struct client *client);
/* If its link is cut. */
void client_redial(struct client *client);
void client_vanish(struct client *client);

/* workload.c */

/* Stores some tensors, so that the first jobs have something to read. */
void workload_begin(struct client *client);
void workload_submit(struct client *client);

/* daemon.c: its starts and ends, and its disk. */

struct disk {
    struct stored_record *records;
    const struct record *pending;
    size_t pending_count;
    bool busy, stalled, fails_next_write;
    uint64_t epoch;
    uint64_t last_job; /* that may have been used */
    uint64_t stores;   /* how many records of tensors it has taken */
    size_t failed_writes;
    int64_t busy_since;
};

void daemon_start(void);
/* As by a crash, and starts no other. */
void daemon_end(bool write_lands);
/* Each starts the next daemon too. Its peers notice when they redial. */
void daemon_crash(bool write_lands);
void daemon_stop(void);
/* A daemon started from the disk as it is now, for the caller to look at and destroy. */
struct cluster *disk_restart(void);
/* Ends the write that is under way. False if there is none, or the disk has stalled. */
bool disk_finish(void);
/* What a backup of it would hold now. */
struct disk disk_copy(void);
void disk_destroy(struct disk *disk);

/* ledger.c: what the jobs would have done, one after another. */

struct ledger {
    const struct contents *stored[NAMES];
    struct {
        const struct session *session;
        uint64_t next_job;
    } births[NAMES]; /* who last stored a name that had no value, and when */
};

/* The ledger has a connection of its own, which never fails, and waits there for every job. */
#define LEDGER_PEER UINT64_MAX

/* The daemon has made a job of the work that it had from this session. */
void ledger_follow(struct ticket *ticket, struct session *session, uint64_t job);
void ledger_hear(const Wire__Reply *reply);
/* What a client is told of a job's end must be what happened. */
void ledger_check_answer(const struct ticket *ticket, const Wire__Reply *reply);

/* audit.c: the daemon's state against the ledger and the agents. */

/* What a name stood for when its contents were last looked at. */
struct audit {
    uint64_t value, generation;
    const struct contents *contents;
};

const struct resident *audit_find(const struct cluster *cluster, int name);
/* The id of the job that has its token, or 0. */
uint64_t audit_job_of(const struct ticket *ticket);
const char *audit_state(const struct resident *value);
/* After each event. It looks at the contents of those tensors only that have changed. */
void audit_changes(void);
void audit_catalog(void);
/* No job that could go on is waiting for some event to wake the queue. */
void audit_queue(void);
/* No tensor that a drain leaves behind is on its node. */
void audit_drained(const char *node);
/* When all is quiet. */
void audit_losses(void);
void audit_memory(void);
void audit_emptiness(void);

/* trace.c: what happens, on stdout, if TSHARD_SIMULATION_TRACE is set. */

__attribute__((format(printf, 1, 2))) void trace(const char *format, ...);
void trace_message(const char *from, const char *to, const ProtobufCMessage *message);

/* world.c */

struct world_model {
    const char *replay; /* what to say after a failure */
    bool traces;
    struct arena arena;
    struct cluster *cluster;
    int64_t now, memory_limit;
    uint64_t incarnations, daemons; /* how many have started */
    struct link *links;
    struct session **sessions; /* by peer, less one */
    size_t session_count;
    size_t sent; /* messages, by the daemon */
    struct disk disk;
    struct state_copy *copy; /* copies.h */
    struct agent agents[MOST_AGENTS];
    int agent_count;
    struct model_file *files;
    bool allows_donations;
    struct client *clients[CLIENTS];
    struct channel_model *channels;
    struct ticket **tickets; /* by number, less one */
    size_t ticket_count;
    struct ledger ledger;
    struct audit audited[NAMES];
};

extern struct world_model model;

/* With every agent ready, and the groups "all", "left" (0, 1), "middle" (2, 1), "right" (2, 3). */
void world_start(int seed, int64_t memory_limit, int spares);
/* Ends every fault, and waits for every job. */
void world_heal(void);
/* Heals, deletes everything, checks that nothing is left, and frees the world. */
void world_finish(void);
__attribute__((noreturn, format(printf, 1, 2))) void world_abort(const char *format, ...);
void world_create_group(const char *name, size_t count, const uint32_t *ranks);
void world_delete_group(const char *name);
void world_tick(void);
/* Does all that can be done without time passing. */
void world_settle(void);
void world_wait(int64_t milliseconds);

/* test_cases.c */

void cases_add(Suite *suite);

/* test_restart.c */

void restart_cases_add(Suite *suite);

#endif
