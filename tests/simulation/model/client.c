#include "tests/simulation/model/client.h"

#include "tests/simulation/checks/excuses.h"
#include "tests/simulation/checks/wounds.h"
#include "tests/simulation/model/world.h"

struct client *client_create(void)
{
    struct client *client = ARENA_NEW(&model.arena, struct client);
    client->link = link_open("a client", client);
    return client;
}

/* `ticket` is not NULL if the request asks how that ticket's job ends. */
static void send_request(struct client *client, Wire__Request *request, struct ticket *ticket)
{
    request->id = ticket ? ticket->number : 0;
    Wire__ToDaemon message = WIRE__TO_DAEMON__INIT;
    message.body_case = WIRE__TO_DAEMON__BODY_REQUEST;
    message.request = request;
    link_send(client->link, &message, ticket);
}

void client_request(struct client *client, Wire__Request *request)
{
    send_request(client, request, NULL);
}

static void send_start(struct ticket *ticket, bool again)
{
    Wire__Start start = WIRE__START__INIT;
    if (!again || ticket->order.is_resent)
        order_describe(ticket, &start);
    start.token = (ProtobufCBinaryData){sizeof ticket->number, (uint8_t *)&ticket->number};
    start.since = ticket->since;
    start.cluster = ticket->client->cluster;
    start.again = again;
    Wire__Request request = WIRE__REQUEST__INIT;
    request.body_case = WIRE__REQUEST__BODY_START;
    request.start = &start;
    send_request(ticket->client, &request, ticket);
}

struct ticket *client_submit(struct client *client, struct order order)
{
    struct ticket *ticket = ARENA_NEW(&model.arena, struct ticket);
    *ARENA_APPEND(&model.arena, model.tickets, model.ticket_count) = ticket;
    *ticket = (struct ticket){order, model.ticket_count, .client = client,
                              .since = client->next_job, .link = client->link};
    uint64_t bits = random_bits() | 1;
    for (int i = 0; i < ELEMENTS; i++)
        ticket->input.elements[i] = (bits *= 0x9e3779b97f4a7c15) >> 32;
    ticket->path = order.path;
    if (!order.path && (order.kind == ORDER_LOAD || order.kind == ORDER_SAVE))
        ticket->path = arena_format(&model.arena, "/files/%lu.safetensors", ticket->number);
    send_start(ticket, false);
    return ticket;
}

/* Sends a request about the ticket's job. All such requests are one message in a union. */
static void refer(struct ticket *ticket, Wire__Request__BodyCase kind)
{
    Wire__JobReference reference = WIRE__JOB_REFERENCE__INIT;
    reference.job = ticket->accepted_as;
    reference.request = ticket->number;
    Wire__Request request = WIRE__REQUEST__INIT;
    request.body_case = kind;
    request.job_cancel = &reference;
    send_request(ticket->client, &request, kind == WIRE__REQUEST__BODY_JOB_WAIT ? ticket : NULL);
}

static void cancel_for(struct ticket *ticket, enum cause cause)
{
    ticket->cancelled = true;
    ticket->cancelled_for = ticket->cancelled_for ? ticket->cancelled_for : cause;
    refer(ticket, WIRE__REQUEST__BODY_JOB_CANCEL);
}

void client_cancel(struct ticket *ticket)
{
    cancel_for(ticket, CAUSE_CANCEL);
}

/* Returns false if an agent no longer has the room that the daemon made for its piece. */
static bool write_input(const struct ticket *ticket, const Wire__Value *input)
{
    for (size_t i = 0; i < input->n_pieces; i++) {
        const Wire__Piece *piece = input->pieces[i];
        const struct agent *agent = agent_named(piece->endpoint);
        const struct shard_copy *room = agent->dead ? NULL : agent_value(agent, piece->value);
        if (!room)
            return false;
        struct box box = piece_box(piece);
        for (int64_t n = 0; n < box_volume(&box); n++)
            ((uint32_t *)room->data)[n] = ticket->input.elements[box_position(&box, n)];
    }
    return true;
}

static void upload(struct ticket *ticket, const Wire__Upload *upload)
{
    if (ticket->client->withholds_uploads)
        return;
    if (upload->n_inputs == 0 || write_input(ticket, upload->inputs[0]))
        refer(ticket, WIRE__REQUEST__BODY_RESUME);
    else
        cancel_for(ticket, wounds_excuse_outage(upload->inputs[0]->pieces[0]->value));
}

static void take_end(struct ticket *ticket, const Wire__Reply *reply)
{
    ledger_check_answer(ticket, reply);
    if (ticket->ended)
        return;
    ticket->ended = true;
    ticket->outcome = reply->body_case == WIRE__REPLY__BODY_JOB ? reply->job : NULL;
    const Wire__Failure *failure = ticket->outcome ? ticket->outcome->failure : reply->failure;
    if (ticket->outcome && failure)
        excuses_judge_answer(ticket, reply);
    ticket->code = failure ? failure->code : ERROR_NONE;
    ticket->complaint = failure ? failure->message : NULL;
    /* The client releases every second large result, and leaves the others for the daemon to free.
     */
    if (ticket->order.kind == ORDER_BIG_RESULT && ticket->number % 2)
        refer(ticket, WIRE__REQUEST__BODY_RELEASE);
}

bool client_receive(struct client *client)
{
    const Wire__Reply *reply = client->link->stalled ? NULL : letter_take(&client->link->down);
    if (!reply)
        return false;
    client->next_job = reply->next_job;
    client->cluster = reply->cluster;
    if (reply->id == 0)
        return true;
    struct ticket *ticket = model.tickets[reply->id - 1];
    if (reply->body_case == WIRE__REPLY__BODY_UPLOAD) {
        upload(ticket, reply->upload);
    } else if (reply->body_case == WIRE__REPLY__BODY_ACCEPTED) {
        ticket->accepted_as = reply->accepted;
        refer(ticket, WIRE__REQUEST__BODY_JOB_WAIT);
    } else {
        take_end(ticket, reply);
    }
    return true;
}

void client_redial(struct client *client)
{
    if (!client->link->cut)
        return;
    while (client_receive(client))
        continue;
    client->link = link_open(client->link->name, client);
    for (size_t i = 0; i < model.ticket_count; i++) {
        struct ticket *ticket = model.tickets[i];
        if (ticket->client != client || ticket->ended)
            continue;
        if (ticket->accepted_as)
            refer(ticket, WIRE__REQUEST__BODY_JOB_WAIT);
        else
            send_start(ticket, true);
        if (ticket->cancelled)
            refer(ticket, WIRE__REQUEST__BODY_JOB_CANCEL);
    }
}

void client_vanish(struct client *client)
{
    link_end(client->link, CAUSE_CLIENT_DEATH);
    client->link->down = NULL;
    for (size_t i = 0; i < model.ticket_count; i++)
        model.tickets[i]->ended |= model.tickets[i]->client == client;
}
