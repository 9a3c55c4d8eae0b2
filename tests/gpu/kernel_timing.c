/* Times the kernels that memory should bound, beside CUDA's own copy within the device.
 *
 *   kernel_timing ROWS
 *
 * A tensor has ROWS rows of 4096. Bandwidth counts the bytes that must be read and written. */
#include <stdlib.h>

#include "proto/base/arena.h"
#include "tests/gpu/timing.h"

enum {
    COLUMNS = 4096
};

/* x is all ones, y counts along each row, and the index runs backwards over the rows. */
struct tensors {
    struct operand x, y, result, index;
};

static void run_formula(const struct tensors *tensors, int source_count, unsigned reduced)
{
    struct formula formula = {
        .shape = tensors->x.view.shape,
        .reduced = reduced,
        .source_count = source_count,
        .sources = (struct operand[]){tensors->x, tensors->y},
        .instruction_count = source_count == 1 ? 1 : 3,
        .instructions = (struct instruction[]){{OPERATION_LOAD, DTYPE_F32, .index = 0},
                                               {OPERATION_LOAD, DTYPE_F32, .index = 1},
                                               {OPERATION_ADD, DTYPE_F32, {0, 1}}},
        .target_count = 1,
        .targets = &(struct formula_target){0},
    };
    struct formula_target *target = &formula.targets[0];
    *target = (struct formula_target){tensors->result, formula.instruction_count - 1};
    if (reduced) {
        target->reduction = REDUCTION_SUM;
        for (int d = 0; d < 2; d++)
            target->operand.view.stride[d] = !(reduced >> d & 1);
    }
    OURS(PERFORM(FORMULA, .formula = &formula));
}

static void copy(const struct tensors *tensors)
{
    OURS(PERFORM(COPY, .copy = &(struct copy){tensors->result, tensors->x}));
}

static void add(const struct tensors *tensors)
{
    run_formula(tensors, 2, 0);
}

static void sum_down(const struct tensors *tensors)
{
    run_formula(tensors, 1, 1);
}

static void sum_across(const struct tensors *tensors)
{
    run_formula(tensors, 1, 2);
}

static void sum_all(const struct tensors *tensors)
{
    run_formula(tensors, 1, 3);
}

static void take(const struct tensors *tensors)
{
    struct indexing indexing = {tensors->y, tensors->result, tensors->index, .dim = 0};
    OURS(PERFORM(TAKE, .indexing = &indexing));
}

/* The copy comes first, since the others are measured against it. */
static const struct kernel {
    const char *name;
    void (*run)(const struct tensors *tensors);
    int passes;
    double first, first_per_row; /* what the result's first element must be */
} kernels[] = {
    {"copy", copy, 2, 1},
    {"add", add, 3, 3},
    {"sum-down", sum_down, 1, 0, 1},
    {"sum-across", sum_across, 1, COLUMNS},
    {"sum-all", sum_all, 1, 0, COLUMNS},
    {"take", take, 2, 2},
};

struct trial {
    const struct kernel *kernel;
    const struct tensors *tensors;
};

static void run_trial(void *context, int count)
{
    const struct trial *trial = context;
    for (int i = 0; i < count; i++)
        trial->kernel->run(trial->tensors);
    OURS(backend->finish(device, &failure));
}

static struct operand filled(struct fill fill, enum dtype dtype, struct shape shape)
{
    fill.target.view = view_dense(dtype, &shape);
    OURS(fill.target.buffer = backend->allocate(device, view_bytes(&fill.target.view), &failure));
    OURS(PERFORM(FILL, .fill = &fill));
    return fill.target;
}

static double first_element(struct operand operand)
{
    double value = 0;
    struct operand wide = filled((struct fill){FILL_CONSTANT}, DTYPE_F64, (struct shape){1, {1}});
    operand.view = view_flat(operand.view.dtype, 0, 1);
    OURS(PERFORM(COPY, .copy = &(struct copy){wide, operand}));
    OURS(backend->read(device, LANE_EXECUTOR, wide.buffer, 0, &value, sizeof value, &failure));
    backend->release(device, wide.buffer);
    return value;
}

static void time_kernels(enum dtype dtype, int64_t rows, FILE *output)
{
    struct shape shape = {2, {rows, COLUMNS}};
    struct fill counting = {FILL_RANGE, .first = {2}, .step = {1}, .position_stride = {0, 1}};
    struct fill backwards = {FILL_RANGE, .first = {.integer = rows - 1}, .step = {.integer = -1},
                             .position_stride = {1}};
    struct tensors tensors = {
        filled((struct fill){FILL_CONSTANT, .first = {1}}, dtype, shape),
        filled(counting, dtype, shape),
        filled((struct fill){FILL_CONSTANT}, dtype, shape),
        filled(backwards, DTYPE_I64, (struct shape){1, {rows}}),
    };
    tensors.index.view = (struct view){DTYPE_I64, 0, shape, {1, 0}};
    double copy_rate = 0;
    for (const struct kernel *kernel = kernels; kernel < kernels + COUNT_OF(kernels); kernel++) {
        double seconds = measure(run_trial, &(struct trial){kernel, &tensors});
        require(first_element(tensors.result) ==
                    kernel->first + kernel->first_per_row * (double)rows,
                "a kernel gave a wrong result");
        double rate = kernel->passes * (double)view_bytes(&tensors.x.view) / seconds;
        copy_rate = kernel == kernels ? rate : copy_rate;
        fprintf(output, "%-12s %-5s %12.1f %10.1f %8.3f\n", kernel->name, dtype_name(dtype),
                seconds * 1e6, rate / 1e9, rate / copy_rate);
        fflush(output);
    }
    struct buffer *buffers[] = {tensors.x.buffer, tensors.y.buffer, tensors.result.buffer,
                                tensors.index.buffer};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        backend->release(device, buffers[i]);
}

int main(int argc, char **argv)
{
    /* The sum of a power of two of ones is exact in bf16. */
    int64_t rows = argc == 2 ? strtoll(argv[1], NULL, 10) : 0;
    require(rows > 0 && rows <= 1 << 24 && (rows & (rows - 1)) == 0,
            "usage: kernel_timing ROWS, where ROWS is a power of two up to 2^24");
    FILE *output = timing_open(&(struct device_facts){0});
    fprintf(output, "%-12s %-5s %12s %10s %8s\n", "kernel", "dtype", "us", "GB/s", "of copy");
    time_kernels(DTYPE_F32, rows, output);
    time_kernels(DTYPE_BF16, rows, output);
    backend->close(device);
    fclose(output);
    return 0;
}
