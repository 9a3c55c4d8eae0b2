/* Model clients, which follow their jobs across lost connections as libtshard does. */
#ifndef TESTS_SIMULATION_MODEL_CLIENT_H
#define TESTS_SIMULATION_MODEL_CLIENT_H

#include "tests/simulation/model/network.h"

struct client {
    struct link *link;
    uint64_t next_job, cluster;
    bool withholds_uploads;
};

struct client *client_create(void);
/* Sends a request that is not a job. The client ignores the reply. */
void client_request(struct client *client, Wire__Request *request);
struct ticket *client_submit(struct client *client, struct order order);
void client_cancel(struct ticket *ticket);
/* Takes one reply. Returns false if none has arrived. */
bool client_receive(struct client *client);
/* If the client's link is cut, opens a new one and asks after each request that has not ended. */
void client_redial(struct client *client);
/* Ends the client, as if it were killed. */
void client_vanish(struct client *client);

#endif
