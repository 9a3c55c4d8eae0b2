/* The independent answer: a catalog that takes each job whole, at the moment that it ends. A job
 * must have read what this catalog then holds, and must not have been overtaken by a later job of
 * its client that it could affect. */
#include <stdio.h>
#include <string.h>

#include "tests/simulation/model.h"

static uint64_t *slot_of(struct client *client, int bit)
{
    return bit < NAMES ? &model.stored[bit] : &client->kept[bit - NAMES];
}

/* Where the client finds a name. */
static int visible_bit(const struct client *client, int name)
{
    return client->kept[name] ? NAMES + name : name;
}

void ledger_note_run(const Wire__Run *run)
{
    uint64_t request;
    if (run->n_inputs == 0)
        return;
    memcpy(&request, run->inputs[0].data, sizeof request);
    struct ticket *ticket = model.tickets[request - 1];
    REQUIRE(!ticket->ended, "request %lu was run after it had ended", request);
    ticket->run = run;
}

/* Notes where its names lead. False at the first that leads nowhere, or if its glob matches
 * nothing. */
static bool resolve(struct ticket *ticket)
{
    bool is_glob = ticket->order.kind == ORDER_DELETE && !ticket->order.reads;
    bool found_any = false;
    for (int name = 0; name < NAMES; name++) {
        if (!is_glob && !(ticket->order.reads >> name & 1))
            continue;
        int bit = visible_bit(ticket->client, name);
        ticket->read |= 1U << bit | 1U << (NAMES + name);
        bool found = *slot_of(ticket->client, bit) != 0;
        if (!found && !is_glob)
            return false;
        found_any |= found;
    }
    return found_any || !is_glob;
}

static uint64_t daemon_value(int name)
{
    char text[16];
    snprintf(text, sizeof text, "t%d", name);
    const struct name_entry *entry = name_find(model.cluster->stored, text);
    return entry && entry->committed ? entry->committed->id : 0;
}

/* A glob may come before or after a job of another client that made a name while it was queued. */
static bool came_before(const struct ticket *ticket, int bit)
{
    return !ticket->order.reads && bit < NAMES && model.births[bit].client != ticket->client &&
           model.births[bit].ticket_count >= ticket->request && daemon_value(bit);
}

static void apply_delete(struct ticket *ticket)
{
    uint32_t count = 0;
    for (int bit = 0; bit < 2 * NAMES; bit++) {
        uint64_t *slot = slot_of(ticket->client, bit);
        if (ticket->read >> bit & 1 && *slot && !came_before(ticket, bit)) {
            *slot = 0;
            ticket->wrote |= 1U << bit;
            count++;
        }
    }
    REQUIRE(ticket->outcome->tensor_count == count, "request %lu deleted %u tensors, not %u",
            ticket->request, ticket->outcome->tensor_count, count);
}

static void apply_program(struct ticket *ticket)
{
    const Wire__Run *run = ticket->run;
    REQUIRE(run, "request %lu is done, but never ran", ticket->request);
    for (int bit = 0; bit < 2 * NAMES; bit++) {
        uint64_t id = ticket->read >> bit & 1 ? *slot_of(ticket->client, bit) : 0;
        bool was_read = id == 0;
        for (size_t i = 0; i < run->n_reads; i++)
            was_read |= run->reads[i] == id;
        REQUIRE(was_read, "request %lu read a stale t%d", ticket->request, bit % NAMES);
    }
    ticket->wrote = ticket->order.writes;
    size_t output = 0;
    for (int bit = 0; bit < 2 * NAMES; bit++) {
        if (ticket->wrote >> bit & 1) {
            REQUIRE(output < run->n_writes, "request %lu wrote too little", ticket->request);
            if (bit < NAMES && !model.stored[bit]) {
                model.births[bit].client = ticket->client;
                model.births[bit].ticket_count = model.ticket_count;
            }
            *slot_of(ticket->client, bit) = run->writes[output++];
        }
    }
}

static void check_not_overtaken(const struct ticket *ticket)
{
    for (size_t i = ticket->request; i < model.ticket_count; i++) {
        const struct ticket *later = model.tickets[i];
        REQUIRE(
            later->client != ticket->client ||
                !((later->wrote & (ticket->read | ticket->wrote)) | (later->read & ticket->wrote)),
            "request %lu ended before request %lu, which it depends on", later->request,
            ticket->request);
    }
}

static void note_end(struct ticket *ticket, const Wire__Failure *failure)
{
    REQUIRE(!ticket->ended, "request %lu ended twice", ticket->request);
    ticket->ended = true;
    ticket->code = failure ? failure->code : ERROR_NONE;
    bool is_refusal = ticket->code == ERROR_NOT_FOUND || ticket->code == ERROR_INVALID;
    /* explain answers at once, from what the jobs before it are expected to store. */
    if ((failure && !is_refusal) || ticket->order.kind == ORDER_EXPLAIN)
        return;
    REQUIRE(resolve(ticket) != is_refusal, "request %lu should have %s: %s", ticket->request,
            failure ? "succeeded" : "failed", failure ? failure->message : "a tensor is missing");
    if (!failure)
        (ticket->order.kind == ORDER_DELETE ? apply_delete : apply_program)(ticket);
    check_not_overtaken(ticket);
}

void ledger_note_reply(const Wire__Reply *reply)
{
    if (reply->id == 0)
        return;
    struct ticket *ticket = model.tickets[reply->id - 1];
    if (reply->body_case == WIRE__REPLY__BODY_FAILURE) {
        note_end(ticket, reply->failure);
    } else if (reply->body_case == WIRE__REPLY__BODY_JOB) {
        ticket->outcome = reply->job;
        note_end(ticket, reply->job->failure);
    }
}

void ledger_check_catalog(void)
{
    for (int name = 0; name < NAMES; name++)
        REQUIRE(daemon_value(name) == model.stored[name],
                "t%d is not what the jobs that are done have stored", name);
}
