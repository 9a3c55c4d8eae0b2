/* bench-agents ENDPOINT COUNT: agents that register and beat, each on its own connection, and run
 * nothing. Their beats are spread evenly, so each wakes the daemon by itself. It takes no request,
 * and greets once all have been welcomed. */
#include <err.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include "proto/wire/parcel.h"
#include "proto/wire/wire.h"
#include "tests/bench/programs/side.h"

enum {
    AGENTS_ON_A_NODE = 8
};

static const double BEAT_SECONDS = 0.5;

struct agent {
    void *socket;
    uint64_t epoch;
    bool welcomed;
};

static void hear_order(struct agent *agent, const Wire__ToAgent *order)
{
    REQUIRE(order);
    if (order->body_case == WIRE__TO_AGENT__BODY_REJECTED)
        errx(1, "an agent was rejected: %s", order->rejected->failure->message);
    if (order->body_case == WIRE__TO_AGENT__BODY_REJOIN)
        agent->welcomed = false;
    if (order->body_case == WIRE__TO_AGENT__BODY_WELCOME) {
        agent->welcomed = true;
        agent->epoch = order->epoch;
    }
}

static void hear_orders(struct agent *agent, struct arena *arena)
{
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    while (zmq_msg_recv(&frame, agent->socket, ZMQ_DONTWAIT) >= 0) {
        ProtobufCBinaryData order;
        for (size_t at = 0; parcel_next(zmq_msg_data(&frame), zmq_msg_size(&frame), &at, &order);)
            hear_order(agent,
                       wire_unpack(arena, &wire__to_agent__descriptor, order.data, order.len));
    }
    zmq_msg_close(&frame);
}

static Wire__Register *registration(struct arena *arena, size_t index)
{
    Wire__Register *body = WIRE_NEW(arena, wire__register);
    body->name = arena_format(arena, "agent%zu", index);
    body->node = arena_format(arena, "node%zu", index / AGENTS_ON_A_NODE);
    body->device = arena_string(arena, "cpu");
    body->pid = getpid();
    body->memory_limit = 3 << 20; /* so that jobs are planned, and then refused */
    body->data_endpoint = arena_format(arena, "ipc://%s", body->name);
    return body;
}

static void beat(struct agent *agent, size_t index)
{
    struct arena arena = {0};
    hear_orders(agent, &arena);
    Wire__ToDaemon message = WIRE__TO_DAEMON__INIT;
    message.version = WIRE_VERSION;
    message.epoch = agent->epoch;
    message.incarnation = index + 1;
    if (agent->welcomed) {
        message.body_case = WIRE__TO_DAEMON__BODY_HEARTBEAT;
        message.heartbeat = WIRE_NEW(&arena, wire__heartbeat);
    } else {
        message.body_case = WIRE__TO_DAEMON__BODY_REGISTRATION;
        message.registration = registration(&arena, index);
    }
    REQUIRE(wire_send(agent->socket, &message.base, 0) >= 0);
    arena_free(&arena);
}

static struct agent *connect_agents(const char *endpoint, size_t count)
{
    struct rlimit descriptors;
    REQUIRE(getrlimit(RLIMIT_NOFILE, &descriptors) == 0);
    descriptors.rlim_cur = descriptors.rlim_max;
    REQUIRE(setrlimit(RLIMIT_NOFILE, &descriptors) == 0);
    void *context = zmq_ctx_new();
    REQUIRE(zmq_ctx_set(context, ZMQ_MAX_SOCKETS, (int)count) == 0);
    static struct arena lasting;
    struct agent *agents = ARENA_ARRAY(&lasting, struct agent, count);
    for (size_t i = 0; i < count; i++) {
        struct error error;
        if (!(agents[i].socket = wire_socket(context, ZMQ_DEALER, &error)))
            errx(1, "%s", error.message);
        REQUIRE(zmq_connect(agents[i].socket, endpoint) == 0);
    }
    return agents;
}

/* Returns false if the standard input ends before that time. */
static bool sleep_until(double time)
{
    double left = time - side_seconds();
    struct timespec pause = {.tv_nsec = left > 0 ? (long)(left * 1e9) : 0};
    return ppoll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, &pause, NULL) == 0;
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 3);
    size_t count = side_number(argv[2]), welcomed = 0;
    struct agent *agents = connect_agents(argv[1], count);
    double start = side_seconds(), spacing = BEAT_SECONDS / (double)count;
    for (size_t turn = 0; sleep_until(start + (double)turn * spacing); turn++) {
        beat(&agents[turn % count], turn % count);
        if (welcomed < count && agents[welcomed].welcomed && ++welcomed == count)
            side_greet("ready");
    }
    return 0;
}
