#include "tests/simulation/model/sources.h"

#include <string.h>

#include "tests/simulation/model/copies.h"

enum {
    /* A save on idle ranks is over in fewer steps than this. */
    MOST_SAVE_STEPS = 70,
    SHIFT_BYTES = 24,
};

void sources_note_load(const struct ticket *ticket)
{
    struct model_file *file = file_find(ticket->path);
    file->passes_on = !strstr(ticket->order.placement, "partial");
    file->is_finished = true;
    for (int name = 0; name < NAMES; name++)
        if (file->offsets[name])
            file->holds[name] = model.ledger.stored[name];
}

void sources_note_move(struct contents *moved, const struct contents *from, int name)
{
    moved->file = from->file;
    moved->name_in_file = from->name_in_file;
    for (const struct model_file *file = model.files; file; file = file->next) {
        if (file->passes_on && file->holds[name] == from) {
            moved->file = file;
            moved->name_in_file = name;
        }
    }
}

void sources_note_staged(struct model_file *file, uint64_t run)
{
    const struct run *staging;
    DL_SEARCH_SCALAR(model.cluster->runs, staging, id, run);
    file->failed_writes = model.disk.failed_writes;
    /* The real daemon knows nothing of what one on a copy of its state saves. */
    for (int name = 0; !copy_is_in_use() && staging && staging->job && name < NAMES; name++) {
        const struct name_entry *saved = name_find(staging->job->values, tensor_names[name]);
        if (saved && saved->committed == audit_find(model.cluster, name))
            file->holds[name] = model.ledger.stored[name];
    }
    file->only_epoch = model.disk.epoch;
}

void sources_note_published(struct model_file *file)
{
    file->is_finished = true;
    /* A save does not wait long for a write that is stuck, and then only this daemon knows it. */
    bool is_stuck = model.disk.busy && model.now - model.disk.busy_since >= RECORDING_MS;
    if (file->failed_writes == model.disk.failed_writes && !is_stuck)
        file->only_epoch = 0;
}

/* Returns a random finished file that is away or in place, or NULL if there is none. */
static struct model_file *pick_file(bool is_away)
{
    struct model_file *picked = NULL;
    int64_t count = 0;
    for (struct model_file *file = model.files; file; file = file->next)
        if (file->is_finished && file->is_away == is_away && one_in(++count))
            picked = file;
    return picked;
}

const char *sources_choose_path(void)
{
    const struct model_file *file = one_in(2) ? pick_file(false) : NULL;
    return file ? file->path : NULL;
}

/* The damage is either a cut-off end, or one byte that only a checksum shows. */
void sources_damage_file(void)
{
    struct model_file *file = pick_file(false);
    if (!file)
        return;
    file->is_altered = true;
    if (one_in(4))
        file->data.len = random_between(0, (int64_t)file->data.len);
    else if (file->data.len > 0)
        file->data.data[random_between(0, (int64_t)file->data.len - 1)]++;
}

void sources_delete_file(void)
{
    struct model_file *file = pick_file(false);
    if (file)
        file->is_away = true;
}

void sources_put_file_back(void)
{
    struct model_file *file = pick_file(true);
    if (file)
        file_put_in_place(file);
}

void sources_rewrite_file(void)
{
    struct model_file *file = pick_file(false);
    if (!file)
        return;
    file->is_altered = true;
    uint8_t *data = arena_allocate(&model.arena, 1, SHIFT_BYTES + file->data.len);
    memcpy(data + SHIFT_BYTES, file->data.data, file->data.len);
    file->data = (ProtobufCBinaryData){SHIFT_BYTES + file->data.len, data};
    for (int name = 0; name < NAMES; name++)
        file->offsets[name] += file->offsets[name] ? SHIFT_BYTES : 0;
}

bool sources_take_step(void)
{
    for (int i = 0; i < model.agent_count; i++)
        if (agent_work(&model.agents[i]) || agent_receive(&model.agents[i]))
            return true;
    for (struct link *link = model.links; link; link = link->next)
        if (link->up && link_deliver(link))
            return true;
    return disk_finish();
}

bool sources_crash_in_save(struct order save, int steps, enum save_crash crash)
{
    const struct ticket *ticket = client_submit(model.clients[0], save);
    while (steps > 0 && sources_take_step())
        steps--;
    bool was_under_way = !ticket->settled;
    struct error error;
    const struct group_entry *group = group_find(model.cluster, save.group, &error);
    if (crash != CRASH_OF_MEMBER_0)
        daemon_crash(crash == CRASH_OF_DAEMON_AS_WRITE_LANDS);
    else if (group)
        agent_kill(agent_named(model.cluster->ranks[group->group.members.ranks[0]]->agent->name));
    return was_under_way;
}

void sources_crash_in_some_save(void)
{
    static const char *const groups[] = {"all", "left", "middle", "right"};
    struct order save = {ORDER_SAVE, PICK(groups)};
    save.path = sources_choose_path();
    for (int name = 0; name < NAMES; name++)
        save.reads |= (model.ledger.stored[name] && !one_in(4)) << name;
    if (!save.reads)
        return;
    world_settle();
    int steps = (int)random_between(0, MOST_SAVE_STEPS);
    sources_crash_in_save(save, steps, random_between(0, SAVE_CRASH_COUNT - 1));
}

const struct ticket *sources_drain_frozen(const char *node)
{
    for (int i = 0; i < model.agent_count; i++)
        model.agents[i].frozen |= strcmp(model.agents[i].node, node) == 0;
    world_wait(HEARTBEAT_TIMEOUT_MS + 500);
    return client_submit(model.clients[0], (struct order){ORDER_DRAIN, .node = node});
}

void sources_drain_some_frozen_node(void)
{
    sources_drain_frozen(model.agents[random_between(0, model.agent_count - 1)].node);
}

static bool is_intact(const struct model_file *file, int name, const struct contents *contents)
{
    return file->is_finished && !file->is_away &&
           (!file->only_epoch || file->only_epoch == model.disk.epoch) &&
           file->offsets[name] + TENSOR_BYTES <= (int64_t)file->data.len &&
           memcmp(file->data.data + file->offsets[name], contents->elements, TENSOR_BYTES) == 0;
}

static const struct model_file *intact_file(int name)
{
    const struct contents *contents = model.ledger.stored[name];
    for (const struct model_file *file = model.files; file; file = file->next)
        if ((file->holds[name] == contents && is_intact(file, name, contents)) ||
            (file == contents->file && is_intact(file, contents->name_in_file, contents)))
            return file;
    return NULL;
}

static bool is_lost(int name)
{
    const struct resident *value = audit_find(model.cluster, name);
    return value && strcmp(audit_state(value), "lost") == 0;
}

void sources_audit(void)
{
    for (int name = 0; name < NAMES; name++) {
        if (!is_lost(name))
            continue;
        /* The tensor's file may have come back only just now, and a get has the daemon look again.
         */
        const struct ticket *get =
            client_submit(model.clients[0], (struct order){ORDER_GET, .reads = 1U << name});
        world_heal();
        const struct model_file *file = intact_file(name);
        RULE(lost_tensor_has_no_file, !file || (get->succeeded && !is_lost(name)),
             "t%d is lost, though %s holds it", name, file->path);
    }
}
