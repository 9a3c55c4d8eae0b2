/* The checks that the files of steps share. */
#ifndef AGENT_EXECUTE_STEPS_GIVEN_H
#define AGENT_EXECUTE_STEPS_GIVEN_H

#include "agent/execute/run.h"

static inline bool require(bool condition, const char *rule, struct error *error)
{
    return condition || fail(error, ERROR_PROTOCOL, "%s", rule);
}

/* Parameters count from 1. The number 0 names none, and leaves `scalar` as it is. */
static inline bool read_parameter(const struct run *run, uint32_t number, struct scalar *scalar,
                                  struct error *error)
{
    if (!require(number <= run->request->n_parameters, "the run lacks a parameter", error))
        return false;
    if (number) {
        const Wire__Scalar *parameter = run->request->parameters[number - 1];
        *scalar = (struct scalar){parameter->real, parameter->integer};
    }
    return true;
}

static inline bool read_scalar(const struct run *run, const Wire__Scalar *message,
                               struct scalar *scalar, struct error *error)
{
    *scalar = message ? (struct scalar){message->real, message->integer} : (struct scalar){0};
    return !message || read_parameter(run, message->parameter, scalar, error);
}

static inline bool dense_operand(struct run *run, const Wire__View *view, enum use use,
                                 struct operand *operand, struct error *error)
{
    return run_operand(run, view, use, operand, error) &&
           require(view_is_dense(&operand->view), "a view is not dense", error);
}

static inline bool share_arithmetic(const struct view *a, const struct view *b, struct error *error)
{
    return require(a->dtype == b->dtype && dtype_is_arithmetic(a->dtype),
                   "the views are not of one arithmetic type", error);
}

static inline bool share_shape(const struct view *a, const struct view *b, struct error *error)
{
    return require(shape_equal(&a->shape, &b->shape), "the shapes differ", error);
}

#endif
