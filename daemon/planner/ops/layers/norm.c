/* Normalizations. Each is reductions and elementwise ops, so over a split dim only statistics move.
 * Their gradients are written out, which keeps fewer tensors alive and takes fewer passes. */
#include <math.h>

#include "daemon/planner/graph/arguments.h"
#include "daemon/planner/graph/factors.h"

static bool infer_normalize(struct planner *planner, struct node *node)
{
    const struct tensor *input = node->arguments[0].tensor;
    unsigned dims;
    if (isnan(node->arguments[1].number.real))
        return fail(planner->error, ERROR_INVALID, "p is nan; it must be a number, inf or -inf");
    if (!read_dims(&node->arguments[2], input, &dims, planner->error))
        return false;
    node->factors = factors_with_whole(planner->arena, 1, input->shape.dims, dims);
    return true;
}

/* This serves layer_norm and rms_norm, whose variant is the position of eps. */
static bool infer_trailing(struct planner *planner, struct node *node)
{
    struct error *error = planner->error;
    const struct shape *input = argument_shape(node, 0);
    const struct value *list = &node->arguments[1];
    struct shape shape;
    if (!shape_make(&shape, argument_dtype(node, 0), list->count,
                    read_integers(planner->arena, list), error))
        return false;
    bool matches = shape.dims > 0 && shape.dims <= input->dims;
    for (int d = 0; matches && d < shape.dims; d++)
        matches = shape.extent[d] == input->extent[input->dims - shape.dims + d];
    if (!matches)
        return fail(error, ERROR_INVALID,
                    "%s is %s but normalized_shape is %s; it must be one or more of the last dims",
                    argument_label(node, 0), shape_text(input).text, shape_text(&shape).text);
    for (int p = 2; p < node->op->variant; p++)
        if (!require_shape(node, p, &shape, 0, error))
            return false;
    int first = input->dims - shape.dims;
    define_dims(planner, node, "axes", input->dims, ~0U << first);
    node->factors =
        factors_with_whole(planner->arena, node->op->variant - 1, input->dims, ~0U << first);
    double eps = argument_dtype(node, 0) == DTYPE_F64 ? 0x1p-52 : 0x1p-23;
    if (!argument_is_given(node, node->op->variant))
        node_define(planner, node, "eps", value_of_number(number_of_real(eps)));
    return true;
}

enum {
    INPUT,
    RUNNING_MEAN,
    RUNNING_VAR,
    WEIGHT,
    BIAS,
    TRAINING
};

#define BATCH_NORM_STATISTICS                                                                      \
    "x = widen(reduced(input));"                                                                   \
    "centre = if(training, reduced(mean(x, axes, true)), reshape(widen(running_mean), channel));"  \
    "c = x - centre;"                                                                              \
    "variance = if(training, reduced(mean(square(c), axes, true)),"                                \
    "              reshape(widen(running_var), channel));"                                         \
    "r = rsqrt(variance + eps);"                                                                   \
    "gain = if(given(weight), r * reshape(widen(weight), channel), r);"                            \
    "y = (x - centre) * gain;"                                                                     \
    "y = cast(if(given(bias), y + reshape(widen(bias), channel), y), dtype(input));"

static const char batch_norm_tracking[] =
    BATCH_NORM_STATISTICS "total = count(x, axes); unbiased = variance * (total / (total - 1));"
                          "m = widen(running_mean) * (1 - momentum) + flatten(centre) * momentum;"
                          "v = widen(running_var) * (1 - momentum) + flatten(unbiased) * momentum;"
                          "return y, place_like(cast(m, dtype(running_mean)), running_mean),"
                          "          place_like(cast(v, dtype(running_var)), running_var)";

static bool infer_batch_norm(struct planner *planner, struct node *node)
{
    struct error *error = planner->error;
    const struct shape *input = argument_shape(node, INPUT);
    bool training = node->arguments[TRAINING].number.integer;
    bool tracks = argument_is_given(node, RUNNING_MEAN);
    bool is_empty = shape_volume(input) == 0;
    if (input->dims < 2 && !is_empty)
        return refuse_shape(node, INPUT, "it must be [N, C, ...]", error);
    if (tracks != argument_is_given(node, RUNNING_VAR) || (!tracks && !training))
        return fail(error, ERROR_INVALID,
                    "give both running_mean and running_var; with training=true both may be none");
    struct shape channel = {1, {input->extent[input->dims > 1]}};
    for (int p = RUNNING_MEAN; p <= BIAS; p++)
        if (!require_shape(node, p, &channel, INPUT, error))
            return false;
    if (training && !is_empty && shape_volume(input) == input->extent[1])
        return refuse_shape(node, INPUT, "training needs more than one value in each channel",
                            error);
    while (channel.dims < input->dims - 1)
        channel.extent[channel.dims++] = 1;
    define_shape(planner, node, "channel", &channel);
    /* The statistics of training are over all dims but the channels', which is `b`. */
    define_dims(planner, node, "axes", input->dims, ~2U);
    const struct factor_word word = factor_word(input->dims, training ? ~2U : 0, MARK_WHOLE);
    if (!is_empty)
        node->factors = arena_format(planner->arena, "%s,b,b,b,b->%s", word.text, word.text);
    if (training && tracks)
        node->definition = is_empty ? BATCH_NORM_STATISTICS "return y, running_mean, running_var"
                                    : batch_norm_tracking;
    return true;
}

static const char vector_norm[] = "if(p == 2, sqrt(sum(square(input), dim, true)),"
                                  "if(p == 0, sum(input != 0, dim, true, dtype=dtype(input)),"
                                  "if(p == inf, amax(abs(input), dim, true),"
                                  "if(p == -inf, amin(abs(input), dim, true),"
                                  "   pow(sum(pow(abs(input), p), dim, true), 1 / p)))))";

static const char normalize[] = "x = reduced(input); norm = vector_norm(x, p, dim); divisor = "
                                "clamp(norm, eps); y = x / divisor; y";

/* `slope` is the gradient of the norm, which does not count where eps has taken its place. */
static const char normalize_gradient[] =
    "g = reduced(grad); pull = where(norm > eps, sum(g * y, dim, true), 0);"
    "top = where(abs(x) == norm, y, 0);"
    "slope = if(p == 2, y, if(abs(p) == inf, top / clamp(sum(abs(top), dim, true), 1),"
    "                         where(y == 0, 0, pow(abs(y), p) / y)));"
    "if(p == 0, g, g - pull * slope) / divisor";

// clang-format off
#define NORMALIZED_SHAPE {"normalized_shape", PARAMETER_INTEGERS}
#define SCALE {"weight", PARAMETER_FLOATING, OPTIONAL, .gradient = "g * n"}
// clang-format on

const struct op norm_ops[] = {
    {"normalize",
     {{"input", PARAMETER_FLOATING, .gradient = normalize_gradient},
      {"p", PARAMETER_NUMBER, OPTIONAL, "2"},
      {"dim", PARAMETER_INTEGERS, OPTIONAL, "1"},
      {"eps", PARAMETER_NUMBER, OPTIONAL, "1e-12", .varies = true}},
     infer_normalize,
     .definition = normalize,
     .widens = true},
    {"vector_norm",
     {{"input", PARAMETER_FLOATING}, {"p", PARAMETER_NUMBER}, {"dim", PARAMETER_INTEGERS}},
     .definition = vector_norm,
     .is_internal = true},
    {"layer_norm",
     {{"input", PARAMETER_FLOATING,
       .gradient = "h = if(given(weight), g * weight, g);"
                   "shift = mean(h, axes, true); slope = mean(h * n, axes, true);"
                   "(h - shift - n * slope) * r"},
      NORMALIZED_SHAPE,
      SCALE,
      {"bias", PARAMETER_FLOATING, OPTIONAL, .gradient = "g"},
      {"eps", PARAMETER_NUMBER, OPTIONAL, "1e-5", .varies = true}},
     infer_trailing,
     .variant = 4,
     .definition = "x = reduced(input); c = x - mean(x, axes, true);"
                   "r = rsqrt(mean(square(c), axes, true) + eps); n = c * r;"
                   "y = if(given(weight), n * weight, n);"
                   "cast(if(given(bias), y + bias, y), dtype(x))",
     .backward = "g = reduced(grad)",
     .widens = true},
    {"rms_norm",
     {{"input", PARAMETER_FLOATING,
       .gradient = "h = if(given(weight), g * weight, g); (h - n * mean(h * n, axes, true)) * r"},
      NORMALIZED_SHAPE,
      SCALE,
      {"eps", PARAMETER_NUMBER, OPTIONAL, .varies = true}},
     infer_trailing,
     .variant = 3,
     .definition = "x = reduced(input); r = rsqrt(mean(square(x), axes, true) + eps); n = x * r;"
                   "cast(if(given(weight), n * weight, n), dtype(x))",
     .backward = "g = reduced(grad)",
     .widens = true},
    {"batch_norm",
     {{"input", PARAMETER_FLOATING,
       .gradient = "if(training, g - (shift + n * slope) / count(x, axes), g) * gain"},
      {"running_mean", PARAMETER_FLOATING, OPTIONAL},
      {"running_var", PARAMETER_FLOATING, OPTIONAL},
      {"weight", PARAMETER_FLOATING, OPTIONAL,
       .gradient = "if(numel(x), flatten(slope), zeros_like(weight))"},
      {"bias", PARAMETER_FLOATING, OPTIONAL,
       .gradient = "if(numel(x), flatten(shift), zeros_like(bias))"},
      {"training", PARAMETER_BOOLEAN, OPTIONAL, "false"},
      {"momentum", PARAMETER_NUMBER, OPTIONAL, "0.1", .varies = true},
      {"eps", PARAMETER_NUMBER, OPTIONAL, "1e-5", .varies = true}},
     infer_batch_norm,
     .definition = BATCH_NORM_STATISTICS "y",
     .backward = "g = widen(reduced(grad)); n = (x - centre) * r;"
                 "shift = reduced(sum(g, axes, true)); slope = reduced(sum(g * n, axes, true))",
     .result_count = 3,
     .results_with = {"training", "running_mean"}},
    {NULL},
};
