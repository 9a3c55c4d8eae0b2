#include "tests/simulation/model/network.h"

#include "tests/simulation/model/world.h"

void letter_put(struct letter **queue, void *message)
{
    struct letter *letter = ARENA_NEW(&model.arena, struct letter);
    letter->message = message;
    DL_APPEND(*queue, letter);
}

void *letter_take(struct letter **queue)
{
    struct letter *letter = *queue;
    if (!letter)
        return NULL;
    DL_DELETE(*queue, letter);
    return letter->message;
}

static void lose_tail(struct letter **queue)
{
    struct letter *letter;
    int64_t count;
    DL_COUNT(*queue, letter, count);
    struct letter *rest = *queue;
    *queue = NULL;
    for (int64_t kept = random_between(0, count); kept > 0; kept--)
        letter_put(queue, letter_take(&rest));
}

struct link *link_open(const char *name, struct client *client)
{
    struct link *link = ARENA_NEW(&model.arena, struct link);
    link->name = name;
    link->client = client;
    DL_APPEND(model.links, link);
    return link;
}

void link_send(struct link *link, Wire__ToDaemon *message, struct ticket *ticket)
{
    if (link->cut)
        return;
    message->version = WIRE_VERSION;
    struct packet *packet = ARENA_NEW(&model.arena, struct packet);
    packet->packed = wire_pack(&model.arena, &message->base);
    packet->ticket = ticket;
    packet->has_work = ticket && message->request->body_case == WIRE__REQUEST__BODY_START &&
                       message->request->start->work_case != WIRE__START__WORK__NOT_SET;
    letter_put(&link->up, packet);
}

static void hand_over(struct link *link, const struct packet *packet)
{
    if (!link->session) {
        link->session = ARENA_NEW(&model.arena, struct session);
        *ARENA_APPEND(&model.arena, model.sessions, model.session_count) = link->session;
        *link->session = (struct session){model.session_count, link};
    }
    struct session *session = link->session;
    const ProtobufCBinaryData *packed = &packet->packed;
    if (model.traces)
        trace_message(
            arena_format(&model.arena, "%s (peer %lu)", link->name, session->peer), "daemon",
            wire_unpack(&model.arena, &wire__to_daemon__descriptor, packed->data, packed->len));
    if (packet->ticket)
        packet->ticket->questions++;
    uint64_t next_job = cluster_next_job(model.cluster);
    cluster_receive(model.cluster, model.now, session->peer, RIGHTS_ALL, packed->data, packed->len);
    uint64_t job = packet->has_work ? audit_job_of(packet->ticket) : 0;
    if (job >= next_job)
        ledger_follow(packet->ticket, session, job);
    audit_changes();
}

bool link_deliver(struct link *link)
{
    const struct packet *packet = link->stalled ? NULL : letter_take(&link->up);
    if (!packet)
        return false;
    *ARENA_APPEND(&model.arena, link->delivered, link->delivered_count) = packet;
    hand_over(link, packet);
    return true;
}

void link_repeat(struct link *link)
{
    int64_t count = (int64_t)link->delivered_count;
    if (count == 0 || link->cut)
        return;
    const struct packet *packet =
        link->delivered[one_in(2) ? count - 1 : random_between(0, count - 1)];
    /* A refusal makes no job and takes no token, so that request would be a new attempt. */
    if (!packet->has_work || packet->ticket->job)
        hand_over(link, packet);
}

void link_cut(struct link *link)
{
    if (link->cut)
        return;
    trace("the link of %s is cut", link->name);
    link->cut = true;
    link->stalled = false;
    lose_tail(&link->up);
    lose_tail(&link->down);
}

void link_probe(struct link *link)
{
    link->missed = true;
    if (link->session)
        cluster_probe(model.cluster, model.now, link->session->peer);
    if (!link->up)
        DL_DELETE(model.links, link);
    audit_changes();
}

static void count_answer(const Wire__Reply *reply)
{
    if (reply->id == 0 || (reply->body_case != WIRE__REPLY__BODY_JOB &&
                           reply->body_case != WIRE__REPLY__BODY_FAILURE))
        return;
    struct ticket *ticket = model.tickets[reply->id - 1];
    RULE(request_is_answered_once, ++ticket->answers <= ticket->questions,
         "request %lu ended twice", ticket->number);
}

bool network_send(void *context, uint64_t peer, const ProtobufCMessage *message)
{
    (void)context;
    model.sent++;
    if (peer == LEDGER_PEER) {
        ledger_hear((const Wire__Reply *)message);
        return true;
    }
    struct session *session = model.sessions[peer - 1];
    struct link *link = session->link;
    RULE(gone_peer_gets_no_message, link->session == session,
         "the daemon wrote to a peer that it knew to be gone");
    trace_message(link->cut ? "(lost) daemon" : "daemon", link->name, message);
    if (link->client)
        count_answer((const Wire__Reply *)message);
    if (link->missed)
        link->session = NULL;
    if (!link->cut)
        letter_put(&link->down, wire_copy(&model.arena, message));
    return !link->missed;
}

void network_forget_sessions(void)
{
    for (struct link *link = model.links; link; link = link->next) {
        link->up = NULL;
        link->session = NULL;
    }
    model.links = NULL;
}
