/* Short ways to call libtshard and to judge its answers. Any failure that a test does not ask to
 * see fails the test. What these return is in the arena `scratch`. */
#ifndef TESTS_CLUSTER_SUPPORT_CALLS_H
#define TESTS_CLUSTER_SUPPORT_CALLS_H

#include "tests/cluster/support/cluster.h"
#include "tests/cluster/support/reference.h"

struct input {
    const char *name;
    struct array value;
    const char *placement;
};

struct call {
    const char *text;
    const struct group *group; /* may be NULL, as everywhere in this file */
    struct input inputs[3];
    int64_t timeout_ms;
    bool detach, donate;
    tshard_client *client; /* if not the test's own */
};

struct outcome {
    tshard_status status;
    const char *message;
    uint64_t id;
    uint32_t collectives;
    int64_t bytes_moved;
    int64_t peak_bytes;
    struct array *results;
    size_t result_count;
};

/* RUN("return x + w", group, {{"x", x, "shard(0)"}}) must succeed; TRY may fail. */
#define SUBMIT(...) call_submit((struct call){__VA_ARGS__})
#define TRY(...) job_finish(SUBMIT(__VA_ARGS__))
#define RUN(...) call_run((struct call){__VA_ARGS__})
/* The only result of a program. */
#define EVALUATE(...) only_result(RUN(__VA_ARGS__))

tshard_job *call_submit(struct call call);
struct outcome call_run(struct call call);
struct array only_result(struct outcome outcome);
tshard_job_options job_options(const struct group *group);

/* Each waits for a job, reads its results and frees it. The second demands success. */
struct outcome job_finish(tshard_job *job);
struct outcome job_succeed(tshard_job *job);
/* Has the group sum one contribution from each member, as a sign that it works. */
tshard_job *all_reduce_submit(const struct group *group);
void expect_group_works(const struct group *group);
/* Until the job is in this state; gives its id. */
uint64_t await_job(tshard_job *job, const char *state);
/* For a call that starts no job. */
struct outcome outcome_of(tshard_status status);

/* It failed with this status, or with any if that is ANY_FAILURE, and said all of these words. */
#define ANY_FAILURE TSHARD_OK
#define EXPECT_FAILURE(outcome, status, ...)                                                       \
    expect_failure(outcome, status, (const char *[]){__VA_ARGS__, NULL})
void expect_failure(struct outcome outcome, tshard_status status, const char *const *words);

void put(const struct group *group, const char *name, struct array value, const char *placement);
tshard_job *get_submit(const char *name, int member);
struct array get(const char *name);
void delete_tensors(const char *pattern);
size_t tensor_count(void);

struct description {
    const char *group, *placement, *state;
    int members;
    int64_t ranks[MOST_RANKS];
    struct box boxes[MOST_RANKS];
};

struct description describe(const char *name);

/* Each member is described as holding its box of the layout, and really holds that part of
 * `value`, or a contribution to it. A tolerance of EVERY_BIT compares bytes. */
#define EVERY_BIT (-1.0)
void expect_held(const char *what, const char *name, const struct group *group,
                 const struct layout *layout, struct array value, double tolerance);
void expect_sharded(const char *name, const struct group *group, int dim, struct array value);

/* A kept tensor for a random case. */
struct operand {
    struct array value;
    struct layout layout;
    const char *text; /* all about it, for messages */
    double bound;     /* on its elements, and on any sum of their contributions */
    double tolerance; /* between `value` and what the cluster reduces it to */
};

struct operand operand_plain(const struct group *group, const char *name, struct array value,
                             struct layout layout);
/* The reduction of `contributions`, one for each member, moved to a partial `layout`. */
struct operand operand_partial(const struct group *group, const char *name,
                               struct array contributions, struct layout layout);
/* In a random layout, which is partial if there is a reduction. */
struct operand operand_random(const struct group *group, const char *name, enum dtype dtype,
                              struct shape shape, enum reduction reduction);
/* Usually none. */
enum reduction occasional_reduction(void);

#endif
