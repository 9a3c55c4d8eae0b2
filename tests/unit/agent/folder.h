/* A temporary folder for each test, which is its working directory. It holds "data", the only data
 * folder, and "data2", which is outside. Names are relative to it. */
#ifndef TESTS_UNIT_AGENT_FOLDER_H
#define TESTS_UNIT_AGENT_FOLDER_H

#include "agent/checkpoint/paths.h"
#include "tests/suite.h"

extern struct arena arena; /* freed after each test */
extern struct error error;
extern struct data_dirs data_dirs;

void folder_setup(void);
/* For tests that replace thousands of files, each of which a disk would flush. */
void folder_setup_in_memory(void);
void folder_teardown(void);

char *absolute(const char *name);
void make_folder(const char *name);
void make_link(const char *name, const char *target);
void write_text(const char *name, const char *text);
const char *read_text(const char *name);
/* A safetensors file of one u8 tensor, whose data is `bytes` copies of `fill`. Gives its offset. */
int64_t write_weights(const char *name, const char *tensor, int bytes, char fill);
/* The names in a folder, sorted and separated by spaces. */
const char *listing(const char *name);

/* Of `error`. */
void expect_error(enum error_code code, const char *part);

#endif
