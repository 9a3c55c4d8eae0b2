/* Jobs, and the runs that carry them out.
 *
 * A job is one or more stages, and each stage is a run: a plan, or a task such as inspecting a
 * file, sent to some ranks. Runs are pipelined. Each is planned as if those before it will succeed,
 * and two runs that could affect each other share a rank in their footprints, so they commit in
 * order. When one fails, every run connected to it is undone, and their jobs are planned again.
 * A task touches no value, so its footprint is empty: it runs beside the others, and fails alone.
 */
#ifndef DAEMON_CLUSTER_JOB_H
#define DAEMON_CLUSTER_JOB_H

#include "daemon/cluster/state.h"

/* plans.c: plans, shared between jobs and the cache. */

struct prepared {
    struct plan *plan;
    int references;
    uint64_t generation;
    uint64_t first_run;     /* which is its name among a rank's kept plans; 0 until then */
    uint64_t *fingerprints; /* of what each lookup found */
    /* The ranks that are passed over if their disks do not answer, as stalls.h explains. */
    struct rank_set dispensable;
    bool needs_one_answer; /* so is any rank, once another has reported without declining */
    UT_hash_handle hh;
};

/* What a job's questions to the catalog have touched. It is the context of `world`. */
struct survey {
    struct world world;
    struct cluster *cluster;
    struct job *job;
    struct rank_set footprint;
    bool uncommitted;           /* an answer depends on a run that has not ended */
    const struct job *promised; /* or on an earlier job that has not started */
    const char *obstacle;       /* what the job waits for, instead of being refused */
};

void survey_start(struct survey *survey, struct cluster *cluster, struct job *job);
struct resident *survey_find(struct survey *survey, const char *name, enum scope scope);
/* Sets the obstacle, and gives false. */
bool survey_wait(struct survey *survey, const char *obstacle, struct error *error);
struct name_entry **job_table(struct cluster *cluster, struct job *job, enum scope scope);

/* Takes the plan, which may be NULL, and then so is the result. */
struct prepared *prepared_create(struct survey *survey, struct plan *plan);
/* Whether its lookups still find what it was planned for. */
bool prepared_holds(struct survey *survey, const struct prepared *prepared);
void prepared_release(struct prepared *prepared);
/* From the cache if `reuse` allows, else planned and cached. */
struct prepared *prepared_program(struct survey *survey, const Wire__Program *program, bool reuse,
                                  struct error *error);
void plans_clear(struct cluster *cluster);

/* jobs.c: a job's life, as its client sees it. */

enum job_state {
    JOB_WAITING,
    JOB_RUNNING,
    JOB_UPLOADING,
    JOB_DONE,
    JOB_FAILED,
    JOB_CANCELLED,
};

struct waiter {
    uint64_t peer, request;
};

/* What the agents last said of a job's wait for their disks. stalls.h explains it. */
struct stall {
    uint64_t run; /* 0 if there is no such wait */
    uint32_t rank;
    int64_t heard, milliseconds;
    bool is_set_aside;
    int attempts; /* how often the job has been set aside */
};

struct job {
    uint64_t id;
    enum job_state state;
    const struct work *work;
    int64_t submitted, deadline, ended;
    bool detached, accepted;
    bool is_unwanted; /* it was to be cancelled, though perhaps too late */
    uint64_t peer_id;
    uint64_t request_id;

    /* Until it ends. */
    struct peer *peer;
    struct arena request_arena;
    size_t request_bytes;
    const Wire__Start *request;
    struct group_entry *group; /* the one it names, or the one its stages use */
    int stage;
    bool is_last_stage;
    /* Not 0 if the job can do without its stage, which is skipped if it fails or lasts until then.
     */
    int64_t skip_stage_at;
    /* The stage chose its tensors from the catalog, which the plan's lookups do not vouch for. */
    bool selects, selects_by_glob;
    struct prepared *prepared;
    Wire__Run task; /* what the stage's ranks get besides the plan */
    struct rank_set footprint;
    bool uncommitted; /* it was planned on what an earlier run is yet to commit */
    bool is_wary;     /* a run of it was in vain, so it starts only on what is committed */
    enum {
        PROMISED_NONE,
        PROMISED_SOME,
        PROMISED_ALL
    } promises; /* of the names that it will write */
    const char *waits_for;
    struct run *run;
    struct stall stall;
    struct name_entry *values; /* SCOPE_JOB */
    void *progress;            /* the work's own, in the request's arena */
    struct waiter *waiters;
    size_t waiter_count;

    /* For as long as it is in the history. */
    struct arena arena;
    Wire__Job record;
    ProtobufCBinaryData token;
    UT_hash_handle by_token;
    enum saving saving;
    bool has_record; /* on disk, or perhaps so */

    /* Until they are released. */
    struct arena result_arena;
    Wire__Job outcome;
    struct resident **held;
    size_t held_count;

    struct job *prev, *next; /* while it is active */
    UT_hash_handle hh;
};

bool job_submit(struct cluster *cluster, struct peer *peer, const Wire__Request *request,
                struct error *error);
/* A job of the daemon's own, at the head of the queue. The group may be NULL. */
struct job *job_submit_own(struct cluster *cluster, const struct work *work,
                           struct group_entry *group);
bool job_is_for_admins(const Wire__Start *request);
/* By a job's `kind`. NULL if there is none. */
const struct work *work_named(const char *name);
bool job_has_ended(const struct job *job);
/* Its run has succeeded, and only the disk can still fail it. */
bool job_is_committing(const struct job *job);
/* NULL if it has gone. */
struct peer *waiting_peer(struct cluster *cluster, struct waiter waiter);
void job_accept(struct cluster *cluster, struct job *job);
bool job_wait(struct cluster *cluster, struct job *job, struct waiter waiter, struct error *error);
/* `error` is NULL if it succeeded. A run that is still under way will be undone. */
void job_end(struct cluster *cluster, struct job *job, const struct error *error);
/* As job_end(), with "job N failed: " before the message, unless the stage can be skipped. */
void job_fail(struct cluster *cluster, struct job *job, const struct error *error);
bool job_cancel(struct cluster *cluster, struct job *job, const char *why, struct error *error);
void jobs_forget_peer(struct cluster *cluster, struct peer *peer);
/* Fails those whose client is to write an input to this rank. */
void jobs_lose_uploads(struct cluster *cluster, const struct rank *rank);
void jobs_check_deadlines(struct cluster *cluster);

#define JOB_UNDONE                                                                                 \
    "the job changed no tensor (a save has left either the old checkpoint or the new, whole)"

/* history.c */

/* Into the history. One that had not ended has failed. False if the record makes no sense. */
bool job_restore(struct cluster *cluster, const Wire__Job *record, ProtobufCBinaryData token,
                 bool detached);
struct job *job_find(struct cluster *cluster, struct peer *peer,
                     const Wire__JobReference *reference, struct error *error);
void job_release_results(struct cluster *cluster, struct job *job);
void jobs_trim_history(struct cluster *cluster);
void jobs_destroy(struct cluster *cluster);

/* tokens.c */

/* job_submit(), unless the request's token is known. */
bool job_start(struct cluster *cluster, struct peer *peer, const Wire__Request *request,
               struct error *error);
void token_add(struct cluster *cluster, struct job *job, ProtobufCBinaryData token);
void token_remove(struct cluster *cluster, struct job *job);

/* journal.c: what is written to disk. */

/* Starts a write, if one is due and none is under way. */
void journal_flush(struct cluster *cluster);
void journal_written(struct cluster *cluster, const struct error *error);
void journal_note_job(struct cluster *cluster, struct job *job);
/* Its record has changed, under whatever stored names it has. */
void journal_note_value(struct cluster *cluster, struct resident *value);

struct journal_mark {
    uint64_t edits, failed_writes;
};

/* Has the changes to values written now. */
struct journal_mark journal_hurry(struct cluster *cluster);
/* Whether the changes up to the mark are on disk, or a write has failed since. Otherwise the queue
 * is looked at again when the next write ends. */
bool journal_has_passed(struct cluster *cluster, struct journal_mark mark);
void journal_forget_job(struct cluster *cluster, const struct job *job);
/* Takes a reference to the group, and answers the waiter once the change is saved. */
void journal_note_group(struct cluster *cluster, struct group_entry *group, bool created,
                        struct waiter waiter);
void journal_destroy(struct journal *journal);

/* admit.c: which waiting jobs start. */

void queue_admit(struct cluster *cluster);
/* May close idle communicators to make room. */
bool plan_fits(struct cluster *cluster, const struct plan *plan, struct error *error);
/* The most that any of the plan's ranks has under way. */
int runs_on_ranks(const struct cluster *cluster, const struct plan *plan);
bool has_run_within(const struct cluster *cluster, const struct rank_set *ranks);
/* Gives up its plan, and its claim on the names that it would write. */
void job_unplan(struct cluster *cluster, struct job *job);

/* runs.c: dispatch, and the ranks' reports. */

struct run {
    uint64_t id;
    struct arena arena;
    struct job *job; /* NULL once that has ended without it */
    struct prepared *prepared;
    struct group_entry *group;
    struct peer *peer; /* whose kept names it may write */
    struct rank_set footprint;
    struct resident **found, **outputs;
    struct name_entry **written; /* NULL for those of SCOPE_JOB */
    /* For each write that stores a value: its client's kept tensor of that name, which it ends. */
    struct name_entry **displaced;
    struct communicator **communicators;
    Wire__Done **reports; /* for each of the plan's ranks */
    struct arena *report_arenas;
    size_t reports_missing;
    struct error *failure;
    int64_t sent;
    bool is_task, undone;
    bool is_misplanned;   /* it was planned on a write that has been discarded */
    bool is_spoiled;      /* even its verdict on the data is worthless, for it read such a write */
    enum saving saving;   /* it has succeeded, and commits when its writes are on disk */
    int64_t settle_after; /* a failure that blames a peer waits for the real cause */
    struct run *prev, *next;
};

void run_start(struct cluster *cluster, struct job *job, struct resident **found);
void run_take_report(struct cluster *cluster, struct rank *rank, Wire__Done *done);
/* Has a rank abandon a task on which it has yet to report, and takes it to have declined. */
void run_excuse(struct cluster *cluster, struct run *run, struct rank *rank,
                const struct error *why);
void rank_abandon_task(struct cluster *cluster, struct rank *rank, const struct run *run);
/* Of a rank among the plan's; -1 if it takes no part. */
ptrdiff_t plan_position(const struct plan *plan, uint32_t rank);
struct resident *run_value(const struct run *run, struct reference reference);
/* "rank 3 (gpu07, cuda:3) was furthest behind in step 5 (all_reduce)"; empty if all have ended. */
const char *run_laggards(struct cluster *cluster, const struct run *run);
/* Whether a rank has reported an index out of range. If so, the error names the first such rank. */
bool run_met_bad_data(struct cluster *cluster, const struct run *run, struct error *error);
/* Has later jobs planned as if the run had succeeded. */
void run_foresee_writes(struct run *run);
void runs_lose_rank(struct cluster *cluster, const struct rank *rank);

/* settle.c: commit, or undo. */

/* The first earlier run that must end before this one can; NULL if none. */
const struct run *run_blocker(const struct cluster *cluster, const struct run *run);
void runs_settle(struct cluster *cluster);
/* Commits the runs of the write that has ended, or fails all that were to be written. */
void runs_written(struct cluster *cluster, const struct error *error);
/* Undoes every run that is connected to these ranks or to `cause`, which may be NULL, and aborts
 * them and the ranks of those runs. */
void runs_undo(struct cluster *cluster, struct rank_set aborted, const struct run *cause);

/* donations.c */

bool survey_is_unshared(struct survey *survey, const char *name, enum scope scope);
/* What a plan must wait for because it or a run donates; NULL if nothing. */
const char *donation_obstacle(const struct cluster *cluster, const struct plan *plan,
                              const struct rank_set *footprint);

/* work*.c: what each kind of job does in its stages. */

struct work {
    const char *name;
    bool (*check)(const Wire__Start *request, struct error *error);
    const char *(*summary)(struct arena *arena, const Wire__Start *request);
    /* Sets job->prepared, job->task and job->is_last_stage for the job's stage. With no plan, the
     * job is done. `reuse` is false when a plan must reckon with the memory that is free now. */
    bool (*plan)(struct survey *survey, struct job *job, bool reuse, struct error *error);
    /* The stage's run has been committed. */
    bool (*complete)(struct cluster *cluster, struct job *job, const struct run *run,
                     struct error *error);
    /* The job is ending. `error` is NULL if it succeeded. */
    void (*end)(struct cluster *cluster, struct job *job, const struct error *error);
    /* For work on values that need not be ready: makes transients of a new run's outputs. */
    void (*adopt)(struct cluster *cluster, struct job *job, struct run *run);
    const char *memory_advice; /* if it does not fit, instead of the usual */
    bool is_journaled;         /* its last stage waits for the disk, though it stores nothing */
    bool is_for_admins;
    bool commits_by_itself; /* its last stage cannot be undone, so it cannot be cancelled */
    bool unlisted;
};

extern const struct work program_work, explain_work, get_work, delete_work, checkup_work, load_work,
    save_work, inquiry_work;

/* A plan with no steps, for a task on these ranks. */
struct plan *plan_of_task(const struct group *group, struct rank_list ranks);
/* The same, for a stage of the survey's job in its group. */
struct prepared *task_on(struct survey *survey, struct rank_list ranks);
/* Fails unless the path is absolute. */
bool check_path(const char *path, struct error *error);
/* Settles the job on the group that it names, else on `used` if not NULL, else on `default`. */
bool job_fix_group(struct survey *survey, const struct group *used, struct error *error);
/* The tensors that patterns select, as the job's turn sees them. */
struct name_entry **survey_select(struct survey *survey, struct selection selection, size_t *count,
                                  struct error *error);
/* A box of a value, for a client. Without a value its bytes are to ride inline. */
Wire__Piece *piece_on_agent(struct cluster *cluster, struct arena *arena,
                            const struct resident *value, uint32_t rank, const struct box *box);
Wire__Value *value_message(struct arena *arena, const char *name, enum dtype dtype,
                           const struct shape *shape);
/* Users' text, cut to fit a line. */
const char *summary_of(struct arena *arena, const char *text);
void record_tensor(struct job *job, const struct resident *value);
/* Puts the run's costs and results in the job's record and outcome. */
bool record_run(struct cluster *cluster, struct job *job, const struct run *run,
                struct error *error);

#endif
