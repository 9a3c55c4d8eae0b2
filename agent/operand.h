/* The address of an operand, and parts of one. Both back ends use these. */
#ifndef AGENT_OPERAND_H
#define AGENT_OPERAND_H

#include "agent/backend.h"

static inline char *operand_data(const struct operand *operand)
{
    if (!operand->buffer)
        return NULL;
    return operand->buffer->data + operand->view.offset * dtype_size(operand->view.dtype);
}

static inline void operand_narrow(struct operand *operand, int dim, int64_t start, int64_t count)
{
    operand->view.offset += start * operand->view.stride[dim];
    operand->view.shape.extent[dim] = count;
}

#endif
