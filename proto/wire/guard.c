#include "proto/wire/guard.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/log.h"
#include "proto/base/units.h"

/* ZAP domains. The first is also the user id of a peer that needs no key. */
#define LOCAL "local"
#define REMOTE "remote"

enum {
    /* Makes a handshake fail if nothing answers ZAP. Only ZeroMQ's draft header names it. */
    OPTION_ZAP_ENFORCE_DOMAIN = 93,
    REREAD_MS = 250,
    SETTLE_MS = 50,
    REFUSAL_LOG_INTERVAL_MS = 5000,
};

/* The frames of a ZAP request (ZeroMQ RFC 27). */
enum field {
    FIELD_VERSION,
    FIELD_REQUEST,
    FIELD_DOMAIN,
    FIELD_ADDRESS,
    FIELD_IDENTITY,
    FIELD_MECHANISM,
    FIELD_KEY,
    FIELD_COUNT,
};

struct request {
    char fields[FIELD_COUNT][64];
};

struct guard {
    void *context, *socket;
    const char *folder;
    void (*changed)(void *argument);
    void *argument;
    struct key secret, public;
    pthread_t thread;
    pthread_mutex_t lock; /* guards `allowed` */
    struct allow_list allowed;
    char *text; /* the text that `allowed` was parsed from */
    int64_t next_refusal_log;
};

static void replace_list(struct guard *guard, struct allow_list list)
{
    pthread_mutex_lock(&guard->lock);
    arena_free(&guard->allowed.arena);
    guard->allowed = list;
    pthread_mutex_unlock(&guard->lock);
}

static void adopt_text(struct guard *guard, char *text)
{
    free(guard->text);
    guard->text = heap_string(text);
    struct allow_list list = {0};
    struct error error;
    if (!allow_list_parse(&list, text, &error))
        log_event(LOG_ERR, "%s/" KEYS_ALLOWED_FILE ": %s", guard->folder, error.message);
    log_event(LOG_INFO, "keys in %s/" KEYS_ALLOWED_FILE ": %zu", guard->folder, list.count);
    replace_list(guard, list);
}

/* A file that is gone or unusable allows nobody, but a lack of descriptors revokes nothing. */
static char *read_list(const struct guard *guard, struct arena *arena, struct error *error)
{
    error->code = ERROR_NONE;
    char *text = keys_read(arena, guard->folder, KEYS_ALLOWED_FILE, error);
    return text ? text : arena_string(arena, error->code == ERROR_SYSTEM ? guard->text : "");
}

static void follow_list(struct guard *guard)
{
    struct arena arena = {0};
    struct error error;
    char *text = read_list(guard, &arena, &error);
    if (strcmp(text, guard->text) != 0) {
        /* An editor empties or removes the file for a moment, which must not cut everyone off. */
        poll(NULL, 0, SETTLE_MS);
        if (strcmp(text, read_list(guard, &arena, &error)) == 0) {
            if (error.code)
                log_event(LOG_ERR, "no key is allowed: %s", error.message);
            adopt_text(guard, text);
            guard->changed(guard->argument);
        }
    }
    arena_free(&arena);
}

static bool receive_request(void *socket, struct request *request)
{
    *request = (struct request){0};
    int more = 1;
    for (int i = 0; more; i++) {
        size_t room = i < FIELD_COUNT ? sizeof request->fields[0] - 1 : 0;
        while (zmq_recv(socket, request->fields[i % FIELD_COUNT], room, 0) < 0)
            if (errno != EINTR)
                return false;
        zmq_getsockopt(socket, ZMQ_RCVMORE, &more, &(size_t){sizeof more});
    }
    return true;
}

/* Refused peers retry, and anyone can make keys, so not each refusal gets a line. */
static void log_refusal(struct guard *guard, const char *key, const char *address)
{
    int64_t now = clock_milliseconds();
    if (now < guard->next_refusal_log)
        return;
    guard->next_refusal_log = now + REFUSAL_LOG_INTERVAL_MS;
    log_event(LOG_WARNING, "refused %s: its key %s is not allowed", address, key);
}

static void answer(struct guard *guard, const struct request *request)
{
    struct key key;
    memcpy(&key, request->fields[FIELD_KEY], sizeof key);
    struct key_text text = key_text(&key);
    bool local = strcmp(request->fields[FIELD_DOMAIN], LOCAL) == 0;
    bool allowed = local || (strcmp(request->fields[FIELD_MECHANISM], "CURVE") == 0 &&
                             guard_role(guard, text.text) != ROLE_NONE);
    if (!allowed)
        log_refusal(guard, text.text, request->fields[FIELD_ADDRESS]);
    /* The frames are the version, the request, a status, its text, the user id and metadata. */
    const char *reply[] = {"1.0", request->fields[FIELD_REQUEST], allowed ? "200" : "400",
                           "",    local ? LOCAL : text.text,      ""};
    for (size_t i = 0; i < COUNT_OF(reply); i++)
        while (zmq_send(guard->socket, reply[i], strlen(reply[i]),
                        i + 1 < COUNT_OF(reply) ? ZMQ_SNDMORE : 0) < 0 &&
               errno == EINTR)
            continue;
}

static void *serve(void *argument)
{
    struct guard *guard = argument;
    zmq_pollitem_t item = {.socket = guard->socket, .events = ZMQ_POLLIN};
    int ready;
    while ((ready = zmq_poll(&item, 1, guard->changed ? REREAD_MS : -1)) >= 0 || errno == EINTR) {
        /* The list is also read before each answer, so that a new key works at once. */
        if (guard->changed)
            follow_list(guard);
        struct request request;
        if (ready > 0 && receive_request(guard->socket, &request))
            answer(guard, &request);
    }
    return NULL;
}

static bool read_folder(struct guard *guard, struct error *error)
{
    if (!keys_read_secret(guard->folder, &guard->secret, error))
        return false;
    guard->public = key_public(&guard->secret);
    if (!guard->changed)
        return true;
    struct arena arena = {0};
    char *text = keys_read(&arena, guard->folder, KEYS_ALLOWED_FILE, error);
    bool found = text || fail_within(error, "the daemon needs its own keys folder");
    if (found)
        adopt_text(guard, text);
    arena_free(&arena);
    return found;
}

static bool start(struct guard *guard, struct error *error)
{
    guard->socket = wire_socket(guard->context, ZMQ_REP, error);
    if (!guard->socket)
        return false;
    int status = zmq_bind(guard->socket, "inproc://zeromq.zap.01") == 0
                     ? pthread_create(&guard->thread, NULL, serve, guard)
                     : errno;
    return status == 0 || fail(error, ERROR_SYSTEM, "cannot check keys: %s", zmq_strerror(status));
}

static void release(struct guard *guard)
{
    if (guard->socket)
        zmq_close(guard->socket);
    arena_free(&guard->allowed.arena);
    free(guard->text);
    free(guard);
}

struct guard *guard_create(void *context, const char *folder, void (*changed)(void *argument),
                           void *argument, struct error *error)
{
    struct guard *guard = heap_allocate(1, sizeof *guard);
    *guard = (struct guard){.context = context,
                            .folder = folder,
                            .changed = changed,
                            .argument = argument,
                            .lock = PTHREAD_MUTEX_INITIALIZER};
    if (read_folder(guard, error) && start(guard, error))
        return guard;
    release(guard);
    return NULL;
}

void guard_destroy(struct guard *guard)
{
    if (!guard)
        return;
    zmq_ctx_shutdown(guard->context);
    pthread_join(guard->thread, NULL);
    release(guard);
}

/* A listener keeps a copy of the socket's options as they were at its bind. */
bool guard_protect(const struct guard *guard, void *socket, const char *endpoint,
                   struct error *error)
{
    if (!guard)
        return true;
    int remote = !wire_ipc_path(endpoint);
    const char *domain = remote ? REMOTE : LOCAL;
    /* Setting the key turns CURVE on, so the switch comes after it. */
    return (zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, &guard->secret, KEY_BYTES) == 0 &&
            zmq_setsockopt(socket, ZMQ_CURVE_SERVER, &remote, sizeof remote) == 0 &&
            zmq_setsockopt(socket, ZMQ_ZAP_DOMAIN, domain, strlen(domain)) == 0 &&
            zmq_setsockopt(socket, OPTION_ZAP_ENFORCE_DOMAIN, &(int){1}, sizeof(int)) == 0) ||
           fail(error, ERROR_SYSTEM, "cannot protect %s: this ZeroMQ lacks CURVE", endpoint);
}

const struct key *guard_public_key(const struct guard *guard)
{
    return &guard->public;
}

/* Every connection of a guarded socket passes ZAP, whose user id overrides one that a peer sent. */
const char *guard_sender(const struct guard *guard, const zmq_msg_t *frame)
{
    const char *sender = guard ? zmq_msg_gets(frame, "User-Id") : LOCAL;
    return sender ? sender : "";
}

enum role guard_role(struct guard *guard, const char *sender)
{
    struct key key;
    if (!guard || strcmp(sender, LOCAL) == 0)
        return ROLE_TRUSTED;
    if (!key_parse(sender, &key))
        return ROLE_NONE;
    pthread_mutex_lock(&guard->lock);
    enum role role = allow_list_find(&guard->allowed, &key);
    pthread_mutex_unlock(&guard->lock);
    return role;
}

ProtobufCBinaryData guard_clients(struct guard *guard, struct arena *arena)
{
    struct key *keys = NULL;
    size_t count = 0;
    pthread_mutex_lock(&guard->lock);
    for (size_t i = 0; i < guard->allowed.count; i++) {
        const struct grant *grant = &guard->allowed.grants[i];
        if (grant->role == ROLE_CLIENT || grant->role == ROLE_ADMIN)
            *ARENA_APPEND(arena, keys, count) = grant->key;
    }
    pthread_mutex_unlock(&guard->lock);
    return (ProtobufCBinaryData){.len = count * KEY_BYTES, .data = (uint8_t *)keys};
}

void guard_allow(struct guard *guard, ProtobufCBinaryData clients)
{
    if (!guard)
        return;
    struct allow_list list = {0};
    for (size_t i = 0; i < clients.len / KEY_BYTES; i++)
        allow_list_add(&list, (const struct key *)clients.data + i, ROLE_CLIENT);
    replace_list(guard, list);
}
