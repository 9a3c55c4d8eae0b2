/* One file system for all agents. Each load and each save has a file of its own. */
#include <string.h>

#include "tests/simulation/model.h"

enum {
    HEAD_BYTES = 8
};

struct model_file {
    const char *path;
    ProtobufCBinaryData data;
    const Wire__Manifest *manifest; /* of one that is there to be loaded */
    struct model_file *next;
};

static struct model_file *file_find(const char *path)
{
    struct model_file *file = model.files;
    while (file && strcmp(file->path, path) != 0)
        file = file->next;
    return file;
}

static struct model_file *file_create(const char *path, size_t bytes)
{
    struct model_file *file = ARENA_NEW(&model.arena, struct model_file);
    *file = (struct model_file){path, {bytes, arena_allocate(&model.arena, 1, bytes)}};
    LL_PREPEND(model.files, file);
    return file;
}

static Wire__Manifest *manifest_of(const struct model_file *file)
{
    Wire__Manifest *manifest = WIRE_NEW(&model.arena, wire__manifest);
    Wire__File *listed = WIRE_NEW(&model.arena, wire__file);
    listed->path = (char *)file->path;
    listed->bytes = (int64_t)file->data.len;
    listed->fingerprint = 1;
    *ARENA_APPEND(&model.arena, manifest->files, manifest->n_files) = listed;
    return manifest;
}

void files_make_checkpoint(const char *path, unsigned names, const struct contents *sums)
{
    struct model_file *file = file_create(path, HEAD_BYTES + NAMES * TENSOR_BYTES);
    Wire__Manifest *manifest = manifest_of(file);
    for (int name = 0; name < NAMES; name++) {
        if (!(names >> name & 1))
            continue;
        Wire__Entry *entry = WIRE_NEW(&model.arena, wire__entry);
        entry->name = (char *)tensor_names[name];
        entry->type = wire_type(&model.arena, DTYPE_I32, &tensor_shape);
        entry->offset = HEAD_BYTES + name * TENSOR_BYTES;
        memcpy(file->data.data + entry->offset, sums[name % 2].elements, TENSOR_BYTES);
        *ARENA_APPEND(&model.arena, manifest->entries, manifest->n_entries) = entry;
    }
    file->manifest = manifest;
}

void files_damage(const char *path)
{
    struct model_file *file = file_find(path);
    if (!file)
        return;
    model.has_damaged_file = true;
    for (size_t i = 0; i < file->data.len; i += random_between(1, TENSOR_BYTES))
        file->data.data[i]++;
}

static uint64_t checksum_of(ProtobufCBinaryData data)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < data.len; i++)
        sum = (sum + data.data[i] + 1) * 0x9e3779b97f4a7c15;
    return sum;
}

enum error_code files_step(struct agent *agent, const Wire__Step *step)
{
    struct execution *execution = &agent->execution;
    bool writes = step->action_case == WIRE__STEP__ACTION_WRITE;
    const Wire__FileAccess *access = writes ? step->write : step->read;
    const struct model_file *file = file_find(execution->plan->files[access->file]->path);
    if (!file || agent->sees_no_files)
        return ERROR_SYSTEM;
    ProtobufCBinaryData bytes = execution_bytes(execution, access->view);
    REQUIRE(access->offset + bytes.len <= file->data.len, "a step reaches past the end of a file");
    uint8_t *place = file->data.data + access->offset;
    memcpy(writes ? place : bytes.data, writes ? bytes.data : place, bytes.len);
    if (access->verify)
        return checksum_of(bytes) == access->checksum ? ERROR_NONE : ERROR_INVALID;
    Wire__Extent *extent = WIRE_NEW(&execution->arena, wire__extent);
    extent->file = access->file;
    extent->offset = access->offset;
    extent->bytes = (int64_t)bytes.len;
    extent->checksum = checksum_of(bytes);
    *ARENA_APPEND(&execution->arena, execution->done.extents, execution->done.n_extents) = extent;
    return ERROR_NONE;
}

static enum error_code inspect(const Wire__Run *run, Wire__Done *done)
{
    const struct model_file *file = file_find(run->inspect->path);
    if (!file)
        return ERROR_NOT_FOUND;
    done->manifest = run->inspect->entries ? (Wire__Manifest *)file->manifest : manifest_of(file);
    return ERROR_NONE;
}

static const char *staged_path(const Wire__Staging *staging)
{
    return arena_format(&model.arena, "%s/model.safetensors", staging->folder);
}

/* A run that was undone may have done it already. */
static enum error_code publish(const Wire__Staging *staging)
{
    struct model_file *file = file_find(staged_path(staging));
    if (file)
        file->path = staging->path;
    return file_find(staging->path) ? ERROR_NONE : ERROR_SYSTEM;
}

enum error_code files_task(struct agent *agent)
{
    const Wire__Run *run = agent->execution.run;
    Wire__Done *done = &agent->execution.done;
    enum error_code code = agent->sees_no_files ? ERROR_SYSTEM : ERROR_NONE;
    if (!code && run->task_case == WIRE__RUN__TASK_INSPECT)
        code = inspect(run, done);
    if (!code && run->task_case == WIRE__RUN__TASK_STAGE)
        file_create(staged_path(run->stage), run->stage->files[0]->bytes);
    if (!code && run->task_case == WIRE__RUN__TASK_PUBLISH)
        code = publish(run->publish);
    bool may_decline =
        run->task_case == WIRE__RUN__TASK_INSPECT || run->task_case == WIRE__RUN__TASK_PROBE;
    if (code && may_decline)
        done->declined = agent_failure(code);
    return may_decline ? ERROR_NONE : code;
}
