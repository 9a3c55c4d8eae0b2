/* Fetching what an op reads, so that a value which is read again does not travel again.
 *
 * A reduction is always remembered. A value that only moved is remembered for a short while and if
 * it is small, since a copy that is read again takes memory until then. */
#ifndef DAEMON_PLANNER_PLACEMENT_FETCH_H
#define DAEMON_PLANNER_PLACEMENT_FETCH_H

#include "daemon/planner/traffic/reshard.h"

/* reshard() to a placement that is not partial, and whose boxes cover the tensor or are all empty.
 */
const struct tensor *tensor_fetch(struct exchange *exchange, const struct tensor *source,
                                  const struct layout *layout);
/* tensor_fetch(), and run it. */
const struct tensor *tensor_fetch_now(struct builder *builder, const struct tensor *source,
                                      const struct layout *layout);
/* With any pending reduction done, and the same boxes. */
const struct tensor *tensor_reduced(struct builder *builder, const struct tensor *tensor);
/* The same, if an earlier node has done that. Else the tensor itself. */
struct tensor *tensor_as_known(struct builder *builder, struct tensor *tensor);
/* Notes a reshard of the source. */
void tensor_remember(struct builder *builder, const struct tensor *source,
                     const struct tensor *form);

/* Whether the same members hold the same boxes, whatever their terms. */
bool layouts_have_same_boxes(const struct layout *a, const struct layout *b);

#endif
