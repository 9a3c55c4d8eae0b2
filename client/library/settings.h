/* Where and how a client connects: by its options, else by the environment. */
#ifndef CLIENT_LIBRARY_SETTINGS_H
#define CLIENT_LIBRARY_SETTINGS_H

#include "client/library/call.h"
#include "proto/wire/wire.h"

const char *settings_endpoint(const char *given);
/* The variables count only if the options say nothing. The folder's path is made absolute, because
 * it is read at each connection, and the caller may change directory meanwhile. The
 * caller frees it. */
struct wire_access settings_access(const tshard_connect_options *options);

#endif
