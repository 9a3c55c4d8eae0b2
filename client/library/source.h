/* A .npy file that is open for reading, box by box. */
#ifndef CLIENT_LIBRARY_SOURCE_H
#define CLIENT_LIBRARY_SOURCE_H

#include "client/library/sleeper.h"
#include "proto/format/npy.h"

struct source {
    char *path;
    int descriptor;
    struct npy_header header;
};

/* Opens and checks the file, or returns NULL. A pipe is read into memory at once, since boxes are
 * read in any order. */
struct source *source_open(struct sleeper *sleeper, const char *path, struct error *error);
void source_close(struct source *source);

/* Returns the shape, of at most `limit` elements, whose boxes are quickest to read and to send. */
struct shape source_tile(const struct source *source, int64_t limit);
/* Reads a box that is not empty. The data is row-major and little-endian, whatever the file is. */
bool source_read(const struct source *source, const struct box *box, void *data,
                 struct error *error);

#endif
