/* Test data of any size that the ranks make themselves, and whose every element we know.
 *
 * Each row of a sample repeats a short table, which is all that is sent. The period is a prime, so
 * an element in the wrong place shows. The values are small integers, so that sums and products
 * are exact in every type, in whatever order they are taken. */
#ifndef CLIENT_CTL_BENCH_SAMPLE_H
#define CLIENT_CTL_BENCH_SAMPLE_H

#include <tshard.h>

#include "proto/base/arena.h"
#include "proto/tensor/dtype.h"

struct sample {
    tshard_dtype dtype;
    int64_t rows, length, period;
    double *table; /* [rows, period], in the arena */
};

/* A part of a sample: where it starts, and how much. */
struct sample_box {
    int64_t row, column, rows, columns;
};

/* Fills in the table with values that suit the reduction, if any. Each seed gives others. */
void sample_fill(struct arena *arena, struct sample *sample, enum reduction reduction,
                 uint32_t seed);
/* An expression for the [rows, length] tensor. It reads the input `table_name`. */
const char *sample_expression(struct arena *arena, const struct sample *sample,
                              const char *table_name, const char *placement);
/* Borrows the table for as long as the program is submitted. */
tshard_status sample_bind(tshard_program *program, const char *table_name,
                          const struct sample *sample);

/* The sample of one row that is the reduction of these rows. */
struct sample sample_reduce(struct arena *arena, const struct sample *sample,
                            enum reduction reduction);
/* Counts the elements of `data` that are not those of the box. All are, if its size is wrong. */
int64_t sample_count_wrong(const struct sample *sample, struct sample_box box, const void *data,
                           int64_t bytes);

/* The same for left x transpose(right), each being one row read as a square of this side. */
int64_t sample_count_wrong_products(const struct sample *left, const struct sample *right,
                                    int64_t side, const void *data, int64_t bytes);

#endif
