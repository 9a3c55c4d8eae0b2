/* The header of a .safetensors file. */
#ifndef PROTO_FORMAT_SAFETENSORS_H
#define PROTO_FORMAT_SAFETENSORS_H

#include "proto/base/arena.h"
#include "proto/tensor/box.h"

struct safetensors_entry {
    const char *name;
    enum dtype dtype;
    struct shape shape;
    int64_t offset; /* from the start of the file */
    /* These are only set by parsing, and are NULL for an ordinary tensor. */
    const char *tied_to;  /* the entry that __metadata__ maps this name to */
    const char *obstacle; /* why tshard cannot hold it; it is then described as its bytes */
};

struct safetensors_header {
    struct safetensors_entry *entries;
    size_t count;
};

int64_t safetensors_entry_bytes(const struct safetensors_entry *entry);

/* Returns whether a path ends in .safetensors, in any letter case. */
bool safetensors_is_path(const char *path);

/* Returns whether a key of the metadata could be the name of a tied weight. */
bool safetensors_may_be_tie(const char *key);

/* Reads the size of the header, with its length field, from the first `size` bytes of a file (512
 * are enough). If it is not a safetensors file, the error says what it seems to be. */
bool safetensors_head_size(const void *start, size_t size, int64_t file_bytes, size_t *head_size,
                           struct error *error);

/* Parses and checks a whole header. The entries are in order of offset. A tied weight, which
 * __metadata__ maps to another entry, follows that entry and shares its offset. */
bool safetensors_parse(struct arena *arena, const void *head, size_t head_size, int64_t file_bytes,
                       struct safetensors_header *header, struct error *error);

/* Lays the entries out in a new file, each aligned for its type: sets their offsets, without
 * reordering the array, and gives the bytes that the file starts with and its whole size. */
bool safetensors_build(struct arena *arena, struct safetensors_header *header, void **head,
                       size_t *head_size, int64_t *file_bytes, struct error *error);

#endif
