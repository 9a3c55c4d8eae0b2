/* What the agents have told one job about files, and what it has yet to ask them. A file that is
 * missing, short or unreadable is an answer like any other, so it fails no phase. */
#ifndef DAEMON_CLUSTER_REPAIR_FILE_FACTS_H
#define DAEMON_CLUSTER_REPAIR_FILE_FACTS_H

#include "daemon/cluster/jobs/runs.h"
#include "daemon/cluster/planning/survey.h"

/* Zeroed, it is empty. */
struct facts {
    struct arena arena;
    struct subject *subjects; /* by path */
    struct subject *asked;    /* the one that the job's present phase asks about */
};

/* What one rank has said about one file. */
struct fact {
    struct question {
        int64_t offset, bytes;
        int64_t rank;
    } question;
    bool has_alternative;
    bool is_answered;
    bool is_silent;      /* the rank's disk has been passed over */
    const char *trouble; /* NULL if the rank could read it */
    uint64_t checksum;
    const Wire__Manifest *manifest; /* with its entries sorted by name */
    struct fact *next_open;
    UT_hash_handle hh;
};

/* Returns all that is known of a path. It lasts until facts_clear(). */
struct subject *facts_about(struct facts *facts, const char *path);
const char *subject_path(const struct subject *subject);

/* Each of these three returns the fact, and notes the question if it is new. If `has_alternative`
 * says that the caller has another rank or file to try, a disk that does not answer counts as
 * trouble after a while. */

/* The checksum of some bytes. */
const struct fact *fact_of_bytes(struct subject *subject, uint32_t rank, int64_t offset,
                                 int64_t bytes, bool has_alternative);
/* Whether the rank can read the file at all. Another rank that can is an alternative too. */
const struct fact *fact_of_reach(struct subject *subject, uint32_t rank, bool has_alternative);
/* The tensors of the checkpoint at that path. */
const struct fact *fact_of_listing(struct subject *subject, uint32_t rank, bool has_alternative);
/* The entry of that name in an answered listing, or NULL. */
const Wire__Entry *listing_find(const struct fact *listing, const char *name);

/* Makes some open questions the next phase of the survey's job. False if there are none. */
bool facts_plan(struct survey *survey, struct facts *facts);
/* Takes the answers from that phase's run, which has succeeded. */
void facts_learn(struct cluster *cluster, struct facts *facts, const struct run *run);
void facts_clear(struct facts *facts);

#endif
