/* Test data of any size that the ranks make themselves, and whose every element is known.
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
/* Returns an expression for the [rows, length] tensor. `index` is the sample's place among those
 * that sample_submit() is given. */
const char *sample_expression(struct arena *arena, const struct sample *sample, size_t index,
                              const char *placement);
/* Submits a program with the samples' tables as its inputs. */
tshard_status sample_submit(tshard_client *client, const char *text, const struct sample *samples,
                            size_t count, const tshard_job_options *options, tshard_job **job);

/* Returns the sample of one row that is the reduction of these rows. */
struct sample sample_reduce(struct arena *arena, const struct sample *sample,
                            enum reduction reduction);
/* Counts the elements of `data` that are not those of the box. All are, if its size is wrong. */
int64_t sample_count_wrong(const struct sample *sample, struct sample_box box, const void *data,
                           int64_t bytes);

/* Does the same for left x transpose(right), where each is one row read as a square of `side`. */
int64_t sample_count_wrong_products(const struct sample *left, const struct sample *right,
                                    int64_t side, const void *data, int64_t bytes);

#endif
