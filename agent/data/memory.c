#include "agent/data/memory.h"

#include <pthread.h>
#include <stdlib.h>
#include <uthash.h>

#include "proto/base/arena.h"

struct value {
    uint64_t id;
    struct memory *memory;
    struct buffer *buffer; /* NULL while it is only promised */
    atomic_int references; /* the table holds one */
    atomic_bool uploadable;
    bool is_omitted; /* only memory_list_all_but() uses it, under the table's lock */
    bool wanted;     /* a mark that only memory_free_all_but() uses */
    UT_hash_handle hh;
};

struct memory {
    const struct backend *backend;
    struct device *device;
    _Atomic int64_t used;
    /* The executor holds this to change the table, and other threads hold it to read the table. */
    pthread_mutex_t table_lock;
    pthread_mutex_t upload_lock;
    struct value *values;
};

struct memory *memory_create(const struct backend *backend, struct device *device)
{
    struct memory *memory = heap_allocate(1, sizeof *memory);
    memory->backend = backend;
    memory->device = device;
    pthread_mutex_init(&memory->table_lock, NULL);
    pthread_mutex_init(&memory->upload_lock, NULL);
    return memory;
}

void memory_destroy(struct memory *memory)
{
    memory_free_all_but(memory, NULL, 0);
    free(memory);
}

int64_t memory_used(const struct memory *memory)
{
    return memory->used;
}

struct buffer *memory_allocate(struct memory *memory, int64_t bytes, struct error *error)
{
    struct buffer *buffer = memory->backend->allocate(memory->device, bytes, error);
    if (buffer)
        memory->used += buffer->bytes;
    return buffer;
}

void memory_release(struct memory *memory, struct buffer *buffer)
{
    memory->used -= buffer->bytes;
    memory->backend->release(memory->device, buffer);
}

static struct value *find_value(const struct memory *memory, uint64_t id)
{
    struct value *value;
    HASH_FIND(hh, memory->values, &id, sizeof id, value);
    return value;
}

struct value *value_wrap(struct memory *memory, struct buffer *buffer)
{
    struct value *value = heap_allocate(1, sizeof *value);
    *value = (struct value){.memory = memory, .buffer = buffer, .references = 1};
    return value;
}

void memory_store(struct memory *memory, uint64_t id, struct buffer *buffer, bool uploadable)
{
    struct value *value = value_wrap(memory, buffer);
    value->id = id;
    value->uploadable = uploadable;
    struct value *old;
    pthread_mutex_lock(&memory->table_lock);
    HASH_REPLACE(hh, memory->values, id, sizeof id, value, old);
    pthread_mutex_unlock(&memory->table_lock);
    if (old)
        value_release(old);
}

void memory_promise(struct memory *memory, uint64_t id)
{
    memory_store(memory, id, NULL, false);
}

bool memory_holds(const struct memory *memory, uint64_t id)
{
    return find_value(memory, id) != NULL;
}

void memory_free(struct memory *memory, uint64_t id)
{
    struct value *value = find_value(memory, id);
    if (!value)
        return;
    pthread_mutex_lock(&memory->table_lock);
    HASH_DEL(memory->values, value);
    pthread_mutex_unlock(&memory->table_lock);
    value_release(value);
}

void memory_free_all_but(struct memory *memory, const uint64_t *ids, size_t count)
{
    struct value *value, *next;
    for (size_t i = 0; i < count; i++) {
        value = find_value(memory, ids[i]);
        if (value)
            value->wanted = true;
    }
    HASH_ITER (hh, memory->values, value, next) {
        if (value->wanted)
            value->wanted = false;
        else
            memory_free(memory, value->id);
    }
}

uint64_t *memory_list_all_but(struct memory *memory, const uint64_t *omitted, size_t omitted_count,
                              size_t *count)
{
    pthread_mutex_lock(&memory->table_lock);
    uint64_t *ids = heap_allocate(HASH_COUNT(memory->values), sizeof *ids);
    *count = 0;
    for (size_t i = 0; i < omitted_count; i++) {
        struct value *value = find_value(memory, omitted[i]);
        if (value)
            value->is_omitted = true;
    }
    for (struct value *value = memory->values; value; value = value->hh.next) {
        if (!value->is_omitted)
            ids[(*count)++] = value->id;
        value->is_omitted = false;
    }
    pthread_mutex_unlock(&memory->table_lock);
    return ids;
}

struct value *value_acquire(struct memory *memory, uint64_t id)
{
    pthread_mutex_lock(&memory->table_lock);
    struct value *value = find_value(memory, id);
    if (value && !value->buffer)
        value = NULL;
    if (value)
        value->references++;
    pthread_mutex_unlock(&memory->table_lock);
    return value;
}

void value_retain(struct value *value)
{
    value->references++;
}

void value_release(struct value *value)
{
    if (--value->references > 0)
        return;
    if (value->buffer)
        memory_release(value->memory, value->buffer);
    free(value);
}

struct buffer *value_surrender(struct value *value)
{
    if (value->references > 1)
        return NULL;
    struct buffer *buffer = value->buffer;
    free(value);
    return buffer;
}

struct buffer *value_buffer(const struct value *value)
{
    return value->buffer;
}

void value_seal(struct value *value)
{
    if (!value->uploadable)
        return;
    pthread_mutex_lock(&value->memory->upload_lock);
    value->uploadable = false;
    pthread_mutex_unlock(&value->memory->upload_lock);
}

bool value_upload(struct value *value, int64_t offset, const void *data, int64_t bytes,
                  struct error *error)
{
    struct memory *memory = value->memory;
    pthread_mutex_lock(&memory->upload_lock);
    bool ok = value->uploadable ||
              fail(error, ERROR_DENIED, "the value cannot be written: it is not being uploaded");
    if (ok && bytes > 0)
        ok = memory->backend->write(memory->device, LANE_DATA_SERVER, value->buffer, offset, data,
                                    bytes, error);
    pthread_mutex_unlock(&memory->upload_lock);
    return ok;
}
