#include "daemon/cluster/planning/plan_cache.h"

enum {
    MAX_CACHED_PLANS = 512,
    MAX_CACHED_BYTES = 256 << 20,
};

static void evict(struct cluster *cluster, struct recipe *recipe)
{
    HASH_DEL(cluster->plans, recipe);
    cluster->plan_bytes -= recipe->plan->arena.bytes;
    recipe_release(recipe);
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

struct recipe *recipe_program(struct survey *survey, const Wire__Program *program,
                              struct error *error)
{
    struct cluster *cluster = survey->cluster;
    ProtobufCBinaryData key = cache_key(survey, program);
    bool cacheable = survey->job->request->n_ranks == 0;
    struct recipe *recipe = NULL;
    if (cacheable)
        HASH_FIND(hh, cluster->plans, key.data, key.len, recipe);
    if (recipe && !survey->wants_fresh_plan && recipe_holds(survey, recipe)) {
        const void *own_key = recipe->hh.key;
        unsigned hash = recipe->hh.hashv;
        HASH_DEL(cluster->plans, recipe);
        HASH_ADD_KEYPTR_BYHASHVALUE(hh, cluster->plans, own_key, key.len, hash, recipe);
        recipe->references++;
        return recipe;
    }
    if (recipe)
        evict(cluster, recipe);
    recipe = recipe_create(survey, plan_program(&survey->world, program, error));
    if (!recipe || !cacheable || recipe->plan->depends_on_memory || recipe->plan->is_upload)
        return recipe;
    const void *own_key = arena_copy(&recipe->plan->arena, key.data, key.len);
    HASH_ADD_KEYPTR(hh, cluster->plans, own_key, key.len, recipe);
    recipe->references++;
    cluster->plan_bytes += recipe->plan->arena.bytes;
    while (cluster->plans && (HASH_COUNT(cluster->plans) > MAX_CACHED_PLANS ||
                              cluster->plan_bytes > MAX_CACHED_BYTES))
        evict(cluster, cluster->plans);
    return recipe;
}
