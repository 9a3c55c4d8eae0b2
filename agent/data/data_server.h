/* The data server's thread serves clients' reads and writes of resident values, as
 * proto/wire/data.proto says. It has a ZeroMQ context of its own, so bulk bytes never delay a
 * control message. */
#ifndef AGENT_DATA_DATA_SERVER_H
#define AGENT_DATA_DATA_SERVER_H

#include "agent/base/agent.h"

struct data_server *data_server_start(struct agent *agent, struct error *error);
/* The endpoint that clients connect to. The server owns the string. */
const char *data_server_endpoint(const struct data_server *server);
/* Removes the socket's files, and waits for nothing. */
void data_server_unbind(struct data_server *server);
/* Unbinds the socket, lets go of every value, and frees the server. */
void data_server_stop(struct data_server *server);

#endif
