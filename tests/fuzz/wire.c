/* An input is a sequence of events for the cluster core; wire.h has the format. Agents can answer
 * as real ones would, because no mutation would guess the ids that get a job past its first run. */
#include <string.h>

#include "daemon/cluster/cluster.h"
#include "proto/base/log.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/wire.h"

int jobs_done;

struct connection {
    uint64_t id;
    unsigned rights;
    bool deaf;
    Wire__ToAgent **work;
    size_t work_count, answered;
    ProtobufCBinaryData plans[MAX_KEPT_PLANS + 1]; /* by number */
};

static struct {
    struct arena arena;
    struct cluster *cluster;
    struct connection peers[PEERS];
    int64_t now;
    bool writing;
} state;

static bool take_message(void *context, uint64_t id, const ProtobufCMessage *message)
{
    (void)context;
    struct connection *peer = &state.peers[id % PEERS];
    void *copy = wire_copy(&state.arena, message);
    REQUIRE(copy, "what the daemon sends can be read");
    if (peer->id != id || peer->deaf)
        return false;
    if (message->descriptor == &wire__reply__descriptor) {
        const Wire__Reply *reply = copy;
        jobs_done +=
            reply->body_case == WIRE__REPLY__BODY_JOB && !strcmp(reply->job->state, "done");
        return true;
    }
    Wire__ToAgent *order = copy;
    Wire__Run *run = order->body_case == WIRE__TO_AGENT__BODY_RUN ? order->run : NULL;
    if (run && run->plan_number && run->plan.len > 0)
        peer->plans[run->plan_number] = run->plan;
    else if (run && run->plan_number)
        run->plan = peer->plans[run->plan_number];
    if (order->body_case == WIRE__TO_AGENT__BODY_RUN ||
        order->body_case == WIRE__TO_AGENT__BODY_OPEN)
        *ARENA_APPEND(&state.arena, peer->work, peer->work_count) = order;
    return true;
}

static void start_write(void *context, const struct record *records, size_t count)
{
    (void)context;
    REQUIRE(!state.writing, count ? records[0].key : "one write at a time");
    state.writing = true;
}

static bool finish_write(bool fails)
{
    const struct error full = {ERROR_SYSTEM, "the disk is full"};
    if (!state.writing)
        return false;
    state.writing = false;
    cluster_written(state.cluster, state.now, fails ? &full : NULL);
    return true;
}

static void tell(struct connection *peer, Wire__ToDaemon *message)
{
    ProtobufCBinaryData packed = pack_current(&state.arena, message);
    cluster_receive(state.cluster, state.now, peer->id, peer->rights, packed.data, packed.len);
}

static Wire__Staged *make_staged(struct arena *arena, const Wire__Staging *request)
{
    Wire__Staged *staged = WIRE_NEW(arena, wire__staged);
    staged->folder = arena_string(arena, request->folder);
    for (size_t i = 0; i < request->n_files; i++)
        *ARENA_APPEND(arena, staged->names, staged->n_names) = arena_format(arena, "%zu", i);
    return staged;
}

static Wire__Done *make_report(struct arena *arena, const Wire__Run *run)
{
    Wire__Done *done = WIRE_NEW(arena, wire__done);
    done->run = run->id;
    if (run->task_case == WIRE__RUN__TASK_INSPECT)
        done->manifest = make_manifest(arena);
    if (run->task_case == WIRE__RUN__TASK_STAGE)
        done->staged = make_staged(arena, run->stage);
    if (run->task_case != WIRE__RUN__TASK_PLAN)
        return done;
    const Wire__Plan *plan =
        wire_unpack(arena, &wire__plan__descriptor, run->plan.data, run->plan.len);
    REQUIRE(plan, "a plan can be read");
    for (size_t i = 0; i < plan->n_steps; i++) {
        if (plan->steps[i]->action_case == WIRE__STEP__ACTION_EMIT)
            *ARENA_APPEND(arena, done->emitted, done->n_emitted) = (ProtobufCBinaryData){0};
        *ARENA_APPEND(arena, done->step_nanoseconds, done->n_step_nanoseconds) = 1000;
    }
    return done;
}

/* The answer, with the fields of `extra` over its own if the two still make a message. */
static void * override(void *answer, const void *extra, size_t size)
{
    const ProtobufCMessage *base = answer;
    uint8_t *data =
        arena_allocate(&state.arena, 1, protobuf_c_message_get_packed_size(base) + size);
    size_t packed = protobuf_c_message_pack(base, data);
    memcpy(data + packed, extra, size);
    void *merged = wire_unpack(&state.arena, base->descriptor, data, packed + size);
    return merged ? merged : answer;
}

static bool answer_oldest(struct connection *peer, const void *extra, size_t size)
{
    if (peer->answered == peer->work_count)
        return false;
    const Wire__ToAgent *order = peer->work[peer->answered++];
    Wire__ToDaemon message = WIRE__TO_DAEMON__INIT;
    Wire__Card card = WIRE__CARD__INIT;
    message.incarnation = order->incarnation;
    if (order->body_case == WIRE__TO_AGENT__BODY_RUN) {
        message.body_case = WIRE__TO_DAEMON__BODY_DONE;
        message.done = override(make_report(&state.arena, order->run), extra, size);
    } else {
        card.communicator = order->open->communicator;
        message.body_case = WIRE__TO_DAEMON__BODY_CARD;
        message.card = override(&card, extra, size);
    }
    tell(peer, &message);
    return true;
}

static void settle(void)
{
    for (bool moved = true; moved;) {
        moved = finish_write(false);
        for (int i = 0; i < PEERS; i++)
            moved |= answer_oldest(&state.peers[i], "", 0);
    }
}

static void apply(enum event event, struct connection *peer, const uint8_t *payload, size_t size)
{
    if (event == EVENT_MESSAGE) {
        cluster_receive(state.cluster, state.now, peer->id, peer->rights, payload, size);
    } else if (event == EVENT_ANSWER) {
        answer_oldest(peer, payload, size);
    } else if (event == EVENT_SETTLE) {
        settle();
    } else if (event == EVENT_TICK) {
        state.now += (int64_t)size * CLUSTER_TICK_MS;
        cluster_tick(state.cluster, state.now);
    } else if (event == EVENT_WRITTEN) {
        finish_write(size > 0);
    } else if (event == EVENT_RECONNECT) {
        cluster_forget(state.cluster, state.now, peer->id);
        *peer = (struct connection){peer->id + PEERS, RIGHTS_ALL & ~(size ? payload[0] : 0)};
    } else {
        peer->deaf = true;
        cluster_probe(state.cluster, state.now, peer->id);
    }
}

static void start_cluster(void)
{
    const struct cluster_options options = {.cluster = 1,
                                            .epoch = EPOCH,
                                            .first_job = 1,
                                            .heartbeat_timeout_ms = 2000,
                                            .send = take_message,
                                            .write = start_write};
    log_open("fuzz", "error");
    jobs_done = 0;
    memset(&state, 0, sizeof state);
    state.cluster = cluster_create(&options, state.now);
    for (int i = 0; i < PEERS; i++)
        state.peers[i] = (struct connection){PEERS + i, RIGHTS_ALL};
    for (int i = 0; i < AGENTS; i++) {
        Wire__ToDaemon message = WIRE__TO_DAEMON__INIT;
        message.body_case = WIRE__TO_DAEMON__BODY_REGISTRATION;
        message.registration = make_registration(&state.arena, i);
        tell(&state.peers[i], &message);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    start_cluster();
    for (size_t at = 0; at < size;) {
        const uint8_t *event = data + at;
        const uint8_t *end = memmem(event, size - at, EVENT_END, strlen(EVENT_END));
        size_t length = end ? (size_t)(end - event) : size - at;
        if (length >= 2)
            apply(event[0] % EVENT_COUNT, &state.peers[event[1] % PEERS], event + 2, length - 2);
        at += length + strlen(EVENT_END);
    }
    /* Half of the inputs end in a shutdown, and the others as in a crash. */
    if (size % 2) {
        cluster_stop(state.cluster, state.now);
        while (finish_write(false))
            continue;
    }
    cluster_destroy(state.cluster);
    arena_free(&state.arena);
    return 0;
}
