/* What `status` draws: the whole cluster, folded and cut to fit one screen. */
#ifndef CLIENT_CTL_RENDER_OVERVIEW_H
#define CLIENT_CTL_RENDER_OVERVIEW_H

#include <stdbool.h>
#include <tshard.h>

/* If it is to be `whole`, nothing is folded or left out. */
void overview_print(const tshard_cluster_info *cluster, bool whole);

#endif
