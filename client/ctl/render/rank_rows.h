/* Ranks that differ in nothing that calls for attention share a row of `status`. All memory is the
 * arena's. */
#ifndef CLIENT_CTL_RENDER_RANK_ROWS_H
#define CLIENT_CTL_RENDER_RANK_ROWS_H

#include <tshard.h>

#include "client/ctl/render/table.h"

struct folds {
    struct fold *items;
    size_t count;
};

/* Folds the ranks that are ready, or those that are not. With `whole`, each gets its own row. */
struct folds folds_make(struct arena *arena, const tshard_cluster_info *cluster, bool ready,
                        bool whole);
struct table table_of_ready(struct arena *arena, struct folds folds, bool whole);
struct table table_of_down(struct arena *arena, struct folds folds, bool whole);
/* Names the ranks of the folds from `first` on, as in "ranks 9,17". */
const char *folds_rest_text(struct arena *arena, struct folds folds, size_t first);

#endif
