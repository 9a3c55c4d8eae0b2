#include "agent/checkpoint/contents.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "agent/checkpoint/folder_json.h"
#include "agent/checkpoint/stamp.h"
#include "proto/format/safetensors.h"

struct listing {
    const struct inspection *inspection;
    Wire__Manifest *manifest;
    const json_t *weight_map; /* NULL without an index */
    json_t *positions;        /* from each tensor's name to its place in the manifest */
    json_t *ties;             /* from a name in the metadata to the tensor that it stands for */
};

static Wire__Entry *find_entry(const struct listing *listing, const char *name)
{
    const json_t *position = json_object_get(listing->positions, name);
    return position ? listing->manifest->entries[json_integer_value(position)] : NULL;
}

/* The index decides where a tensor is. One that it does not list is loaded too, as transformers
 * does, unless two shards have it. */
static void add_entry(struct listing *listing, const struct safetensors_entry *entry,
                      const char *file_name)
{
    struct arena *arena = listing->inspection->arena;
    Wire__Manifest *manifest = listing->manifest;
    const char *home = json_string_value(json_object_get(listing->weight_map, entry->name));
    if (home && strcmp(home, file_name) != 0)
        return;
    if (entry->tied_to && !home) {
        json_object_set_new(listing->ties, entry->name, json_string(entry->tied_to));
        return;
    }
    Wire__Entry *earlier = find_entry(listing, entry->name);
    if (earlier) {
        earlier->obstacle =
            arena_format(arena, "it is in both %s and %s, and the index does not list it",
                         path_name(arena, manifest->files[earlier->file]->path), file_name);
        return;
    }
    json_object_set_new(listing->positions, entry->name,
                        json_integer((json_int_t)manifest->n_entries));
    Wire__Entry *added = WIRE_NEW(arena, wire__entry);
    added->name = arena_string(arena, entry->name);
    added->type = wire_type(arena, entry->dtype, &entry->shape);
    added->file = manifest->n_files - 1;
    added->offset = entry->offset;
    added->bytes = safetensors_entry_bytes(entry);
    if (entry->obstacle)
        added->obstacle = arena_string(arena, entry->obstacle);
    *ARENA_APPEND(arena, manifest->entries, manifest->n_entries) = added;
}

/* Takes the stamp first, so that it vouches for all that is read afterwards. */
static Wire__File *describe_file(struct arena *arena, const struct open_file *file,
                                 struct error *error)
{
    Wire__File *described = WIRE_NEW(arena, wire__file);
    described->path = arena_string(arena, file->path);
    const char *resolved = path_of_descriptor(arena, file->descriptor);
    if (resolved && strcmp(resolved, file->path) != 0)
        described->resolved = (char *)resolved;
    described->bytes = file->bytes;
    uint64_t *stamp = ARENA_APPEND(arena, described->stamps, described->n_stamps);
    return stamp_take(file, stamp, error) ? described : NULL;
}

static bool add_file(struct listing *listing, const struct open_file *file, const char *name,
                     struct error *error)
{
    struct arena *arena = listing->inspection->arena, scratch = {0};
    struct file_head head;
    struct safetensors_header header = {0};
    Wire__File *added = describe_file(arena, file, error);
    bool ok = added && file_read_head(&scratch, file, &head, error);
    if (ok && listing->inspection->entries)
        ok = safetensors_parse(&scratch, head.data, head.size, file->bytes, &header, error) ||
             fail_within(error, "%s", file->path);
    if (ok) {
        added->header_checksum = XXH3_64bits(head.data, head.size);
        *ARENA_APPEND(arena, listing->manifest->files, listing->manifest->n_files) = added;
        for (size_t i = 0; i < header.count; i++)
            add_entry(listing, &header.entries[i], name);
    }
    arena_free(&scratch);
    return ok;
}

static bool add_shard(struct listing *listing, const char *folder, const char *name,
                      struct error *error)
{
    const struct inspection *inspection = listing->inspection;
    struct open_file file;
    if (!abort_check(inspection->abort, error))
        return false;
    if (!file_open(inspection->dirs, path_join(inspection->arena, folder, name), &file, error))
        return error->code == ERROR_NOT_FOUND &&
               fail(error, ERROR_INVALID, "%s; the index lists it, so the checkpoint is incomplete",
                    error->message);
    bool ok = add_file(listing, &file, name, error);
    close(file.descriptor);
    return ok;
}

static bool check_promises(const struct listing *listing, const char *path,
                           const struct index *index, struct error *error)
{
    const char *tensor;
    json_t *value;
    json_object_foreach (index->weight_map, tensor, value)
        if (!find_entry(listing, tensor))
            return fail(error, ERROR_INVALID, "%s: tensor \"%s\" is missing from its file, %s",
                        path, tensor, json_string_value(value));
    return true;
}

/* A save replaces the index before any shard that it lists, so shards that were all found under one
 * index belong together. */
static bool check_index_stayed(const struct inspection *inspection, const Wire__File *index,
                               struct error *error)
{
    struct open_file again;
    if (!file_open(inspection->dirs, index->path, &again, error))
        return false;
    bool same = stamp_check(&again, index, error);
    close(again.descriptor);
    return same;
}

static bool add_index(struct listing *listing, const struct open_file *file, struct error *error)
{
    struct arena *arena = listing->inspection->arena;
    struct index index;
    const Wire__File *described = describe_file(arena, file, error);
    if (!described || !index_read(arena, file, &index, error))
        return false;
    listing->weight_map = index.weight_map;
    bool ok = true;
    for (size_t i = 0; ok && i < index.file_count; i++)
        ok = add_shard(listing, path_parent(arena, file->path), index.files[i], error);
    ok =
        ok && (!listing->inspection->entries || check_promises(listing, file->path, &index, error));
    /* When a model is split, the metadata that names its tied weights goes into the index. */
    json_object_update(listing->ties, json_object_get(index.root, "metadata"));
    json_decref(index.root);
    return check_index_stayed(listing->inspection, described, error) && ok;
}

/* A file that is no index is taken for safetensors, whose reader can name what a failed download
 * has left in its place: a web page, or a Git LFS pointer. */
static bool is_index(const struct open_file *file)
{
    char start[64] = "";
    ssize_t size = pread(file->descriptor, start, sizeof start - 1, 0);
    const char *text = start + strspn(start, "\xef\xbb\xbf \t\r\n");
    /* The length at the start of a safetensors file has zero bytes. */
    return path_has_suffix(file->path, ".json") && size == (ssize_t)strlen(start) && *text &&
           *text != '<' && strncmp(text, "version ", 8) != 0;
}

static int compare_entries(const void *left, const void *right)
{
    const Wire__Entry *a = *(Wire__Entry *const *)left, *b = *(Wire__Entry *const *)right;
    if (a->file != b->file)
        return a->file < b->file ? -1 : 1;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    int order = (a->bytes > 0) - (b->bytes > 0);
    order = order ? order
                  : strcmp(*a->tied_to ? a->tied_to : a->name, *b->tied_to ? b->tied_to : b->name);
    order = order ? order : strcmp(a->tied_to, b->tied_to);
    return order ? order : strcmp(a->name, b->name);
}

/* A name in the metadata yields to any tensor of that name. Each tie follows its tensor. */
static void add_ties(struct listing *listing)
{
    struct arena *arena = listing->inspection->arena;
    Wire__Manifest *manifest = listing->manifest;
    size_t count = manifest->n_entries;
    const char *name;
    json_t *value;
    json_object_foreach (listing->ties, name, value) {
        const Wire__Entry *owner =
            json_is_string(value) ? find_entry(listing, json_string_value(value)) : NULL;
        if (!owner || find_entry(listing, name) || !safetensors_may_be_tie(name))
            continue;
        Wire__Entry *tie = arena_copy(arena, owner, sizeof *owner);
        tie->name = arena_string(arena, name);
        tie->tied_to = owner->name;
        *ARENA_APPEND(arena, manifest->entries, manifest->n_entries) = tie;
    }
    if (manifest->n_entries > count)
        qsort(manifest->entries, manifest->n_entries, sizeof(Wire__Entry *), compare_entries);
}

Wire__Manifest *contents_list(const struct inspection *inspection, const char *path,
                              struct error *error)
{
    struct open_file file;
    if (!file_open(inspection->dirs, path, &file, error))
        return NULL;
    struct listing listing = {inspection, WIRE_NEW(inspection->arena, wire__manifest),
                              .positions = json_object(), .ties = json_object()};
    bool ok = is_index(&file) ? add_index(&listing, &file, error)
                              : add_file(&listing, &file, path, error);
    if (ok)
        add_ties(&listing);
    close(file.descriptor);
    json_decref(listing.positions);
    json_decref(listing.ties);
    return ok ? listing.manifest : NULL;
}
