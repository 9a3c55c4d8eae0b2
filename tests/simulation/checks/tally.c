#include "tests/simulation/checks/tally.h"

#include <stdio.h>

#include "tests/simulation/checks/wounds.h"
#include "tests/simulation/model/world.h"

static const char *cause_name(enum cause cause)
{
    static const char *const names[CAUSE_COUNT] = {
        [CAUSE_NONE] = "no fault",
        [CAUSE_AGENT_DEATH] = "an agent's death",
        [CAUSE_AGENT_FREEZE] = "a frozen agent",
        [CAUSE_PARTITION] = "a partition",
        [CAUSE_LOST_CONNECTION] = "a lost connection",
        [CAUSE_FAILED_RUN] = "a failed run",
        [CAUSE_FAILED_COMMUNICATOR] = "a failed communicator",
        [CAUSE_STUCK_DISK] = "an agent's stuck disk",
        [CAUSE_HIDDEN_FILES] = "an unmounted folder",
        [CAUSE_CHANGED_FILE] = "a changed file",
        [CAUSE_DAEMON_CRASH] = "the daemon's crash",
        [CAUSE_DAEMON_STOP] = "the daemon's stop",
        [CAUSE_SLOW_PLANNING] = "a planning on a thread",
        [CAUSE_STALLED_WRITE] = "a stalled write",
        [CAUSE_FAILED_WRITE] = "a failed write",
        [CAUSE_STATE_COPY] = "a restored state folder",
        [CAUSE_CLIENT_DEATH] = "a client's death",
        [CAUSE_REPEATED_MESSAGE] = "a repeated message",
        [CAUSE_CANCEL] = "its client's cancel",
        [CAUSE_DEADLINE] = "its own time-out",
        [CAUSE_MISSING_TENSOR] = "a missing tensor",
        [CAUSE_MISSING_GROUP] = "a missing group",
        [CAUSE_BAD_INDEX] = "a bad index",
        [CAUSE_NO_MEMORY] = "too little memory",
        [CAUSE_FULL_QUEUE] = "a full queue",
        [CAUSE_NODE_IN_USE] = "a node that is in use",
        [CAUSE_MISSING_NODE] = "a missing node",
    };
    return names[cause];
}

/* A request that neither succeeded nor failed went with its client before the daemon ended it. */
static void add_request(struct tally *tally, const struct ticket *ticket)
{
    bool succeeded = ticket->succeeded && !ticket->excuse;
    unsigned faults = (ticket->met | 1U << ticket->excuse) & ((1U << FIRST_OWN_CAUSE) - 2);
    for (int cause = 0; cause < FIRST_OWN_CAUSE; cause++) {
        bool has_met = cause == CAUSE_NONE ? faults == 0 : faults >> cause & 1;
        tally->succeeded[cause] += has_met && succeeded;
        tally->failed[cause] += has_met && ticket->excuse;
    }
    tally->excused[ticket->excuse] += ticket->excuse != CAUSE_NONE;
    tally->total_succeeded += succeeded;
    tally->total_failed += ticket->excuse != CAUSE_NONE;
    tally->requests++;
}

void tally_add(struct tally *tally)
{
    for (size_t i = 0; i < model.ticket_count; i++)
        add_request(tally, model.tickets[i]);
    for (const struct loss *loss = model.losses; loss; loss = loss->next)
        tally->lost_values[loss->cause]++;
}

void tally_print(const struct tally *tally)
{
    printf("%zu requests: %zu succeeded, %zu failed, and %zu went with their clients\n",
           tally->requests, tally->total_succeeded, tally->total_failed,
           tally->requests - tally->total_succeeded - tally->total_failed);
    printf("%-26s %9s %9s %13s %11s\n", "Jobs that met", "succeeded", "failed", "excused by it",
           "values lost");
    for (int cause = 0; cause < FIRST_OWN_CAUSE; cause++)
        printf("  %-24s %9zu %9zu %13zu %11zu\n", cause_name(cause), tally->succeeded[cause],
               tally->failed[cause], tally->excused[cause], tally->lost_values[cause]);
    printf("Requests that failed for\n");
    for (int cause = FIRST_OWN_CAUSE; cause < CAUSE_COUNT; cause++)
        printf("  %-24s %33zu\n", cause_name(cause), tally->excused[cause]);
    fflush(stdout);
}

void tally_check_reach(const struct tally *tally)
{
    ck_assert_msg(3 * tally->total_succeeded > tally->requests,
                  "less than a third of the requests succeed");
    for (int cause = 0; cause < FIRST_OWN_CAUSE; cause++)
        ck_assert_msg(tally->succeeded[cause] > 0, "no job has succeeded that met %s",
                      cause_name(cause));
    /* Only a fixed history fills the queue, and few seeds get as far as removing a node. */
    for (int cause = FIRST_OWN_CAUSE; cause < CAUSE_COUNT; cause++)
        ck_assert_msg(tally->excused[cause] > 0 || cause == CAUSE_FULL_QUEUE ||
                          cause == CAUSE_MISSING_NODE,
                      "no request has failed for %s", cause_name(cause));
}
