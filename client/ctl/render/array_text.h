/* Prints the elements of a tensor on stdout. A float is written with the fewest digits that
 * give it back in its own type. */
#ifndef CLIENT_CTL_RENDER_ARRAY_TEXT_H
#define CLIENT_CTL_RENDER_ARRAY_TEXT_H

#include <tshard.h>

/* Prints every element in nested lists, with no newline. "nan", "inf" and "-inf" are strings, and a
 * complex number is [real, imaginary]. */
void array_print_json(const tshard_result_info *type, const void *data);
/* Prints aligned rows as NumPy does, so a large tensor shows only its edges. */
void array_print(const tshard_result_info *type, const void *data);

#endif
