/* A .npy file that is open for reading, box by box. */
#ifndef CLIENT_LIBRARY_SOURCE_H
#define CLIENT_LIBRARY_SOURCE_H

#include "client/library/client.h"
#include "proto/format/npy.h"

struct source {
    char *path;
    int descriptor;
    struct npy_header header;
};

/* Checks the file. A pipe is read into memory, since a box needs reads in any order; the client is
 * for that wait. NULL on failure. */
struct source *source_open(tshard_client *client, const char *path, struct error *error);
void source_close(struct source *source);

/* The shape of the boxes, of at most `limit` elements, that are quickest to read and to send. */
struct shape source_tile(const struct source *source, int64_t limit);
/* Gives a box that is not empty, row-major and little-endian whatever the file is. */
bool source_read(const struct source *source, const struct box *box, void *data,
                 struct error *error);

/* The failure of a system call on a file, from errno. */
void file_error(struct error *error, const char *action, const char *path);

#endif
