#include "tests/simulation/model/network.h"

#include "tests/simulation/checks/excuses.h"
#include "tests/simulation/checks/wounds.h"
#include "tests/simulation/model/world.h"
#include "tests/simulation/planted/tampering.h"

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
    link->agent = client ? NULL : agent_named(name);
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
    packet->kind = message->body_case;
    packet->epoch = message->epoch;
    if (packet->kind == WIRE__TO_DAEMON__BODY_REQUEST &&
        message->request->body_case == WIRE__REQUEST__BODY_GROUP_DELETE)
        packet->deleted_group = message->request->group_delete;
    packet->has_work = ticket && message->request->body_case == WIRE__REQUEST__BODY_START &&
                       message->request->start->kind_case != WIRE__START__KIND__NOT_SET;
    letter_put(&link->up, packet);
}

static struct session *session_of(struct link *link)
{
    if (!link->session) {
        link->session = ARENA_NEW(&model.arena, struct session);
        *ARENA_APPEND(&model.arena, model.sessions, model.session_count) = link->session;
        *link->session = (struct session){model.session_count, link};
    }
    return link->session;
}

static void hand_over(struct link *link, const struct packet *packet)
{
    struct session *session = session_of(link);
    const ProtobufCBinaryData packed = tamper_with_arrival(link, packet->packed);
    if (model.traces)
        trace_message(
            arena_format(&model.arena, "%s (peer %lu)", link->name, session->peer), "daemon",
            wire_unpack(&model.arena, &wire__to_daemon__descriptor, packed.data, packed.len));
    if (packet->ticket)
        packet->ticket->questions++;
    if (packet->has_work)
        excuses_note_request(packet->ticket, session);
    if (packet->deleted_group)
        disk_doubt_group(packet->deleted_group);
    if (link->agent)
        absences_note_message(link, packet);
    uint64_t next_job = cluster_next_job(model.cluster);
    model.arrival = (struct arrival){link, packet, session};
    cluster_receive(model.cluster, model.now, session->peer, RIGHTS_ALL, packed.data, packed.len);
    model.arrival = (struct arrival){0};
    uint64_t job = packet->has_work ? audit_job_of(packet->ticket) : 0;
    if (job >= next_job)
        ledger_follow(packet->ticket, session, job);
    world_end_event();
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
    /* A refused request has taken no token, so the daemon would take its repeat for a new one. */
    if (packet->has_work && !packet->ticket->job)
        return;
    if (packet->ticket)
        packet->ticket->met |= 1U << CAUSE_REPEATED_MESSAGE;
    hand_over(link, packet);
}

void link_cut(struct link *link)
{
    link_end(link, CAUSE_LOST_CONNECTION);
}

void link_end(struct link *link, enum cause cause)
{
    if (link->cut)
        return;
    trace("the link of %s is cut", link->name);
    link->cut = true;
    link->cut_by = cause;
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
    world_end_event();
}

static void note_reply(const Wire__Reply *reply)
{
    if (reply->id == 0)
        return;
    struct ticket *ticket = model.tickets[reply->id - 1];
    if (reply->body_case == WIRE__REPLY__BODY_ACCEPTED)
        ticket->accepted_in = model.disk.epoch;
    if (reply->body_case == WIRE__REPLY__BODY_FAILURE)
        excuses_judge_refusal(ticket, reply->failure);
    if (reply->body_case == WIRE__REPLY__BODY_JOB)
        excuses_judge_inquiry(ticket, reply->job);
    if (reply->body_case == WIRE__REPLY__BODY_JOB || reply->body_case == WIRE__REPLY__BODY_FAILURE)
        RULE(request_is_answered_once, ++ticket->answers <= ticket->questions,
             "request %lu ended twice", ticket->number);
}

static void note_order(const struct link *link, const Wire__ToAgent *message)
{
    if (message->body_case == WIRE__TO_AGENT__BODY_RUN)
        excuses_note_run(link->agent, message->run);
    if (message->body_case != WIRE__TO_AGENT__BODY_WELCOME)
        return;
    wounds_note_return(link->agent);
    absences_note_welcome(link, message->incarnation);
}

bool network_send(void *context, uint64_t peer, const ProtobufCMessage *message)
{
    (void)context;
    model.sent++;
    struct link *link = peer == LEDGER_PEER ? NULL : model.sessions[peer - 1]->link;
    void *copy = wire_copy(&model.arena, message);
    bool goes = tamper_with_departure(link, copy);
    if (!link) {
        if (goes)
            ledger_hear(copy);
        return true;
    }
    RULE(gone_peer_gets_no_message, link->session == model.sessions[peer - 1],
         "the daemon wrote to a peer that it knew to be gone");
    trace_message(link->cut ? "(lost) daemon" : "daemon", link->name, copy);
    if (goes && link->client)
        note_reply(copy);
    else if (goes && message->descriptor == &wire__to_agent__descriptor)
        note_order(link, copy);
    if (link->missed)
        link->session = NULL;
    if (goes && !link->cut)
        letter_put(&link->down, copy);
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
