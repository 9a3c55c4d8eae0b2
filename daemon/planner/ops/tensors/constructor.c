/* Ops that make a tensor from nothing. Each member computes its own shard. */
#include <math.h>
#include <string.h>

#include "daemon/planner/graph/graph.h"

enum {
    MAX_LITERAL_ELEMENTS = 1 << 20
};

enum constructor {
    ZEROS,
    ONES,
    FULL,
    RAND,
    RANDN,
    ARANGE,
    LITERAL,
};

static const struct value *argument_of(const struct node *node, enum parameter_kind kind)
{
    int p = 0;
    while (node->op->parameters[p].kind != kind)
        p++;
    return &node->arguments[p];
}

static bool add_result(struct builder *builder, struct node *node, size_t dims,
                       const int64_t *extent)
{
    const struct value *given = argument_of(node, PARAMETER_DTYPE);
    enum dtype dtype = given->kind == VALUE_NONE ? DTYPE_F32 : given->dtype;
    bool is_random = node->op->variant == RAND || node->op->variant == RANDN;
    if (is_random ? !dtype_is_float(dtype) : !dtype_is_real(dtype))
        return fail(builder->error, ERROR_INVALID, "dtype cannot be %s; use %s", dtype_name(dtype),
                    is_random ? "f64, f32, bf16 or f16" : "a real type");
    struct shape shape;
    if (!shape_make(&shape, dtype, dims, extent, builder->error) ||
        !node_add_result(builder, node, dtype, &shape))
        return false;
    node->results[0]->placed = argument_of(node, PARAMETER_PLACEMENT)->kind != VALUE_NONE;
    return true;
}

/* A type that has no arithmetic is made in this one, and then cast. */
static enum dtype made_as(enum dtype dtype)
{
    if (dtype_is_arithmetic(dtype))
        return dtype;
    return dtype_is_float8(dtype) || dtype == DTYPE_BOOL ? DTYPE_F64 : DTYPE_I64;
}

static bool integer_fits(int64_t integer, enum dtype dtype)
{
    int bits = 8 * dtype_size(dtype);
    if (dtype >= DTYPE_U64 && dtype <= DTYPE_U8)
        return integer >= 0 && (bits == 64 || integer >> bits == 0);
    return integer >> (bits - 1) == 0 || integer >> (bits - 1) == -1;
}

/* A real number in an integer type loses its fraction, as in PyTorch. */
static bool to_scalar(struct number number, enum dtype dtype, struct scalar *scalar,
                      struct error *error)
{
    *scalar = (struct scalar){number.real, number.integer};
    if (dtype_is_float(made_as(dtype)))
        return true;
    bool fits = !number.is_real || fabs(number.real) < 0x1p63;
    if (fits && number.is_real)
        scalar->integer = (int64_t)number.real;
    if (fits && integer_fits(scalar->integer, dtype))
        return true;
    return fail(error, ERROR_INVALID, "%.17g does not fit in %s", number.real, dtype_name(dtype));
}

static bool infer_sized(struct builder *builder, struct node *node)
{
    const struct value *size = &node->arguments[0];
    return add_result(builder, node, size->count, read_integers(builder->arena, size));
}

/* Leaves the arguments as start, end and step. */
static bool infer_arange(struct builder *builder, struct node *node)
{
    struct value *arguments = node->arguments;
    if (arguments[0].kind == VALUE_NONE && arguments[1].kind == VALUE_NONE)
        return fail(builder->error, ERROR_INVALID, "end is missing");
    if (arguments[0].kind == VALUE_NONE || arguments[1].kind == VALUE_NONE) {
        arguments[1] = arguments[arguments[1].kind != VALUE_NONE];
        arguments[0] = (struct value){.kind = VALUE_NUMBER};
    }
    if (arguments[2].kind == VALUE_NONE)
        arguments[2] = (struct value){.kind = VALUE_NUMBER, .number = {false, 1, 1}};
    const struct number start = arguments[0].number;
    const struct number end = arguments[1].number;
    const struct number step = arguments[2].number;
    if (step.real == 0)
        return fail(builder->error, ERROR_INVALID, "step cannot be 0");
    bool is_real = start.is_real || end.is_real || step.is_real;
    long double span = is_real ? end.real - start.real : (long double)end.integer - start.integer;
    long double steps = is_real ? (double)span / step.real : span / step.integer;
    if (!(steps >= 0 && steps <= MAX_TENSOR_BYTES))
        return fail(builder->error, ERROR_INVALID, "steps of %g from %g do not reach %g%s",
                    step.real, start.real, end.real, steps > 0 ? " soon enough" : "");
    int64_t count = (int64_t)ceill(steps);
    if (!add_result(builder, node, 1, &count))
        return false;
    enum dtype dtype = node->results[0]->layout.dtype;
    if (!dtype_is_float(made_as(dtype)) &&
        (start.real != trunc(start.real) || step.real != trunc(step.real)))
        return fail(builder->error, ERROR_INVALID, "start and step must be whole numbers for %s",
                    dtype_name(dtype));
    struct scalar last;
    return dtype == DTYPE_I64 || count == 0 ||
           to_scalar((struct number){true, 0, start.real + step.real * (double)(count - 1)}, dtype,
                     &last, builder->error);
}

static bool infer_literal(struct builder *builder, struct node *node)
{
    int64_t extent[MAX_DIMS + 1] = {0};
    size_t dims = 0;
    for (const struct value *value = &node->arguments[0];
         value->kind == VALUE_LIST && dims <= MAX_DIMS; value = value->items) {
        extent[dims++] = (int64_t)value->count;
        if (value->count == 0)
            break;
    }
    if (!add_result(builder, node, dims, extent))
        return false;
    int64_t entries = 1;
    for (size_t d = 0; d < dims; d++)
        entries *= max64(extent[d], 1);
    if (entries > MAX_LITERAL_ELEMENTS)
        return fail(builder->error, ERROR_INVALID, "it has over %d elements; bind it as an input",
                    MAX_LITERAL_ELEMENTS);
    /* A few named lists can stand for many entries, and flatten() visits each at every depth. */
    return builder_spend(builder, 8 * dims * entries);
}

/* Writes the numbers in row-major order, as f64 or i64. */
static bool flatten(const struct value *value, const struct layout *layout, int dim, char **next,
                    struct error *error)
{
    const struct shape *shape = &layout->shape;
    bool is_row = dim < shape->dims;
    if (value->kind != (is_row ? VALUE_LIST : VALUE_NUMBER) ||
        (is_row && (int64_t)value->count != shape->extent[dim]))
        return fail(error, ERROR_INVALID,
                    "the data must be numbers in lists of equal length: it starts as %s, but an "
                    "entry at depth %d differs",
                    shape_text(shape).text, dim);
    for (size_t i = 0; is_row && i < value->count; i++)
        if (!flatten(&value->items[i], layout, dim + 1, next, error))
            return false;
    if (is_row)
        return true;
    struct scalar scalar;
    if (!to_scalar(value->number, layout->dtype, &scalar, error))
        return false;
    *next = mempcpy(
        *next, dtype_is_float(made_as(layout->dtype)) ? (void *)&scalar.real : &scalar.integer, 8);
    return true;
}

static bool write_literal(struct builder *builder, const struct node *node, struct tensor *tensor)
{
    const struct layout *layout = &tensor->layout;
    const struct box whole = box_whole(&layout->shape);
    size_t bytes = 8 * box_volume(&whole);
    char *data = arena_allocate(builder->arena, 1, bytes);
    char *next = data;
    if (!flatten(&node->arguments[0], &node->results[0]->layout, 0, &next, builder->error))
        return false;
    for (int member = 0; member < layout->placement->size; member++) {
        if (layout_shard_bytes(layout, member) == 0)
            continue;
        struct part constant =
            part_of_buffer(builder, tensor->parts[member].rank, WIRE__BUFFER__KIND__CONSTANT, 0,
                           dtype_is_float(layout->dtype) ? DTYPE_F64 : DTYPE_I64, &layout->shape);
        builder_spend(builder, bytes); /* each rank's plan gets a copy */
        part_buffer(builder, &constant)->data = (ProtobufCBinaryData){bytes, (uint8_t *)data};
        constant = part_slice(&constant, &whole, tensor_box(tensor, member));
        emit_copy(builder, &tensor->parts[member], &constant);
    }
    return true;
}

static bool write_fill(struct builder *builder, const struct node *node, struct tensor *tensor)
{
    const struct layout *layout = &tensor->layout;
    const struct value *arguments = node->arguments;
    enum constructor constructor = node->op->variant;
    enum dtype dtype = node->results[0]->layout.dtype;
    struct fill_source source = {.first = {constructor == ONES, constructor == ONES}};
    if (constructor == RAND || constructor == RANDN) {
        source =
            fill_of_draw(builder, constructor == RAND ? FILL_UNIFORM : FILL_NORMAL, &arguments[1]);
    } else if (constructor == ARANGE) {
        source.kind = FILL_RANGE;
        if (!to_scalar(arguments[0].number, dtype, &source.first, builder->error) ||
            !to_scalar(arguments[2].number, layout->dtype, &source.step, builder->error))
            return false;
    } else if (constructor == FULL &&
               !to_scalar(arguments[1].number, dtype, &source.first, builder->error)) {
        return false;
    }
    for (int member = 0; member < layout->placement->size; member++)
        if (layout_shard_bytes(layout, member) > 0)
            emit_fill(builder, &source, &tensor->parts[member], tensor_box(tensor, member),
                      &layout->shape);
    return true;
}

static bool lower_constructor(struct builder *builder, struct node *node)
{
    const struct value *given = argument_of(node, PARAMETER_PLACEMENT);
    struct layout layout = node_layout(node, 0);
    if (!layout_place(builder, &layout, given->kind == VALUE_NONE ? NULL : given->rules))
        return false;
    struct layout plain = layout;
    plain.placement = placement_without_terms(builder->arena, layout.placement);
    plain.dtype = made_as(layout.dtype);
    struct tensor *tensor = tensor_allocate(builder, &plain);
    if (!(node->op->variant == LITERAL ? write_literal : write_fill)(builder, node, tensor))
        return false;
    node_set_result(node, 0,
                    reshard_now(builder, tensor_cast(builder, tensor, layout.dtype), &layout));
    return true;
}

// clang-format off
#define SIZE {"size", PARAMETER_INTEGERS}
#define SEED {"seed", PARAMETER_INTEGER, KEYWORD}
#define OPTIONS {"dtype", PARAMETER_DTYPE, KEYWORD}, {"placement", PARAMETER_PLACEMENT, KEYWORD}
// clang-format on

const struct op constructor_ops[] = {
    {"tensor", {{"data", PARAMETER_DATA}, OPTIONS}, infer_literal, lower_constructor, LITERAL},
    {"zeros", {SIZE, OPTIONS}, infer_sized, lower_constructor, ZEROS},
    {"ones", {SIZE, OPTIONS}, infer_sized, lower_constructor, ONES},
    {"full",
     {SIZE, {"fill_value", PARAMETER_NUMBER}, OPTIONS},
     infer_sized,
     lower_constructor,
     FULL},
    {"rand", {SIZE, SEED, OPTIONS}, infer_sized, lower_constructor, RAND},
    {"randn", {SIZE, SEED, OPTIONS}, infer_sized, lower_constructor, RANDN},
    {"arange",
     {{"start", PARAMETER_NUMBER, OPTIONAL},
      {"end", PARAMETER_NUMBER, OPTIONAL},
      {"step", PARAMETER_NUMBER, OPTIONAL},
      OPTIONS},
     infer_arange,
     lower_constructor,
     ARANGE},
    {NULL},
};
