/* Checkpoints: the calls, and a reader and writer of safetensors that share nothing with tshard's.
 */
#ifndef TESTS_CLUSTER_SUPPORT_CHECKPOINT_H
#define TESTS_CLUSTER_SUPPORT_CHECKPOINT_H

#include "tests/cluster/support/calls.h"

struct entry {
    const char *name;
    struct array value;
};

struct model {
    struct entry *entries;
    size_t count;
};

void model_add(struct model *model, const char *name, struct array value);
/* Noise of every type, in shapes from 0-d and empty to too big for a control message. */
struct model model_random(void);
/* Fails the test if there is none. */
struct array model_find(struct model model, const char *name);
void model_put(const struct group *group, struct model model);

void file_write(const char *path, const void *data, size_t size);
void file_write_text(const char *path, const char *text);
/* As u8, with a NUL after the end. */
struct array file_read(const char *path);
/* The names in a folder, hidden ones too. */
size_t folder_count(const char *path);

/* With any header at all. */
void safetensors_write_raw(const char *path, const char *header, const void *data, size_t size);
void safetensors_write(const char *path, struct model model);
/* Fails the test unless the tensors cover the data exactly. */
struct model safetensors_read(const char *path);
/* A folder as Hugging Face lays it out, with an index and `files` files. */
void folder_write(const char *path, struct model model, int files);
/* With an index, or with one model.safetensors. */
struct model folder_read(const char *path);

/* Both hold the same tensors, bit for bit, and no others. */
void expect_model(struct model actual, struct model expected);
void expect_stored(struct model expected);

#define LOAD(path, group, ...) load(path, group, (tshard_load_options){__VA_ARGS__})
#define SAVE(path, ...) save(path, (tshard_save_options){__VA_ARGS__})
#define STRINGS(...) ((const char *[]){__VA_ARGS__})
/* These fill in the options' size. */
tshard_job *load(const char *path, const struct group *group, tshard_load_options options);
tshard_job *save(const char *path, tshard_save_options options);

#endif
