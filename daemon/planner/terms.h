/* The types of a partial value's terms.
 *
 * A bf16 or f16 value is the same on every placement only if it is rounded once, after its terms
 * have been combined. So a step that computes a term leaves it in f32, the layout's `rounding` says
 * to what their reduction is rounded, and no arithmetic is done on such a value term by term. Terms
 * that are exact in 16 bits, such as those of as_partial(), stay in 16 bits. */
#ifndef DAEMON_PLANNER_TERMS_H
#define DAEMON_PLANNER_TERMS_H

#include "daemon/planner/traffic/placed.h"

/* For a result that members sum: if it is partial and of a 16-bit type, gives it terms in f32. */
void layout_widen_terms(struct layout *layout);
/* Whether the value is partial, and is rounded to 16 bits when it is reduced. */
bool layout_awaits_rounding(const struct layout *layout);

/* The value that tensor_cast() gives. Among f32, bf16 and f16 a partial value stays partial, unless
 * that would take two roundings. */
const struct tensor *tensor_cast_unreduced(struct builder *builder, const struct tensor *tensor,
                                           enum dtype dtype);
/* Each term converted to the tensor's own type, for a client that asks what one member holds. */
struct tensor *tensor_show_terms(struct builder *builder, struct tensor *tensor);

#endif
