/* Faults for the real CPU back end. The linker (--wrap) puts this file between the back end's
 * unchanged objects and its choice of loops. If it chooses those of the set TSHARD_PLANTED_SET, it
 * gets a copy of their table in which the loop that TSHARD_PLANTED_LOOP names is slightly wrong. */
#include <stdlib.h>
#include <string.h>

#include "agent/cpu/gemm/onednn.h"

__typeof__(onednn_choose_loops) __wrap_onednn_choose_loops, __real_onednn_choose_loops;

enum {
    /* Shorter runs are left alone, so a test notices only if it fills the widest vectors. */
    LONG_RUN = 16
};

static const struct loops *sound;

/* Flips the lowest bit of a long run's last element. */
static void nudge(void *run, enum dtype dtype, int64_t count)
{
    if (count >= LONG_RUN)
        ((char *)run)[(count - 1) * dtype_size(dtype)] ^= 1;
}

static void move(const struct matrix *target, const struct matrix *source)
{
    sound->move(target, source);
    /* Tests pass their tensors to the device as bytes, and those must arrive unharmed. */
    if (target->dtype == DTYPE_F32 && target->column_stride == 1)
        nudge(matrix_row(target, 0), DTYPE_F32, target->columns);
}

static void widen_f16(void *target, const void *source, int64_t count)
{
    sound->convert[DTYPE_F32][DTYPE_F16](target, source, count);
    nudge(target, DTYPE_F32, count);
}

static void round_to_f8(void *target, const void *source, int64_t count)
{
    sound->convert[DTYPE_F8_E4M3][DTYPE_F32](target, source, count);
    nudge(target, DTYPE_F8_E4M3, count);
}

static void subtract(void *target, const void *const *arguments, unsigned repeated, int64_t count)
{
    sound->operations->operate[DTYPE_F32][OPERATION_SUBTRACT](target, arguments, repeated, count);
    nudge(target, DTYPE_F32, count);
}

static void add_i32(void *target, const void *const *arguments, unsigned repeated, int64_t count)
{
    sound->operations->operate[DTYPE_I32][OPERATION_ADD](target, arguments, repeated, count);
    nudge(target, DTYPE_I32, count);
}

static void sum_across(struct totals *totals, const void *values, int64_t rows, int64_t columns)
{
    sound->folds->fold[DTYPE_I64][REDUCTION_SUM].across(totals, values, rows, columns);
    nudge(totals->integer, DTYPE_I64, columns);
}

/* Skips one block too many. */
static int64_t skip_at_most(const void *values, int64_t count, const void *bar)
{
    return min64(sound->folds->skip_at_most[DTYPE_F32](values, count, bar) + SCAN_BLOCK, count);
}

static void fill(void *target, const struct fill *fill, int64_t position, int64_t stride,
                 int64_t count)
{
    sound->fill(target, fill, position, stride, count);
    nudge(target, DTYPE_I64, count);
}

/* Leaves out the last step along the depth. */
static struct product shallower(struct product product)
{
    if (product.left.columns >= LONG_RUN)
        product.right.rows = --product.left.columns;
    return product;
}

static void multiply_integers(const struct product *product)
{
    struct product wrong = shallower(*product);
    sound->multiply_integers(&wrong);
}

static void multiply_floats(const struct product *product, float *room)
{
    struct product wrong = shallower(*product);
    sound->multiply_floats(&wrong, room);
}

static bool is_set_to(const char *variable, const char *value)
{
    const char *actual = getenv(variable);
    return actual && strcmp(actual, value) == 0;
}

static const char *name_of(const struct loops *loops)
{
#ifdef __x86_64__
    if (loops == &loops_avx2)
        return "avx2";
#endif
    return loops == &loops_baseline ? "baseline" : "avx512";
}

#define PLANT(place, loop) ((place) = is_set_to("TSHARD_PLANTED_LOOP", #loop) ? (loop) : (place))

const struct loops *__wrap_onednn_choose_loops(void)
{
    static struct loops loops;
    static convert_loop *convert[DTYPE_COUNT][DTYPE_COUNT];
    static struct operation_loops operations;
    static struct fold_loops folds;
    sound = __real_onednn_choose_loops();
    if (!is_set_to("TSHARD_PLANTED_SET", name_of(sound)))
        return sound;
    loops = *sound;
    operations = *sound->operations;
    folds = *sound->folds;
    loops.convert = memcpy(convert, sound->convert, sizeof convert);
    loops.operations = &operations;
    loops.folds = &folds;
    PLANT(loops.move, move);
    PLANT(convert[DTYPE_F32][DTYPE_F16], widen_f16);
    PLANT(convert[DTYPE_F8_E4M3][DTYPE_F32], round_to_f8);
    PLANT(operations.operate[DTYPE_F32][OPERATION_SUBTRACT], subtract);
    PLANT(operations.operate[DTYPE_I32][OPERATION_ADD], add_i32);
    PLANT(folds.fold[DTYPE_I64][REDUCTION_SUM].across, sum_across);
    PLANT(folds.skip_at_most[DTYPE_F32], skip_at_most);
    PLANT(loops.fill, fill);
    PLANT(loops.multiply_integers, multiply_integers);
    PLANT(loops.multiply_floats, multiply_floats);
    return &loops;
}
