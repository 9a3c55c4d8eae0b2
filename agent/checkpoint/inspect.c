#include "agent/checkpoint/inspect.h"

#include <fcntl.h>
#include <jansson.h>
#include <unistd.h>

#include "agent/checkpoint/contents.h"
#include "agent/checkpoint/folder_json.h"
#include "agent/checkpoint/samples.h"
#include "agent/checkpoint/weight_names.h"
#include "proto/base/units.h"

enum {
    MAX_MANIFEST_BYTES = MAX_MESSAGE_BYTES - 1024
};

static bool checksum_entry(const struct inspection *inspection, const Wire__Manifest *manifest,
                           const Wire__Entry *entry, uint64_t *checksum, struct error *error)
{
    return sample_checksum(inspection, manifest->files[entry->file], entry->offset, entry->bytes,
                           checksum, error);
}

static bool have_same_type(const Wire__TensorType *a, const Wire__TensorType *b)
{
    bool same = a->dtype == b->dtype && a->n_shape == b->n_shape;
    for (size_t d = 0; same && d < a->n_shape; d++)
        same = a->shape[d] == b->shape[d];
    return same;
}

/* Sets `name` to a tensor of `a` that `b` lacks or, with `by_value`, has with other values. */
static bool find_difference(const struct inspection *inspection, const Wire__Manifest *a,
                            const Wire__Manifest *b, bool by_value, const char **name,
                            struct error *error)
{
    json_t *positions = json_object();
    for (size_t i = 0; i < b->n_entries; i++)
        json_object_set_new(positions, b->entries[i]->name, json_integer((json_int_t)i));
    bool ok = true;
    for (size_t i = 0; ok && !*name && i < a->n_entries; i++) {
        const Wire__Entry *entry = a->entries[i];
        const json_t *position = json_object_get(positions, entry->name);
        const Wire__Entry *other = position ? b->entries[json_integer_value(position)] : NULL;
        uint64_t sums[2] = {0};
        if (other && by_value)
            ok = checksum_entry(inspection, a, entry, &sums[0], error) &&
                 checksum_entry(inspection, b, other, &sums[1], error);
        if (other ? !have_same_type(entry->type, other->type) || sums[0] != sums[1]
                  : !*entry->tied_to)
            *name = entry->name;
    }
    json_decref(positions);
    return ok;
}

static bool has_a_shard(const struct inspection *inspection, const char *folder, const char *name)
{
    struct arena *arena = inspection->arena;
    const struct index index = index_peek(arena, inspection->dirs, path_join(arena, folder, name));
    for (size_t i = 0; i < index.file_count; i++)
        if (access(path_join(arena, folder, index.files[i]), F_OK) == 0)
            return true;
    return false;
}

/* transformers takes the file, and diffusers the index. So an index beside the file must be left
 * over from shards that are gone, or give the same tensors. */
static bool check_index_beside(const struct inspection *inspection, const char *folder,
                               const struct weight_names *names, const Wire__Manifest *single,
                               struct error *error)
{
    const Wire__Manifest *sharded =
        contents_list(inspection, path_join(inspection->arena, folder, names->index), error);
    if (!sharded && names->index_is_first && has_a_shard(inspection, folder, names->index))
        return fail_within(error, "diffusers takes %s before %s, so mend it or name that file",
                           names->index, names->file);
    if (!sharded)
        return error->code == ERROR_INVALID;
    const char *name = NULL;
    if (!find_difference(inspection, sharded, single, false, &name, error) ||
        !find_difference(inspection, single, sharded, true, &name, error))
        return false;
    return !name ||
           fail(error, ERROR_INVALID,
                "%s: the folder has two checkpoints, %s and %s, which differ in tensor \"%.200s\"; "
                "name the one to load, or remove the other",
                folder, names->file, names->index, name);
}

static Wire__Manifest *list_path(const struct inspection *inspection, const char *path,
                                 struct error *error)
{
    struct stat status;
    struct weight_names names;
    int descriptor = path_open(inspection->dirs, path, O_RDONLY, &status, error);
    if (descriptor < 0)
        return NULL;
    bool ok = !S_ISDIR(status.st_mode) || weight_names_for_load(inspection->arena, inspection->dirs,
                                                                descriptor, path, &names, error);
    close(descriptor);
    if (!ok)
        return NULL;
    if (!S_ISDIR(status.st_mode))
        return contents_list(inspection, path, error);
    Wire__Manifest *manifest = contents_list(
        inspection, path_join(inspection->arena, path, names.file ? names.file : names.index),
        error);
    if (manifest && names.file && names.index && inspection->entries &&
        !check_index_beside(inspection, path, &names, manifest, error))
        return NULL;
    return manifest;
}

Wire__Manifest *inspect_checkpoint(struct arena *arena, const struct data_dirs *dirs,
                                   const struct abort_signal *abort, const Wire__Inspect *request,
                                   struct error *error)
{
    const struct inspection inspection = {arena, dirs, abort, request->entries};
    Wire__Manifest *manifest = list_path(&inspection, request->path, error);
    bool ok = manifest != NULL;
    if (ok && wire__manifest__get_packed_size(manifest) > MAX_MANIFEST_BYTES)
        ok = fail(error, ERROR_INVALID,
                  "%s: the list of its %zu tensors is over the limit of %s; load a file at a time",
                  request->path, manifest->n_entries, size_text(MAX_MESSAGE_BYTES).text);
    return ok ? manifest : NULL;
}
