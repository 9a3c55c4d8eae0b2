/* Ranks that differ in nothing that calls for attention share a row of `status`. All memory is the
 * arena's. */
#ifndef CLIENT_CTL_RENDER_RANK_ROWS_H
#define CLIENT_CTL_RENDER_RANK_ROWS_H

#include "client/ctl/common/command.h"
#include "client/ctl/render/table.h"

struct folds {
    struct fold *items;
    size_t count;
};

/* Of the ranks that are ready, or of those that are not. With `whole`, each has its own. */
struct folds folds_make(struct arena *arena, const tshard_cluster_info *cluster, bool ready,
                        bool whole);
struct table table_of_ready(struct arena *arena, struct folds folds, bool whole);
struct table table_of_down(struct arena *arena, struct folds folds, bool whole);
/* "ranks 9,17", of the folds from `first` on. */
const char *folds_rest_text(struct arena *arena, struct folds folds, size_t first);

/* In the order of strverscmp(), and without repeats. */
void words_sort_unique(struct words *words);

#endif
