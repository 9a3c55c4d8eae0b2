/* Where the data socket listens, and what clients are told to connect to. */
#ifndef AGENT_BASE_ENDPOINT_H
#define AGENT_BASE_ENDPOINT_H

#include "agent/base/options.h"

/* Gives --listen, or by default an endpoint on the way to the daemon. An ipc:// path is absolute.
 */
const char *endpoint_to_bind(struct arena *arena, const struct options *options,
                             struct error *error);

/* Gives what clients connect to. `bound` is the socket's ZMQ_LAST_ENDPOINT, which has its port. */
const char *endpoint_to_advertise(struct arena *arena, const struct options *options,
                                  const char *bound, struct error *error);

/* Finds the default for --interface, where NULL leaves it to the back end's library. It fails while
 * the network that decides it is not up. */
bool endpoint_interface(struct arena *arena, const struct options *options, const char **interface,
                        struct error *error);

#endif
