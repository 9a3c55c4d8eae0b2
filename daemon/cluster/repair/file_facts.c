#include "daemon/cluster/repair/file_facts.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

enum {
    /* One phase asks at most this many. With spans of 4 MiB, that is 16 GiB. */
    MAX_QUESTIONS = 4096,
    LISTING = -1, /* stands in place of an offset, in the question for a listing */
};

struct subject {
    struct facts *facts;
    const char *path;
    struct fact *known;
    struct fact *open;      /* the questions that have no answer yet */
    size_t asked_count;     /* how many of those, from the first, are in the job's phase */
    struct rank_set silent; /* the ranks whose disks have been passed over */
    const char *silence;    /* the trouble that the facts of those ranks get */
    UT_hash_handle hh;
};

struct subject *facts_about(struct facts *facts, const char *path)
{
    struct subject *subject;
    HASH_FIND_STR(facts->subjects, path, subject);
    if (subject)
        return subject;
    subject = ARENA_NEW(&facts->arena, struct subject);
    *subject = (struct subject){facts, arena_string(&facts->arena, path)};
    HASH_ADD_KEYPTR(hh, facts->subjects, subject->path, strlen(path), subject);
    return subject;
}

const char *subject_path(const struct subject *subject)
{
    return subject->path;
}

static struct fact *find_fact(const struct subject *subject, struct question question)
{
    struct fact *fact;
    HASH_FIND(hh, subject->known, &question, sizeof question, fact);
    return fact;
}

static void note_silence(const struct subject *subject, struct fact *fact)
{
    fact->is_answered = fact->is_silent = true;
    fact->trouble = subject->silence;
}

const struct fact *fact_of_bytes(struct subject *subject, uint32_t rank, int64_t offset,
                                 int64_t bytes, bool has_alternative)
{
    const struct question question = {offset, bytes, rank};
    struct fact *fact = find_fact(subject, question);
    if (!fact) {
        fact = ARENA_NEW(&subject->facts->arena, struct fact);
        fact->question = question;
        HASH_ADD(hh, subject->known, question, sizeof question, fact);
        if (rank_set_has(&subject->silent, rank))
            note_silence(subject, fact);
        else
            LL_PREPEND2(subject->open, fact, next_open);
    }
    fact->has_alternative |= has_alternative;
    return fact;
}

const struct fact *fact_of_reach(struct subject *subject, uint32_t rank, bool has_alternative)
{
    return fact_of_bytes(subject, rank, 0, 1, has_alternative);
}

const struct fact *fact_of_listing(struct subject *subject, uint32_t rank, bool has_alternative)
{
    return fact_of_bytes(subject, rank, LISTING, 0, has_alternative);
}

static int compare_with_entry(const void *name, const void *entry)
{
    return strcmp(name, (*(Wire__Entry *const *)entry)->name);
}

static int compare_entries(const void *left, const void *right)
{
    return compare_with_entry((*(Wire__Entry *const *)left)->name, right);
}

const Wire__Entry *listing_find(const struct fact *listing, const char *name)
{
    const Wire__Manifest *manifest = listing->manifest;
    Wire__Entry *const *found = manifest ? bsearch(name, manifest->entries, manifest->n_entries,
                                                   sizeof *found, compare_with_entry)
                                         : NULL;
    return found && (*found)->file < manifest->n_files ? *found : NULL;
}

/* A rank that has gone down is asked anew if it returns and is still needed. */
static void withdraw_from_absent(const struct cluster *cluster, struct subject *subject)
{
    for (struct fact **link = &subject->open; *link;) {
        struct fact *fact = *link;
        const struct rank *rank = cluster->ranks[fact->question.rank];
        if (rank && rank->peer) {
            link = &fact->next_open;
        } else {
            *link = fact->next_open;
            /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it is in the table */
            HASH_DEL(subject->known, fact);
        }
    }
}

static int compare_samples(const void *left, const void *right)
{
    return compare64(&(*(Wire__Sample *const *)left)->offset,
                     &(*(Wire__Sample *const *)right)->offset);
}

/* Makes the job's next phase of a file's open questions. Listings and checksums never share one. */
static void plan_questions(struct survey *survey, struct subject *subject)
{
    struct arena *arena = survey->cluster->arena;
    Wire__Inspect *inspect = WIRE_NEW(arena, wire__inspect);
    inspect->path = (char *)subject->path;
    inspect->entries = subject->open->question.offset == LISTING;
    inspect->no_headers = !inspect->entries;
    struct rank_set asked = {0};
    struct rank_set dispensable = {0};
    uint32_t *ranks = NULL;
    size_t rank_count = 0;
    subject->asked_count = 0;
    for (const struct fact *fact = subject->open;
         fact && subject->asked_count < MAX_QUESTIONS &&
         (fact->question.offset == LISTING) == inspect->entries;
         fact = fact->next_open) {
        subject->asked_count++;
        if (!rank_set_has(&asked, fact->question.rank))
            *ARENA_APPEND(arena, ranks, rank_count) = fact->question.rank;
        rank_set_add(&asked, fact->question.rank);
        if (fact->has_alternative)
            rank_set_add(&dispensable, fact->question.rank);
        if (inspect->entries)
            continue;
        Wire__Sample *sample = WIRE_NEW(arena, wire__sample);
        sample->offset = fact->question.offset;
        sample->bytes = fact->question.bytes;
        sample->agent = survey->cluster->ranks[fact->question.rank]->agent->name;
        *ARENA_APPEND(arena, inspect->samples, inspect->n_samples) = sample;
    }
    if (inspect->n_samples > 0)
        qsort(inspect->samples, inspect->n_samples, sizeof *inspect->samples, compare_samples);
    struct job *job = survey->job;
    job->is_last_phase = false;
    job->task.task_case = WIRE__RUN__TASK_INSPECT;
    job->task.inspect = inspect;
    job->recipe =
        recipe_create(survey, plan_of_task(NULL, (struct rank_list){(int)rank_count, ranks}));
    job->recipe->dispensable = dispensable;
    /* One rank that can reach the file can read it for the others. */
    job->recipe->needs_one_answer =
        !inspect->entries && inspect->samples[inspect->n_samples - 1]->offset == 0;
}

bool facts_plan(struct survey *survey, struct facts *facts)
{
    for (facts->asked = facts->subjects; facts->asked; facts->asked = facts->asked->hh.next) {
        withdraw_from_absent(survey->cluster, facts->asked);
        if (!facts->asked->open)
            continue;
        plan_questions(survey, facts->asked);
        return true;
    }
    return false;
}

static void take_listing(struct fact *fact, const Wire__Manifest *manifest, struct arena *arena)
{
    if (!manifest || manifest->n_entries == 0)
        return;
    Wire__Manifest *copy = wire_copy(arena, &manifest->base);
    qsort(copy->entries, copy->n_entries, sizeof *copy->entries, compare_entries);
    fact->manifest = copy;
}

/* Asking the rank more about this file would only take as long again. */
static void give_up_rank(struct cluster *cluster, struct subject *subject, uint32_t rank)
{
    rank_set_add(&subject->silent, rank);
    subject->silence =
        arena_format(&subject->facts->arena, "%s: its disk does not answer (on node %s)",
                     subject->path, cluster->ranks[rank]->agent->node);
    for (struct fact *fact = subject->open; fact; fact = fact->next_open)
        if (fact->question.rank == rank)
            note_silence(subject, fact);
}

void facts_learn(struct cluster *cluster, struct facts *facts, const struct run *run)
{
    struct subject *subject = facts->asked;
    const struct plan *plan = run->recipe->plan;
    const char **troubles = ARENA_ARRAY(cluster->arena, const char *, plan->rank_count);
    for (size_t r = 0; r < plan->rank_count; r++) {
        const Wire__Done *report = run->reports[r];
        uint32_t rank = plan->ranks[r].rank;
        troubles[r] = arena_format(&facts->arena, "%s (on node %s)",
                                   report->declined ? report->declined->message : subject->path,
                                   cluster->ranks[rank]->agent->node);
        if (report->declined && report->declined->code == ERROR_TIMEOUT)
            give_up_rank(cluster, subject, rank);
        for (size_t i = 0; i < report->n_extents; i++) {
            const Wire__Extent *extent = report->extents[i];
            struct fact *fact =
                find_fact(subject, (struct question){extent->offset, extent->bytes, rank});
            if (fact && !fact->is_answered) {
                fact->is_answered = true;
                fact->checksum = extent->checksum;
            }
        }
    }
    for (; subject->asked_count > 0; subject->asked_count--) {
        struct fact *fact = subject->open;
        subject->open = fact->next_open;
        ptrdiff_t position = plan_position(plan, fact->question.rank);
        if (fact->question.offset == LISTING && !run->reports[position]->declined)
            take_listing(fact, run->reports[position]->manifest, &facts->arena);
        else if (!fact->is_answered)
            fact->trouble = troubles[position];
        fact->is_answered = true;
    }
    for (struct fact **link = &subject->open; *link;) {
        if ((*link)->is_answered)
            *link = (*link)->next_open;
        else
            link = &(*link)->next_open;
    }
    facts->asked = NULL;
}

void facts_clear(struct facts *facts)
{
    for (struct subject *subject = facts->subjects; subject; subject = subject->hh.next)
        HASH_CLEAR(hh, subject->known);
    HASH_CLEAR(hh, facts->subjects);
    arena_free(&facts->arena);
}
