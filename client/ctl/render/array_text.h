/* The elements of a tensor as text on stdout. A float is written with the fewest digits that
 * give it back in its own type. */
#ifndef CLIENT_CTL_RENDER_ARRAY_TEXT_H
#define CLIENT_CTL_RENDER_ARRAY_TEXT_H

#include <tshard.h>

/* Nested lists, whole, with no newline. "nan", "inf" and "-inf" are strings, and a complex number
 * is [real, imaginary]. */
void values_print_json(const tshard_result_info *type, const void *data);
/* Aligned rows, as NumPy prints them: a large tensor shows only its edges. */
void values_print(const tshard_result_info *type, const void *data);

#endif
