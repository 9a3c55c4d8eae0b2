/* bench-relay ENDPOINT COUNT: bare ZeroMQ's seconds for a number that goes from a client through a
 * broker to every worker, and back once all have answered. Each is a process, as in tshard. A
 * request is how many to keep in flight. */
#include <stdint.h>
#include <zmq.h>

#include "tests/bench/programs/side.h"

/* Workers are known to the broker by 1 to RANKS. */
static const char CLIENT = RANKS + 1;

static void send_number(void *socket, uint64_t number)
{
    REQUIRE(zmq_send(socket, &number, sizeof number, 0) == sizeof number);
}

static uint64_t receive_number(void *socket)
{
    uint64_t number;
    REQUIRE(zmq_recv(socket, &number, sizeof number, 0) == sizeof number);
    return number;
}

static void route(void *socket, char peer, uint64_t number)
{
    REQUIRE(zmq_send(socket, &peer, 1, ZMQ_SNDMORE) == 1);
    send_number(socket, number);
}

static void *join_broker(const char *endpoint, char name)
{
    void *socket = zmq_socket(zmq_ctx_new(), ZMQ_DEALER);
    REQUIRE(zmq_setsockopt(socket, ZMQ_ROUTING_ID, &name, 1) == 0);
    REQUIRE(zmq_connect(socket, endpoint) == 0);
    send_number(socket, 0);
    return socket;
}

/* Numbers count up, and the client is told each that the slowest worker has reached. So the 0 with
 * which a peer joins comes back once all are there. */
static _Noreturn void run_broker(const char *endpoint)
{
    void *socket = zmq_socket(zmq_ctx_new(), ZMQ_ROUTER);
    REQUIRE(zmq_bind(socket, endpoint) == 0);
    uint64_t next[RANKS + 1] = {0}, told = 0;
    for (;;) {
        char peer;
        REQUIRE(zmq_recv(socket, &peer, 1, 0) == 1);
        uint64_t number = receive_number(socket);
        next[peer - 1] = number + 1;
        for (int worker = 1; peer == CLIENT && number > 0 && worker <= RANKS; worker++)
            route(socket, (char)worker, number);
        bool reached = true;
        for (int i = 0; i <= RANKS; i++)
            reached &= next[i] > told;
        if (reached)
            route(socket, CLIENT, told++);
    }
}

static _Noreturn void run_worker(void *socket)
{
    for (;;)
        send_number(socket, receive_number(socket));
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 3);
    size_t count = side_number(argv[2]);
    if (side_fork())
        run_broker(argv[1]);
    for (int worker = 1; worker <= RANKS; worker++)
        if (side_fork())
            run_worker(join_broker(argv[1], (char)worker));
    void *socket = join_broker(argv[1], CLIENT);
    REQUIRE(receive_number(socket) == 0);
    side_greet("ready");
    uint64_t sent = 0, ended = 0;
    for (const char *request; (request = side_request());) {
        uint64_t window = side_number(request), last = ended + count;
        double start = side_seconds();
        while (ended < last) {
            while (sent < last && sent - ended < window)
                send_number(socket, ++sent);
            REQUIRE(receive_number(socket) == ++ended);
        }
        side_answer((side_seconds() - start) / (double)count);
    }
    return 0;
}
