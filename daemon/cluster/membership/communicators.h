/* There is one communicator for each ordered list of ranks. They are made on demand, and bounded in
 * number. The cluster owns them.
 *
 * Connecting blocks an agent until every member joins in, so it is only ever sent together with a
 * run on all the members. Whatever then goes wrong is that run's failure, and is undone with it. */
#ifndef DAEMON_CLUSTER_MEMBERSHIP_COMMUNICATORS_H
#define DAEMON_CLUSTER_MEMBERSHIP_COMMUNICATORS_H

#include "daemon/cluster/core/rank_set.h"
#include "daemon/cluster/membership/ranks.h"

struct communicator {
    uint64_t id;
    struct arena arena;
    struct rank_list members;
    struct rank_set ranks;
    ProtobufCBinaryData *cards; /* by member */
    int cards_missing;
    bool connected;
    int users;                        /* the runs that need it */
    struct communicator *prev, *next; /* least recently used first */
};

struct communicator *communicator_find(struct cluster *cluster, const struct rank_list *members);
/* Opens the communicators that the plan lacks. True if all that it needs have their cards. */
bool communicators_open(struct cluster *cluster, const struct plan *plan);
/* Returns an idle rank that has yet to send its card for one of the plan's communicators, or
 * NULL. */
const struct rank *communicators_laggard(struct cluster *cluster, const struct plan *plan);
/* Takes a rank's answer to Open, unless that is a failure. */
void communicator_take_card(struct cluster *cluster, struct rank *rank, const Wire__Card *card);
/* Counts a run that is about to be sent as a user, and connects the communicator if it is new. */
struct communicator *communicator_use(struct cluster *cluster, const struct rank_list *members);
bool communicator_is_needed_by(const struct communicator *communicator, const struct plan *plan);
/* Closes one of the rank's communicators that neither a run nor the plan uses. False if there is
 * none. */
bool communicator_close_idle(struct cluster *cluster, uint32_t rank, const struct plan *plan);
/* Closes every communicator of these ranks. Only the other members are told, since these ranks
 * close their own ends when they abort. */
void communicators_drop(struct cluster *cluster, const struct rank_set *ranks);

#endif
