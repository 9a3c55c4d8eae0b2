/* bench-bulk ENDPOINT_PREFIX BYTES: bare ZeroMQ's seconds to move random bytes between a client and
 * one holder process for each rank, into untouched memory. A request is "put" or "get". Chunks are
 * sent without a copy, and are compared with their source once the clock has stopped. */
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <zmq.h>

#include "proto/base/arena.h"
#include "tests/bench/programs/side.h"

enum {
    CHUNK_BYTES = 1 << 20,
    /* A longer queue would only push chunks out of the cache. */
    QUEUED_CHUNKS = 4,
};

static size_t chunk_bytes(size_t done, size_t total)
{
    return total - done < CHUNK_BYTES ? total - done : CHUNK_BYTES;
}

/* Each socket carries its own part of `data`. */
static void send_parts(void **sockets, int count, const char *data, size_t part)
{
    for (size_t done = 0; done < part; done += CHUNK_BYTES)
        for (int i = 0; i < count; i++)
            REQUIRE(zmq_send_const(sockets[i], data + i * part + done, chunk_bytes(done, part), 0) >
                    0);
}

static char *receive_parts(void **sockets, int count, size_t part)
{
    char *data = side_pages(count * part);
    for (size_t done = 0; done < part; done += CHUNK_BYTES)
        for (int i = 0; i < count; i++)
            REQUIRE(zmq_recv(sockets[i], data + i * part + done, chunk_bytes(done, part), 0) > 0);
    return data;
}

static void check_and_free(char *copy, const char *source, size_t bytes)
{
    REQUIRE(memcmp(copy, source, bytes) == 0);
    munmap(copy, bytes);
}

static void tell_all(void **sockets, int count, char word)
{
    for (int i = 0; i < count; i++)
        REQUIRE(zmq_send(sockets[i], &word, 1, 0) == 1);
}

static char hear_all(void **sockets, int count)
{
    char word = 0;
    for (int i = 0; i < count; i++)
        REQUIRE(zmq_recv(sockets[i], &word, 1, 0) == 1);
    return word;
}

static void *open_socket(void *context, int attach(void *, const char *), const char *endpoint)
{
    void *socket = zmq_socket(context, ZMQ_DEALER);
    int queued = QUEUED_CHUNKS;
    REQUIRE(zmq_setsockopt(socket, ZMQ_RCVHWM, &queued, sizeof queued) == 0);
    REQUIRE(attach(socket, endpoint) == 0);
    return socket;
}

static _Noreturn void run_holder(const char *endpoint, const char *source, size_t part)
{
    void *socket = open_socket(zmq_ctx_new(), zmq_bind, endpoint);
    for (;;) {
        if (hear_all(&socket, 1) == 'g') {
            send_parts(&socket, 1, source, part);
            continue;
        }
        char *copy = receive_parts(&socket, 1, part);
        tell_all(&socket, 1, '.');
        hear_all(&socket, 1);
        check_and_free(copy, source, part);
        tell_all(&socket, 1, '.');
    }
}

static double time_request(void **sockets, const char *request, const char *source, size_t part)
{
    double start = side_seconds();
    tell_all(sockets, RANKS, request[0]);
    if (request[0] == 'g') {
        char *copy = receive_parts(sockets, RANKS, part);
        double seconds = side_seconds() - start;
        check_and_free(copy, source, RANKS * part);
        return seconds;
    }
    send_parts(sockets, RANKS, source, part);
    hear_all(sockets, RANKS);
    double seconds = side_seconds() - start;
    tell_all(sockets, RANKS, '.');
    hear_all(sockets, RANKS);
    return seconds;
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 3);
    size_t part = side_number(argv[2]) / RANKS;
    char *source = side_pages(RANKS * part);
    for (size_t done = 0; done < RANKS * part; done += CHUNK_BYTES)
        REQUIRE(getrandom(source + done, chunk_bytes(done, RANKS * part), 0) > 0);
    struct arena arena = {0};
    const char *endpoints[RANKS];
    for (int i = 0; i < RANKS; i++) {
        endpoints[i] = arena_format(&arena, "%s%d", argv[1], i);
        if (side_fork())
            run_holder(endpoints[i], source + i * part, part);
    }
    void *context = zmq_ctx_new(), *sockets[RANKS];
    for (int i = 0; i < RANKS; i++)
        sockets[i] = open_socket(context, zmq_connect, endpoints[i]);
    side_greet("ready");
    for (const char *request; (request = side_request());)
        side_answer(time_request(sockets, request, source, part));
    arena_free(&arena);
    return 0;
}
