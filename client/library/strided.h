/* Copies the elements of a box between two layouts in host memory. */
#ifndef CLIENT_LIBRARY_STRIDED_H
#define CLIENT_LIBRARY_STRIDED_H

#include "proto/tensor/view.h"

/* The views have one type and shape, and do not overlap. Nothing needs to be aligned. */
void strided_copy(void *to, const struct view *to_view, const void *from,
                  const struct view *from_view);

#endif
