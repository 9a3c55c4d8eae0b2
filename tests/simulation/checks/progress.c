#include "tests/simulation/checks/progress.h"

#include <string.h>

#include "tests/simulation/checks/inside.h"
#include "tests/simulation/model/sources.h"

/* With no fault left, the job has nothing to wait for, so no time may pass. */
static const struct ticket *run_at_once(struct order order)
{
    const struct ticket *ticket = client_submit(PICK(model.clients), order);
    world_settle();
    RULE(new_job_ends_at_once, ticket->ended, "request %lu waits, though no fault is left",
         ticket->number);
    return ticket;
}

void progress_of_tensors(void)
{
    audit_losses();
    sources_audit();
    /* The ledger checks the results, and a get of a ready tensor has no excuse but memory. */
    for (int name = 0; name < NAMES; name++)
        if (model.ledger.stored[name])
            run_at_once((struct order){ORDER_GET, .reads = 1U << name});
}

static void require_success(struct order order)
{
    const struct ticket *ticket = run_at_once(order);
    RULE(new_job_succeeds, ticket->code == ERROR_NONE,
         "request %lu failed in an empty cluster with no fault: %s", ticket->number,
         ticket->complaint);
}

void progress_of_groups(void)
{
    static const char *const groups[] = {"all", "left", "middle", "right", "default", "fickle"};
    world_clear();
    for (int i = 0; i < model.agent_count; i++)
        if (inside_roster().drained >> i & 1)
            require_success((struct order){ORDER_UNDRAIN, .node = model.agents[i].node});
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        if (strcmp(groups[i], "fickle") == 0 && !disk_vouches_for_group("fickle"))
            continue;
        require_success((struct order){ORDER_LOAD, groups[i], "shard(0)", .writes = 1});
        require_success(
            (struct order){ORDER_PROGRAM, groups[i], "replicate", .reads = 1, .writes = 1});
        require_success((struct order){ORDER_SAVE, groups[i], .reads = 1});
    }
}
