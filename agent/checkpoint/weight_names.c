#include "agent/checkpoint/weight_names.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/checkpoint/folder_json.h"

enum {
    NAMES_SHOWN = 6
};

static const char file_suffix[] = ".safetensors", index_suffix[] = ".safetensors.index.json";
static const char usual_stem[] = "model", diffusers_stem[] = "diffusion_pytorch_model";

/* What the libraries take, in this order, from a folder that has neither stem's weights. */
static const char *const second_choices[] = {
    "pytorch_model.bin",           "pytorch_model.bin.index.json",
    "diffusion_pytorch_model.bin", "diffusion_pytorch_model.bin.index.json",
    "pytorch_model.pth",           "model.pth",
    "open_clip_model.safetensors", "open_clip_pytorch_model.safetensors",
};

struct name_list {
    const char **items;
    size_t count;
};

struct folder {
    struct arena *arena;
    const struct data_dirs *dirs;
    int descriptor;
    const char *path;
    struct name_list names;
    /* These come from config.json. */
    const char *named_weights, *library_stem;
    bool is_for_timm;
};

/* Gives M if the text starts with "-N-of-M", and else 0. `rest` gets what follows that. */
static long shard_count(const char *text, const char **rest)
{
    char total[10];
    int end = 0;
    bool matches = sscanf(text, "-%*[0-9]-of-%9[0-9]%n", total, &end) == 1;
    *rest = text + end;
    return matches ? strtol(total, NULL, 10) : 0;
}

static bool is_one_of_several(const char *name)
{
    for (const char *rest; *name; name++)
        if (shard_count(name, &rest) > 1)
            return true;
    return false;
}

bool is_shard_name(const char *stem, const char *name)
{
    const char *rest;
    return strncmp(name, stem, strlen(stem)) == 0 && shard_count(name + strlen(stem), &rest) > 0 &&
           strcmp(rest, file_suffix) == 0;
}

struct weight_names weight_names_of(struct arena *arena, const char *stem)
{
    return (struct weight_names){stem, arena_format(arena, "%s%s", stem, file_suffix),
                                 arena_format(arena, "%s%s", stem, index_suffix),
                                 .index_is_first = strcmp(stem, diffusers_stem) == 0};
}

static const char *names_text(struct arena *arena, struct name_list names)
{
    const char *text = names.count ? names.items[0] : "nothing";
    for (size_t i = 1; i < names.count && i < NAMES_SHOWN; i++)
        text = arena_format(arena, "%s, %s", text, names.items[i]);
    return names.count > NAMES_SHOWN
               ? arena_format(arena, "%s and %zu more", text, names.count - NAMES_SHOWN)
               : text;
}

/* Gives `name` if it leads to something other than a folder, else NULL. */
static const char *if_present(const struct folder *folder, const char *name)
{
    struct stat status;
    return fstatat(folder->descriptor, name, &status, 0) == 0 && !S_ISDIR(status.st_mode) ? name
                                                                                          : NULL;
}

static const char *weights_of_stem(const struct folder *folder, const char *stem)
{
    const struct weight_names names = weight_names_of(folder->arena, stem);
    return if_present(folder, names.file) ? names.file : if_present(folder, names.index);
}

static bool read_config(struct folder *folder, struct error *error)
{
    struct open_file file;
    json_t *config = NULL;
    if (!if_present(folder, "config.json"))
        return true;
    if (!file_open(folder->dirs, path_join(folder->arena, folder->path, "config.json"), &file,
                   error))
        return false;
    bool ok = config_read(&file, &config, error);
    close(file.descriptor);
    const char *named = json_string_value(json_object_get(config, "transformers_weights"));
    folder->named_weights = named ? arena_string(folder->arena, named) : NULL;
    if (json_object_get(config, "_class_name") || json_object_get(config, "_diffusers_version"))
        folder->library_stem = diffusers_stem;
    else if (json_object_get(config, "model_type"))
        folder->library_stem = usual_stem;
    else
        folder->is_for_timm = json_object_get(config, "architecture") != NULL;
    json_decref(config);
    return ok && (!named || name_stays_inside(folder->named_weights) ||
                  fail(error, ERROR_INVALID,
                       "%s: \"transformers_weights\" is not a name within the folder", file.path));
}

static bool survey_folder(struct folder *folder, struct error *error)
{
    return (folder_list(folder->arena, folder->descriptor, &folder->names.items,
                        &folder->names.count) ||
            fail_on_path(error, folder->path, "list it")) &&
           read_config(folder, error);
}

static bool refuse_pipeline(const struct folder *folder, struct error *error)
{
    struct name_list models = {0};
    for (size_t i = 0; i < folder->names.count; i++)
        if (if_present(folder, path_join(folder->arena, folder->names.items[i], "config.json")))
            *ARENA_APPEND(folder->arena, models.items, models.count) = folder->names.items[i];
    return fail(error, ERROR_INVALID,
                "%s: by its model_index.json it is a pipeline, whose models are in subfolders "
                "(%s); name one of those, or a file",
                folder->path, names_text(folder->arena, models));
}

/* The stem is NULL if the folder has the weights of neither. */
static bool find_stem(const struct folder *folder, const char **stem, struct error *error)
{
    const char *usual = weights_of_stem(folder, usual_stem);
    const char *diffusers = weights_of_stem(folder, diffusers_stem);
    *stem = usual && diffusers ? folder->library_stem
            : usual            ? usual_stem
            : diffusers        ? diffusers_stem
                               : NULL;
    if (usual && diffusers && !*stem)
        return fail(error, ERROR_INVALID,
                    "%s: the folder has both %s and %s, and no config.json says whether it is for "
                    "transformers or for diffusers; name one file",
                    folder->path, usual, diffusers);
    return *stem || !if_present(folder, "model_index.json") || refuse_pipeline(folder, error);
}

bool is_index_name(const char *name)
{
    return path_has_suffix(name, ".json") && strcasestr(name, ".index.");
}

static struct weight_names only(const char *name)
{
    return is_index_name(name) ? (struct weight_names){.index = name}
                               : (struct weight_names){.file = name};
}

/* Lists the indexes, and then the safetensors files that are not their shards. */
static struct name_list list_checkpoints(const struct folder *folder)
{
    struct name_list found = {0}, files = {0};
    for (size_t i = 0; i < folder->names.count; i++) {
        const char *name = folder->names.items[i];
        /* Hidden files are skipped, such as the "._model.safetensors" that macOS leaves. */
        if (name[0] == '.' || strstr(name, INTERIM_MARK))
            continue;
        if (is_index_name(name) && !strstr(name, ".bin."))
            *ARENA_APPEND(folder->arena, found.items, found.count) = name;
        else if (path_has_suffix(name, file_suffix))
            *ARENA_APPEND(folder->arena, files.items, files.count) = name;
    }
    bool has_index = found.count > 0;
    const struct index index =
        has_index ? index_peek(folder->arena, folder->dirs,
                               path_join(folder->arena, folder->path, found.items[0]))
                  : (struct index){0};
    for (size_t i = 0; i < files.count; i++)
        if (!has_index ||
            !(is_one_of_several(files.items[i]) || index_lists(&index, files.items[i])))
            *ARENA_APPEND(folder->arena, found.items, found.count) = files.items[i];
    return found;
}

static bool refuse_pickle(const struct folder *folder, const char *pickle, struct error *error)
{
    const struct name_list others = list_checkpoints(folder);
    return fail(error, ERROR_INVALID,
                "%s: the model's weights are in %s; a pickled checkpoint must be converted to "
                "safetensors%s",
                folder->path, pickle,
                others.count ? arena_format(folder->arena, ", or name a file beside it (%s)",
                                            names_text(folder->arena, others))
                             : "");
}

static bool choose_the_only_one(const struct folder *folder, struct weight_names *names,
                                struct error *error)
{
    struct arena *arena = folder->arena;
    const struct name_list found = list_checkpoints(folder);
    if (found.count == 1 && !is_one_of_several(found.items[0])) {
        *names = only(found.items[0]);
        return true;
    }
    if (found.count == 2 &&
        strcmp(found.items[0], arena_format(arena, "%s.index.json", found.items[1])) == 0) {
        *names = (struct weight_names){.index = found.items[0], .file = found.items[1]};
        return true;
    }
    if (found.count > 0)
        return fail(error, ERROR_INVALID,
                    "%s: the folder has %s, but no %s%s to say what makes up the model; add it, or "
                    "name one file",
                    folder->path, names_text(arena, found),
                    folder->library_stem ? folder->library_stem : usual_stem, index_suffix);
    return fail(error, ERROR_INVALID, "%s: the folder has no .safetensors file; it holds %s",
                folder->path, names_text(arena, folder->names));
}

bool weight_names_for_load(struct arena *arena, const struct data_dirs *dirs, int descriptor,
                           const char *path, struct weight_names *names, struct error *error)
{
    struct folder folder = {arena, dirs, descriptor, path};
    const char *stem;
    if (!survey_folder(&folder, error))
        return false;
    if (folder.named_weights) {
        *names = only(folder.named_weights);
        return if_present(&folder, folder.named_weights) ||
               fail(error, ERROR_INVALID,
                    "%s: config.json names %s as \"transformers_weights\", but there is no such "
                    "file",
                    path, folder.named_weights);
    }
    if (!find_stem(&folder, &stem, error))
        return false;
    if (stem) {
        *names = weight_names_of(arena, stem);
        names->file = if_present(&folder, names->file);
        names->index = if_present(&folder, names->index);
        return true;
    }
    for (size_t i = 0; i < COUNT_OF(second_choices); i++) {
        *names = only(second_choices[i]);
        if (if_present(&folder, second_choices[i]))
            return path_has_suffix(second_choices[i], file_suffix) ||
                   refuse_pickle(&folder, second_choices[i], error);
    }
    return choose_the_only_one(&folder, names, error);
}

static bool follow_config(const struct folder *folder, struct weight_names *names,
                          struct error *error)
{
    const char *named = folder->named_weights;
    const char *suffix = strstr(named, file_suffix);
    if (!suffix || strchr(named, '/') ||
        (strcmp(suffix, file_suffix) != 0 && strcmp(suffix, index_suffix) != 0))
        return fail(error, ERROR_INVALID,
                    "%s: config.json names %s as \"transformers_weights\", which is no safetensors "
                    "file or index in the folder itself; remove that setting, or save elsewhere",
                    folder->path, named);
    *names = weight_names_of(folder->arena,
                             arena_format(folder->arena, "%.*s", (int)(suffix - named), named));
    names->index_is_first = strcmp(suffix, index_suffix) == 0;
    names->form = names->index_is_first ? FORM_INDEX : FORM_FILE;
    return true;
}

/* Weights under another name, such as an adapter's, would stay as they are, and their library would
 * go on reading the old values. They may belong to another model, so they are not replaced either.
 */
static bool check_no_other_weights(const struct folder *folder, const char *stem,
                                   struct error *error)
{
    struct weight_names other;
    struct error ignored;
    if (!weight_names_for_load(folder->arena, folder->dirs, folder->descriptor, folder->path,
                               &other, &ignored))
        return true;
    const char *name = other.file ? other.file : other.index;
    return (strncmp(name, stem, strlen(stem)) == 0 && name[strlen(stem)] == '.') ||
           fail(error, ERROR_INVALID,
                "%s: the folder's weights are in %s, which %s%s would not replace; save to one of "
                "those files by its name, or to another folder",
                folder->path, name, stem, file_suffix);
}

bool weight_names_for_save(struct arena *arena, const struct data_dirs *dirs, int descriptor,
                           const char *path, struct weight_names *names, struct error *error)
{
    struct folder folder = {arena, dirs, descriptor, path};
    const char *stem;
    if (!survey_folder(&folder, error))
        return false;
    if (folder.named_weights)
        return follow_config(&folder, names, error);
    if (!find_stem(&folder, &stem, error))
        return false;
    stem = stem ? stem : folder.library_stem;
    /* A variant or a pickle also shows which library the folder is for. */
    for (size_t i = 0; !stem && i < folder.names.count; i++)
        if (strncmp(folder.names.items[i], diffusers_stem, strlen(diffusers_stem)) == 0)
            stem = diffusers_stem;
    *names = weight_names_of(arena, stem ? stem : usual_stem);
    names->form = folder.is_for_timm ? FORM_FILE : FORM_EITHER;
    return check_no_other_weights(&folder, names->stem, error);
}
