#include "tests/simulation/model/files.h"

#include <string.h>

#include "tests/simulation/checks/excuses.h"
#include "tests/simulation/model/sources.h"

enum {
    HEAD_BYTES = 8
};

struct model_file *file_find(const char *path)
{
    struct model_file *file = model.files;
    while (file && (file->is_away || strcmp(file->path, path) != 0))
        file = file->next;
    return file;
}

void file_put_in_place(struct model_file *file)
{
    for (struct model_file *other = model.files; other; other = other->next)
        if (strcmp(other->path, file->path) == 0)
            other->is_away = other != file;
}

static struct model_file *file_create(const char *path, size_t bytes)
{
    struct model_file *file = ARENA_NEW(&model.arena, struct model_file);
    *file = (struct model_file){path, {bytes, arena_allocate(&model.arena, 1, bytes)}};
    LL_PREPEND(model.files, file);
    file_put_in_place(file);
    return file;
}

static Wire__Manifest *manifest_of(const struct model_file *file, bool with_entries)
{
    Wire__Manifest *manifest = WIRE_NEW(&model.arena, wire__manifest);
    Wire__File *listed = WIRE_NEW(&model.arena, wire__file);
    listed->path = (char *)file->path;
    listed->bytes = (int64_t)file->data.len;
    *ARENA_APPEND(&model.arena, listed->stamps, listed->n_stamps) = 1;
    *ARENA_APPEND(&model.arena, manifest->files, manifest->n_files) = listed;
    for (int name = 0; with_entries && name < NAMES; name++) {
        if (!file->offsets[name])
            continue;
        Wire__Entry *entry = WIRE_NEW(&model.arena, wire__entry);
        entry->name = (char *)tensor_names[name];
        entry->type = wire_type(&model.arena, DTYPE_I32, &tensor_shape);
        entry->offset = file->offsets[name];
        *ARENA_APPEND(&model.arena, manifest->entries, manifest->n_entries) = entry;
    }
    return manifest;
}

void files_make_checkpoint(const char *path, unsigned names, const struct contents *sums)
{
    struct model_file *file = file_create(path, HEAD_BYTES + NAMES * TENSOR_BYTES);
    for (int name = 0; name < NAMES; name++) {
        if (!(names >> name & 1))
            continue;
        file->offsets[name] = HEAD_BYTES + name * TENSOR_BYTES;
        memcpy(file->data.data + file->offsets[name], sums[name % 2].elements, TENSOR_BYTES);
    }
}

static uint64_t checksum_of(ProtobufCBinaryData data)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < data.len; i++)
        sum = (sum + data.data[i] + 1) * 0x9e3779b97f4a7c15;
    return sum;
}

static void report_extent(struct execution *execution, uint32_t file, int64_t offset,
                          ProtobufCBinaryData bytes)
{
    Wire__Extent *extent = WIRE_NEW(&model.arena, wire__extent);
    extent->file = file;
    extent->offset = offset;
    extent->bytes = (int64_t)bytes.len;
    extent->checksum = checksum_of(bytes);
    *ARENA_APPEND(&model.arena, execution->done.extents, execution->done.n_extents) = extent;
}

static bool path_has_changed(const char *path)
{
    for (const struct model_file *file = model.files; file; file = file->next)
        if (strcmp(file->path, path) == 0 && (file->is_away || file->is_altered))
            return true;
    return false;
}

bool files_have_changed_for(int name)
{
    for (const struct model_file *file = model.files; file; file = file->next)
        if (file->holds[name] && file->holds[name] == model.ledger.stored[name] &&
            (file->is_away || file->is_altered))
            return true;
    return false;
}

enum error_code files_step(struct agent *agent, const Wire__Step *step)
{
    struct execution *execution = &agent->execution;
    bool writes = step->action_case == WIRE__STEP__ACTION_WRITE;
    const Wire__FileAccess *access = writes ? step->write : step->read;
    const char *path = execution->plan->files[access->file]->path;
    const struct model_file *file = file_find(path);
    execution->cause = agent->sees_no_files     ? CAUSE_HIDDEN_FILES
                       : path_has_changed(path) ? CAUSE_CHANGED_FILE
                                                : CAUSE_NONE;
    if (!file || agent->sees_no_files)
        return file || writes ? ERROR_SYSTEM : ERROR_NOT_FOUND;
    ProtobufCBinaryData bytes = execution_bytes(execution, access->view);
    bool is_within = access->offset + bytes.len <= file->data.len;
    RULE(write_stays_within_its_file, is_within || !writes, "a step writes past the end of a file");
    if (!is_within)
        return ERROR_INVALID;
    uint8_t *place = file->data.data + access->offset;
    memcpy(writes ? place : bytes.data, writes ? bytes.data : place, bytes.len);
    if (access->verify)
        return checksum_of(bytes) == access->checksum ? ERROR_NONE : ERROR_INVALID;
    report_extent(execution, access->file, access->offset, bytes);
    return ERROR_NONE;
}

static enum error_code inspect(struct agent *agent, const Wire__Inspect *request)
{
    const struct model_file *file = file_find(request->path);
    if (!file)
        return ERROR_NOT_FOUND;
    excuses_note_found_file(agent->execution.run->id);
    if (!request->no_headers)
        agent->execution.done.manifest = manifest_of(file, request->entries);
    enum error_code code = ERROR_NONE;
    for (size_t i = 0; i < request->n_samples; i++) {
        const Wire__Sample *sample = request->samples[i];
        if (strcmp(sample->agent, agent->name) != 0)
            continue;
        if (sample->offset + sample->bytes > (int64_t)file->data.len)
            code = ERROR_INVALID;
        else
            report_extent(&agent->execution, 0, sample->offset,
                          (ProtobufCBinaryData){sample->bytes, file->data.data + sample->offset});
    }
    return code;
}

static const char *staged_path(const Wire__Staging *staging)
{
    return arena_format(&model.arena, "%s/model.safetensors", staging->folder);
}

/* The tensors follow the header, in the order of their names. */
static void stage(const Wire__Run *run)
{
    const Wire__StagedFile *staged = run->stage->files[0];
    struct model_file *file = file_create(staged_path(run->stage), staged->bytes);
    int64_t offset = (int64_t)staged->head.len;
    for (int name = 0; name < NAMES; name++) {
        const char *key = arena_format(&model.arena, "\"%s\"", tensor_names[name]);
        if (!memmem(staged->head.data, staged->head.len, key, strlen(key)))
            continue;
        file->offsets[name] = offset;
        offset += TENSOR_BYTES;
    }
    sources_note_staged(file, run->id);
}

/* The staged file is gone if a run that was undone has published it already. */
static enum error_code publish(const Wire__Staging *staging)
{
    struct model_file *file = file_find(staged_path(staging));
    if (file) {
        file->path = staging->path;
        file_put_in_place(file);
        sources_note_published(file);
    }
    return ERROR_NONE;
}

static Wire__Staged *staged_as_asked(const Wire__Staging *staging)
{
    Wire__Staged *staged = WIRE_NEW(&model.arena, wire__staged);
    staged->folder = arena_string(&model.arena, staging->folder);
    *ARENA_APPEND(&model.arena, staged->names, staged->n_names) = "model.safetensors";
    return staged;
}

enum error_code files_task(struct agent *agent)
{
    const Wire__Run *run = agent->execution.run;
    Wire__Done *done = &agent->execution.done;
    enum error_code code = agent->sees_no_files ? ERROR_SYSTEM : ERROR_NONE;
    if (!code && run->task_case == WIRE__RUN__TASK_INSPECT)
        code = inspect(agent, run->inspect);
    if (!code && run->task_case == WIRE__RUN__TASK_STAGE)
        stage(run);
    if (!code && run->task_case == WIRE__RUN__TASK_PUBLISH)
        code = publish(run->publish);
    if (!code && run->task_case == WIRE__RUN__TASK_STAGE)
        done->staged = staged_as_asked(run->stage);
    bool may_decline =
        run->task_case == WIRE__RUN__TASK_INSPECT || run->task_case == WIRE__RUN__TASK_PROBE;
    /* A save does without a rank that cannot write, so a probe's answer excuses nothing. */
    if (agent->sees_no_files && run->task_case != WIRE__RUN__TASK_PROBE)
        agent->execution.cause = CAUSE_HIDDEN_FILES;
    if (code && may_decline)
        done->declined = execution_failure(&agent->execution, code);
    return may_decline ? ERROR_NONE : code;
}

bool file_is_silent(const struct model_file *file, const struct agent *agent)
{
    return file && file->silent_agents >> (agent - model.agents) & 1;
}

const struct model_file *files_silent_for_task(const struct agent *agent, const Wire__Run *task)
{
    if (task->task_case != WIRE__RUN__TASK_INSPECT)
        return NULL;
    const struct model_file *file = file_find(task->inspect->path);
    bool reads_data = false;
    for (size_t i = 0; i < task->inspect->n_samples; i++)
        reads_data |= task->inspect->samples[i]->offset > 0 &&
                      strcmp(task->inspect->samples[i]->agent, agent->name) == 0;
    return file_is_silent(file, agent) && (reads_data || !file->has_cached_header) ? file : NULL;
}

const struct model_file *files_silent_for_step(const struct agent *agent, const Wire__Step *step)
{
    if (step->action_case != WIRE__STEP__ACTION_READ)
        return NULL;
    const struct model_file *file = file_find(agent->execution.plan->files[step->read->file]->path);
    return file_is_silent(file, agent) ? file : NULL;
}
