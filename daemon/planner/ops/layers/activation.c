/* The elementwise ops that are made of others. Those with gradients of their own have them for
 * PyTorch's rule at a tie, or so that the backward pass keeps fewer tensors alive. */
#include <string.h>

#include "daemon/planner/graph/arguments.h"

static bool check_gelu(struct planner *planner, struct node *node)
{
    const char *approximate = node->arguments[1].string;
    return strcmp(approximate, "none") == 0 || strcmp(approximate, "tanh") == 0 ||
           fail(planner->error, ERROR_INVALID,
                "approximate is \"%.60s\", but must be \"none\" or \"tanh\"", approximate);
}

static bool check_dropout(struct planner *planner, struct node *node)
{
    const struct number p = node->arguments[1].number;
    return number_is_between(planner, p, 0, 1) ||
           fail(planner->error, ERROR_INVALID, "p is %g, but must be from 0 to 1", p.real);
}

// clang-format off
#define INPUT_WITH(text) {"input", PARAMETER_OPERAND, .gradient = (text), .varies = true}
#define INPUT INPUT_WITH(NULL)
#define OTHER {"other", PARAMETER_OPERAND, .varies = true}
#define INPLACE {"inplace", PARAMETER_FALSE, OPTIONAL}
#define BOUND(name, text) {name, PARAMETER_OPERAND, OPTIONAL, .gradient = (text), .varies = true}
#define CLAMPED \
    "if(given(max), minimum(if(given(min), maximum(input, min), input), max), maximum(input, min))"
#define ROOT_OF_HALF "0.7071067811865476"
#define ROOT_OF_TWO_OVER_PI "0.7978845608028654"
#define GELU_CURVE \
    "curve = if(approximate == 'none', erf(input * " ROOT_OF_HALF ")," \
    "           tanh(" ROOT_OF_TWO_OVER_PI " * (input + 0.044715 * input * input * input)));"

const struct op activation_ops[] = {
    {"neg", {INPUT}, .definition = "-input"},
    {"square", {INPUT_WITH("grad * (2 * input)")},
     .definition = "is_bool = if(is_tensor(input), dtype(input) == bool, false);"
                   "input * if(is_bool, cast(input, i64), input)"},
    {"rsqrt", {INPUT_WITH("-0.5 * grad * result * result * result")},
     .definition = "1 / sqrt(input)", .widens = true},
    {"relu", {INPUT_WITH("where(result <= 0, 0, grad)"), INPLACE},
     .definition = "maximum(input, 0)"},
    {"leaky_relu",
     {{"input", PARAMETER_FLOATING},
      {"negative_slope", PARAMETER_NUMBER, OPTIONAL, "0.01", .varies = true}, INPLACE},
     .definition = "where(input > 0, input, input * negative_slope)"},
    {"sigmoid", {INPUT_WITH("grad * (1 - result) * result")},
     .definition = "1 / (1 + exp(-1.0 * input))", .widens = true},
    {"silu",
     {{"input", PARAMETER_FLOATING,
       .gradient = "s = sigmoid(input); grad * s * (1 + input * (1 - s))"},
      INPLACE},
     .definition = "input / (1 + exp(-input))", .widens = true},
    {"gelu",
     {{"input", PARAMETER_FLOATING,
       .gradient = GELU_CURVE
           "slope = if(approximate == 'none', exp(-0.5 * input * input),"
           "           (1 - curve * curve) * (1 + 3 * 0.044715 * input * input));"
           "0.5 * grad * (1 + curve + " ROOT_OF_TWO_OVER_PI " * input * slope)"},
      {"approximate", PARAMETER_STRING, OPTIONAL, "'none'"}},
     check_gelu, .definition = GELU_CURVE "0.5 * input * (1 + curve)", .widens = true},
    {"clamp", {INPUT, BOUND("min", NULL), BOUND("max", NULL)},
     .definition = "require(given(min) + given(max), 'give min, max or both');"
                   "if(is_tensor(min) + is_tensor(max) == 0, clamp_to_numbers(input, min, max),"
                   "   if(given(min) * given(max), clamp_to_tensors(input, min, max), " CLAMPED "))"},
    /* At a bound that is a number the gradient is 0. */
    {"clamp_to_numbers",
     {INPUT_WITH("g = if(given(min), where(input > min, grad, 0), grad);"
                 "if(given(max), where(input < max, g, 0), g)"),
      BOUND("min", NULL), BOUND("max", NULL)},
     .definition = CLAMPED, .is_internal = true},
    /* A bound that is a tensor takes half of the gradient there, unless the two bounds meet. */
    {"clamp_to_tensors",
     {INPUT_WITH("where(logical_or(input < min, input > max), 0,"
                 "      where(logical_or(at_min, at_max), grad / 2, grad))"),
      BOUND("min", "where(logical_and(input < min, min <= max), grad, where(at_min, grad / 2, 0))"),
      BOUND("max", "where(logical_or(logical_and(input > max, min <= max), min > max), grad,"
                   "      where(at_max, grad / 2, 0))")},
     .backward = "at_min = logical_and(input == min, min < max);"
                 "at_max = logical_and(input == max, min < max)",
     .definition = CLAMPED, .is_internal = true},
    {"masked_fill",
     {{"input", PARAMETER_TENSOR}, {"mask", PARAMETER_TENSOR},
      {"value", PARAMETER_OPERAND, .varies = true}},
     .definition = "cast(where(mask, value, input), dtype(input))"},
    {"dropout",
     {{"input", PARAMETER_FLOATING}, {"p", PARAMETER_NUMBER, OPTIONAL, "0.5", .varies = true},
      {"training", PARAMETER_BOOLEAN, OPTIONAL, "true"}, INPLACE,
      {"seed", PARAMETER_INTEGER, KEYWORD, .varies = true}},
     check_dropout,
     .definition = "if(training * p == 0, input,"
                   "   input * (rand_like(input, seed=seed, dtype=f32) >= p)"
                   "         * if(p == 1, 0, 1 / (1 - p)))"},
    {"logical_not", {INPUT}, .definition = "input == 0"},
    {"logical_and", {INPUT, OTHER}, .definition = "minimum(input != 0, other != 0)"},
    {"logical_or", {INPUT, OTHER}, .definition = "maximum(input != 0, other != 0)"},
    {"logical_xor", {INPUT, OTHER}, .definition = "(input != 0) != (other != 0)"},
    {"widen", {INPUT}, .is_internal = true,
     .definition = "if(is_half(input), cast(input, f32), input)"},
    {NULL},
};
// clang-format on
