#include "proto/wire/dial.h"

#include <errno.h>

static bool set_keys(void *socket, const char *folder, const struct key *server,
                     struct error *error)
{
    struct key secret, daemon;
    if (!keys_read_secret(folder, &secret, error) ||
        (!server && !keys_read_daemon(folder, &daemon, error)))
        return false;
    struct key public = key_public(&secret);
    if (!server)
        server = &daemon;
    return (zmq_setsockopt(socket, ZMQ_CURVE_SERVERKEY, server, KEY_BYTES) == 0 &&
            zmq_setsockopt(socket, ZMQ_CURVE_PUBLICKEY, &public, KEY_BYTES) == 0 &&
            zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, &secret, KEY_BYTES) == 0) ||
           fail(error, ERROR_SYSTEM, "cannot use keys: this ZeroMQ lacks CURVE");
}

bool dial(void *socket, const char *endpoint, const struct wire_access *access,
          const struct key *server, struct error *error)
{
    if (!wire_check_endpoint(endpoint, access, error) ||
        (access->keys && !wire_ipc_path(endpoint) &&
         !set_keys(socket, access->keys, server, error)))
        return false;
    return zmq_connect(socket, endpoint) == 0 ||
           fail(error, errno == EINVAL ? ERROR_INVALID : ERROR_SYSTEM, "cannot connect to %s: %s",
                endpoint, zmq_strerror(errno));
}

enum refusal dial_refusal(struct wire_event event)
{
    if (!event.over_tcp)
        return REFUSAL_NONE;
    switch (event.kind) {
    case ZMQ_EVENT_HANDSHAKE_FAILED_AUTH:
        return REFUSAL_KEY;
    case ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL:
        return event.value == ZMQ_PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH ? REFUSAL_MECHANISM
                                                                         : REFUSAL_HUNG_UP;
    case ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL:
        /* A handshake that only ran out of time is no refusal. */
        return event.value == EPIPE || event.value == ECONNRESET ? REFUSAL_HUNG_UP : REFUSAL_NONE;
    default:
        return REFUSAL_NONE;
    }
}

void dial_explain(enum refusal refusal, const char *peer, const char *endpoint,
                  const struct wire_access *access, struct error *error)
{
    const char *folder = access->keys;
    if (!folder)
        error_set(error, ERROR_DENIED, "%s needs a key; use --keys DIR instead of --insecure",
                  refusal == REFUSAL_MECHANISM ? "it" : "it hung up, so it probably");
    else if (refusal == REFUSAL_KEY)
        error_set(error, ERROR_DENIED,
                  "the key in %s is unknown or revoked; it needs a line in the daemon's "
                  "\"" KEYS_ALLOWED_FILE "\" file",
                  folder);
    else if (refusal == REFUSAL_MECHANISM)
        error_set(error, ERROR_DENIED, "it runs with --insecure, and this side with --keys");
    else
        error_set(error, ERROR_DENIED,
                  "it hung up; either %s/" KEYS_DAEMON_FILE
                  " is the key of another cluster, or it runs with --insecure",
                  folder);
    error_prefix(error, "%s at %s refused the connection", peer, endpoint);
}
