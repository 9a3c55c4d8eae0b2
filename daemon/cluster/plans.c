/* The catalog as the planner sees it, and the cache of plans. */

#include "daemon/cluster/job.h"

enum {
    MAX_CACHED_PLANS = 512,
    MAX_CACHED_BYTES = 256 << 20,
};

struct name_entry **job_table(struct cluster *cluster, struct job *job, enum scope scope)
{
    return scope == SCOPE_JOB    ? &job->values
           : scope == SCOPE_KEPT ? &job->peer->kept
                                 : &cluster->stored;
}

struct resident *survey_find(struct survey *survey, const char *name, enum scope scope)
{
    struct resident *kept = scope == SCOPE_VISIBLE ? survey_find(survey, name, SCOPE_KEPT) : NULL;
    if (kept)
        return kept;
    const struct name_entry *entry =
        name_find(*job_table(survey->cluster, survey->job, scope), name);
    if (!entry)
        return NULL;
    if (entry->promised && entry->promised->id < survey->job->id)
        survey->promised = entry->promised;
    if (entry->writer) {
        survey->uncommitted = true;
        rank_set_join(&survey->footprint, &entry->writer->footprint);
    }
    if (entry->latest)
        rank_set_join(&survey->footprint, &group_entry_of(entry->latest->layout.group)->ranks);
    return entry->latest;
}

bool survey_wait(struct survey *survey, const char *obstacle, struct error *error)
{
    survey->obstacle = obstacle;
    return fail(error, ERROR_BUSY, "the job waits for %s", obstacle);
}

static const struct layout *find_tensor(void *context, const char *name, enum scope scope)
{
    return (const struct layout *)survey_find(context, name, scope);
}

static void suggest_tensor(void *context, struct suggestion *suggestion)
{
    const struct survey *survey = context;
    names_suggest(survey->job->peer->kept, suggestion);
    names_suggest(survey->cluster->stored, suggestion);
}

static bool is_unshared(void *context, const char *name, enum scope scope)
{
    return survey_is_unshared(context, name, scope);
}

static const struct group *find_group(void *context, const char *name, struct error *error)
{
    return (const struct group *)group_find(((struct survey *)context)->cluster, name, error);
}

void survey_start(struct survey *survey, struct cluster *cluster, struct job *job)
{
    groups_refresh_default(cluster);
    for (int number = 0; number < cluster->rank_count; number++)
        if (cluster->ranks[number])
            cluster->facts[number].memory_free =
                rank_memory_free(cluster, cluster->ranks[number], 0);
    *survey = (struct survey){
        .world = {survey, find_tensor, suggest_tensor, find_group, (const struct group *)job->group,
                  cluster->facts, cluster->rank_count, is_unshared},
        .cluster = cluster,
        .job = job,
    };
}

static uint64_t fingerprint_found(struct survey *survey, const struct lookup *lookup)
{
    const struct resident *found = survey_find(survey, lookup->name, lookup->scope);
    return found ? found->fingerprint : 0;
}

struct prepared *prepared_create(struct survey *survey, struct plan *plan)
{
    if (!plan)
        return NULL;
    struct prepared *prepared = ARENA_NEW(&plan->arena, struct prepared);
    prepared->plan = plan;
    prepared->references = 1;
    prepared->generation = survey->cluster->generation;
    prepared->fingerprints = ARENA_ARRAY(&plan->arena, uint64_t, plan->lookup_count);
    for (size_t i = 0; i < plan->lookup_count; i++)
        prepared->fingerprints[i] = fingerprint_found(survey, &plan->lookups[i]);
    return prepared;
}

bool prepared_holds(struct survey *survey, const struct prepared *prepared)
{
    bool holds = prepared->generation == survey->cluster->generation;
    for (size_t i = 0; holds && i < prepared->plan->lookup_count; i++) {
        const struct lookup *lookup = &prepared->plan->lookups[i];
        holds = prepared->fingerprints[i] == fingerprint_found(survey, lookup);
        if (holds && lookup->donation != DONATION_NONE)
            holds = survey_is_unshared(survey, lookup->name, lookup->scope) ==
                    (lookup->donation != DONATION_REFUSED);
    }
    return holds;
}

void prepared_release(struct prepared *prepared)
{
    if (prepared && --prepared->references == 0)
        plan_destroy(prepared->plan);
}

static void evict(struct cluster *cluster, struct prepared *prepared)
{
    HASH_DEL(cluster->plans, prepared);
    cluster->plan_bytes -= prepared->plan->arena.bytes;
    prepared_release(prepared);
}

void plans_clear(struct cluster *cluster)
{
    while (cluster->plans)
        evict(cluster, cluster->plans);
}

/* All of a request that a plan depends on: everything but the inputs' data. */
static ProtobufCBinaryData cache_key(struct survey *survey, const Wire__Program *program)
{
    struct arena *arena = survey->cluster->arena;
    Wire__Program bare = *program;
    bare.inputs = ARENA_ARRAY(arena, Wire__Input *, program->n_inputs);
    for (size_t i = 0; i < program->n_inputs; i++) {
        bare.inputs[i] = arena_copy(arena, program->inputs[i], sizeof(Wire__Input));
        bare.inputs[i]->data.len = 0;
    }
    Wire__Start start = WIRE__START__INIT;
    start.work_case = WIRE__START__WORK_PROGRAM;
    start.program = &bare;
    start.group = survey->job->request->group;
    return wire_pack(arena, &start.base);
}

struct prepared *prepared_program(struct survey *survey, const Wire__Program *program, bool reuse,
                                  struct error *error)
{
    struct cluster *cluster = survey->cluster;
    ProtobufCBinaryData key = cache_key(survey, program);
    bool cacheable = survey->job->request->n_ranks == 0;
    struct prepared *prepared = NULL;
    if (cacheable)
        HASH_FIND(hh, cluster->plans, key.data, key.len, prepared);
    if (prepared && reuse && prepared_holds(survey, prepared)) {
        const void *own_key = prepared->hh.key;
        unsigned hash = prepared->hh.hashv;
        HASH_DEL(cluster->plans, prepared);
        HASH_ADD_KEYPTR_BYHASHVALUE(hh, cluster->plans, own_key, key.len, hash, prepared);
        prepared->references++;
        return prepared;
    }
    if (prepared)
        evict(cluster, prepared);
    prepared = prepared_create(survey, plan_program(&survey->world, program, error));
    if (!prepared || !cacheable || prepared->plan->depends_on_memory || prepared->plan->is_upload)
        return prepared;
    const void *own_key = arena_copy(&prepared->plan->arena, key.data, key.len);
    HASH_ADD_KEYPTR(hh, cluster->plans, own_key, key.len, prepared);
    prepared->references++;
    cluster->plan_bytes += prepared->plan->arena.bytes;
    while (cluster->plans && (HASH_COUNT(cluster->plans) > MAX_CACHED_PLANS ||
                              cluster->plan_bytes > MAX_CACHED_BYTES))
        evict(cluster, cluster->plans);
    return prepared;
}
