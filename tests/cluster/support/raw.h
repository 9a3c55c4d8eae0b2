/* A client that speaks the protocols itself, to do what libtshard never would. Its messages are in
 * the arena `scratch`. */
#ifndef TESTS_CLUSTER_SUPPORT_RAW_H
#define TESTS_CLUSTER_SUPPORT_RAW_H

#include "proto/wire/wire.h"
#include "tests/cluster/support/calls.h"

struct raw {
    void *context, *socket;
    struct inbox *inbox;
};

/* It takes almost nothing off the connection until it is asked to. */
struct raw raw_connect(const char *endpoint);
/* As a process that dies: without a goodbye. */
void raw_close(struct raw raw);

/* To the daemon. */
Wire__ToDaemon *raw_request(uint64_t id, Wire__Request__BodyCase kind);
Wire__ToDaemon *raw_program(uint64_t id, const char *text);
void raw_send(struct raw raw, const Wire__ToDaemon *message);
/* The next that is not a ping. It lasts until the next call. */
const Wire__Reply *raw_reply(struct raw raw);

/* To an agent: a read of the piece's first bytes, or a write if there is `data`. */
void raw_ask_agent(struct raw raw, const Wire__Piece *piece, int64_t bytes, const void *data);
/* The code of the agent's next answer. */
enum error_code raw_agent_answer(struct raw raw);

#endif
