/* The header of a NumPy .npy file. */
#ifndef PROTO_FORMAT_NPY_H
#define PROTO_FORMAT_NPY_H

#include "proto/base/arena.h"
#include "proto/tensor/box.h"

enum {
    NPY_START_BYTES = 64 /* enough for npy_head_size(), and no file that NumPy writes is shorter */
};

struct npy_header {
    enum dtype dtype;
    struct shape shape;
    bool big_endian;    /* never set for a type of one byte */
    bool fortran_order; /* the first dim varies fastest */
    int64_t offset;     /* of the data, from the start of the file */
};

/* Reads the size of the whole header from the first `size` bytes of a file. If it is not a .npy
 * file, the error says what it seems to be. */
bool npy_head_size(const void *start, size_t size, size_t *head_size, struct error *error);
/* Parses the header from the first `size` bytes of a file. */
bool npy_parse(const void *start, size_t size, struct npy_header *header, struct error *error);
int64_t npy_file_bytes(const struct npy_header *header);
/* Refuses a file that is cut off, or has more after its data. */
bool npy_check_size(const struct npy_header *header, int64_t file_bytes, struct error *error);

/* Makes the header of a little-endian, row-major file. It refuses a type that NumPy lacks. */
bool npy_build(struct arena *arena, enum dtype dtype, const struct shape *shape, void **head,
               size_t *head_size, struct error *error);

#endif
