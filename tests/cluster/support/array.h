/* Tensors on the host, as the tests make and compare them.
 *
 * Arrays and strings all come from the arena `scratch`, which is emptied after each test. */
#ifndef TESTS_CLUSTER_SUPPORT_ARRAY_H
#define TESTS_CLUSTER_SUPPORT_ARRAY_H

#include "proto/base/arena.h"
#include "proto/tensor/box.h"
#include "tests/suite.h"

extern struct arena scratch;

#define TEXT(...) arena_format(&scratch, __VA_ARGS__)
#define SHAPE(...)                                                                                 \
    ((struct shape){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})
#define SCALAR ((struct shape){0})
#define ARRAY(dtype, shape, ...) array_of(dtype, shape, (const double[]){__VA_ARGS__})
#define PICK(choices) (choices)[random_between(0, COUNT_OF(choices) - 1)]

/* Row-major. */
struct array {
    enum dtype dtype;
    struct shape shape;
    void *data;
};

/* "[3, 1, 2]" */
const char *list_text(int count, const int64_t *items);
/* Extents of 0, of 1, and that no group size divides are all likely. */
int64_t random_extent(void);
struct shape random_shape(int least_dims, int most_dims);
enum dtype random_arithmetic_dtype(void);
enum reduction random_reduction(void);
void random_permutation(int count, int64_t *items);
/* `shape` with a new first dim. */
struct shape shape_stacked(int64_t count, struct shape shape);

struct array array_zeros(enum dtype dtype, struct shape shape);
struct array array_of(enum dtype dtype, struct shape shape, const double *values);
/* Any bit pattern of the type, for what must move unchanged. */
struct array array_noise(enum dtype dtype, struct shape shape);
/* In [-1, 1), or whole numbers up to 9 for an integer type. */
struct array array_random(enum dtype dtype, struct shape shape);
/* Whole numbers whose sums and products over 8 members are exact in every type. */
struct array array_exact(enum dtype dtype, struct shape shape);

size_t array_bytes(struct array array);
/* The numbers in an array of arithmetic type or of c64, which has two for each element. */
int64_t array_numbers(struct array array);
double array_get(struct array array, int64_t number);
/* Rounds to nearest, or truncates to an integer. */
void array_set(struct array array, int64_t number, double value);
struct array array_part(struct array array, const struct box *box);

/* The index in each dim of a row-major position, and the reverse. */
void index_of(const struct shape *shape, int64_t position, int64_t *index);
int64_t position_of(const struct shape *shape, const int64_t *index);

/* The relative spacing of a type's values; 0 for an integer type. */
double dtype_epsilon(enum dtype dtype);

/* Each fails the test, starting its message with `what`, unless type, shape and values agree. */
void expect_bytes(const char *what, struct array actual, struct array expected);
/* `actual` must be of `dtype`, whatever `expected` is. NaN agrees with NaN. */
void expect_close(const char *what, struct array actual, enum dtype dtype, struct array expected,
                  double tolerance);
void expect_equal(const char *what, struct array actual, struct array expected);

#endif
