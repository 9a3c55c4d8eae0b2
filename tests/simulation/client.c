/* Clients, which turn orders into requests. Every tensor is f32 [8, 8]. */
#include "tests/simulation/model.h"

struct client *client_create(void)
{
    struct client *client = ARENA_NEW(&model.arena, struct client);
    client->link = link_open(client);
    return client;
}

void client_request(struct client *client, Wire__Request *request)
{
    Wire__ToDaemon message = WIRE__TO_DAEMON__INIT;
    message.body_case = WIRE__TO_DAEMON__BODY_REQUEST;
    message.request = request;
    link_send(client->link, &message);
}

static char *program_text(const struct order *order)
{
    struct arena *arena = &model.arena;
    if (order->text)
        return (char *)order->text;
    if (order->kind == ORDER_BIG_RESULT)
        return "return ones([512, 256])";
    char *text = arena_format(arena, "v = %s", order->uploads ? "sent" : "ones([8, 8])");
    for (int name = 0; name < NAMES; name++)
        if (order->reads >> name & 1)
            text = arena_format(arena, "%s %c t%d", text, name % 2 ? '@' : '+', name);
    for (int name = 0; name < 2 * NAMES; name++)
        if (order->writes >> name & 1)
            text = arena_format(arena, "%s\n%s t%d = reshard(v + %d, %s)", text,
                                name < NAMES ? "store" : "keep", name % NAMES, name + 1,
                                order->placement ? order->placement : "shard(0)");
    return order->writes ? text : arena_format(arena, "%s\nreturn v", text);
}

static Wire__Input *add_input(Wire__Program *program, char *name, enum dtype dtype,
                              const struct shape *shape)
{
    Wire__Input *input = WIRE_NEW(&model.arena, wire__input);
    input->name = name;
    input->type = wire_type(&model.arena, dtype, shape);
    return *ARENA_APPEND(&model.arena, program->inputs, program->n_inputs) = input;
}

static Wire__Program *program_of(struct ticket *ticket)
{
    Wire__Program *program = WIRE_NEW(&model.arena, wire__program);
    program->text = program_text(&ticket->order);
    /* This input tells the ledger whose run it sees. */
    add_input(program, "request", DTYPE_I64, &(struct shape){0})->data =
        (ProtobufCBinaryData){sizeof ticket->request, (uint8_t *)&ticket->request};
    if (ticket->order.uploads)
        add_input(program, "sent", DTYPE_F32, &(struct shape){2, {8, 8}})->upload = true;
    return program;
}

static Wire__Delete *delete_of(const struct order *order)
{
    Wire__Delete *remove = WIRE_NEW(&model.arena, wire__delete);
    for (int name = 0; name < NAMES; name++)
        if (order->reads >> name & 1)
            *ARENA_APPEND(&model.arena, remove->patterns, remove->n_patterns) =
                arena_format(&model.arena, "t%d", name);
    if (!order->reads)
        *ARENA_APPEND(&model.arena, remove->patterns, remove->n_patterns) = "t*";
    return remove;
}

struct ticket *client_submit(struct client *client, struct order order)
{
    struct ticket *ticket = ARENA_NEW(&model.arena, struct ticket);
    *ARENA_APPEND(&model.arena, model.tickets, model.ticket_count) = ticket;
    *ticket = (struct ticket){order, model.ticket_count, .client = client};
    Wire__Start start = WIRE__START__INIT;
    start.timeout_ms = order.timeout_ms;
    if (order.kind == ORDER_DELETE) {
        start.work_case = WIRE__START__WORK_REMOVE;
        start.remove = delete_of(&order);
    } else {
        start.work_case =
            order.kind == ORDER_EXPLAIN ? WIRE__START__WORK_EXPLAIN : WIRE__START__WORK_PROGRAM;
        start.program = program_of(ticket);
        start.group = (char *)order.group;
    }
    Wire__Request request = WIRE__REQUEST__INIT;
    request.id = ticket->request;
    request.body_case = WIRE__REQUEST__BODY_START;
    request.start = &start;
    client_request(client, &request);
    return ticket;
}

/* These requests are one union of the same message. */
static void refer(struct client *client, Wire__Request__BodyCase kind, uint64_t start_request)
{
    Wire__JobReference reference = WIRE__JOB_REFERENCE__INIT;
    reference.request = start_request;
    Wire__Request request = WIRE__REQUEST__INIT;
    request.body_case = kind;
    request.job_cancel = &reference;
    client_request(client, &request);
}

void client_cancel(const struct ticket *ticket)
{
    refer(ticket->client, WIRE__REQUEST__BODY_JOB_CANCEL, ticket->request);
}

bool client_receive(struct client *client)
{
    const Wire__Reply *reply = letter_take(&client->link->down);
    if (!reply)
        return false;
    if (reply->body_case == WIRE__REPLY__BODY_UPLOAD && !client->withholds_uploads)
        refer(client, WIRE__REQUEST__BODY_RESUME, reply->id);
    /* The other results are left for the daemon to free. */
    if (reply->body_case == WIRE__REPLY__BODY_JOB && reply->job->n_results > 0 && reply->id % 2)
        refer(client, WIRE__REQUEST__BODY_RELEASE, reply->id);
    return true;
}

void client_vanish(struct client *client)
{
    /* The ledger learns of a commit from its reply, so none may be under way. */
    while (disk_finish())
        continue;
    client->link->cut = true;
    client->link->up = NULL;
    for (size_t i = 0; i < model.ticket_count; i++)
        model.tickets[i]->ended |= model.tickets[i]->client == client;
    link_probe(client->link);
    ledger_check_catalog();
}
