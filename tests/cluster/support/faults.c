#include "tests/cluster/support/faults.h"

#include <signal.h>
#include <unistd.h>

enum {
    DAEMON = -1 /* as a victim */
};

atomic_int kills[MOST_RANKS], deaths[MOST_RANKS];

/* Dealt in a shuffled order, so that even a short run has them all. The long freezes outlast the
 * heartbeat time-out, and the long death a spare's patience. A victim of 0 stands for any agent. */
static const struct fault deck[FAULT_DECK] = {
    {0, SIGKILL},       {0, SIGKILL},           {0, SIGKILL, 2000}, {0, SIGSTOP},
    {0, SIGSTOP, 1300}, {DAEMON, SIGKILL},      {DAEMON, SIGKILL},  {DAEMON, SIGKILL},
    {DAEMON, SIGSTOP},  {DAEMON, SIGSTOP, 1300}};

struct fault fault_deal(int number, int agents)
{
    static int64_t order[COUNT_OF(deck)];
    if (number % COUNT_OF(deck) == 0)
        random_permutation(COUNT_OF(deck), order);
    struct fault fault = deck[order[number % COUNT_OF(deck)]];
    if (fault.victim != DAEMON)
        fault.victim = (int)random_between(0, agents - 1);
    return fault;
}

void fault_inflict(struct fault fault)
{
    usleep(random_between(0, 30000));
    if (fault.victim == DAEMON && fault.signal == SIGKILL) {
        daemon_stop(SIGKILL);
    } else if (fault.victim == DAEMON) {
        daemon_freeze();
    } else if (fault.signal == SIGKILL) {
        kills[fault.victim]++;
        agent_kill(fault.victim);
        deaths[fault.victim]++;
    } else {
        agent_freeze(fault.victim);
    }
}

void fault_mend(struct fault fault)
{
    usleep(fault.least_ms * 1000 + random_between(0, 50000));
    if (fault.victim == DAEMON && fault.signal == SIGKILL)
        daemon_start("state");
    else if (fault.victim == DAEMON)
        daemon_thaw();
    else if (fault.signal == SIGKILL)
        agent_launch(fault.victim);
    else
        agent_thaw(fault.victim);
}
