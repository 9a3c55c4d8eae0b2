/* Whole reads and writes, and the start of a safetensors file. */
#ifndef AGENT_CHECKPOINT_IO_H
#define AGENT_CHECKPOINT_IO_H

#include <stdint.h>

#include "agent/checkpoint/paths.h"

struct open_file {
    const char *path; /* for messages */
    int descriptor;
    int64_t bytes;
};

/* Opens a file to read, as path_open() does. The caller closes the descriptor. */
bool file_open(const struct data_dirs *dirs, const char *path, struct open_file *file,
               struct error *error);
bool file_read(const struct open_file *file, int64_t offset, void *data, int64_t bytes,
               struct error *error);
bool file_write(const struct open_file *file, int64_t offset, const void *data, int64_t bytes,
                struct error *error);

struct file_head {
    void *data;
    size_t size;
};

/* Reads the header into the arena, without parsing it. If the file is not safetensors, the error
 * says what it is instead. */
bool file_read_head(struct arena *arena, const struct open_file *file, struct file_head *head,
                    struct error *error);

#endif
