/* The cluster's metrics, in Prometheus's text format. docs/monitoring.md lists them. */
#ifndef DAEMON_SERVER_METRICS_H
#define DAEMON_SERVER_METRICS_H

#include <stdio.h>

#include "daemon/cluster/cluster.h"

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

void metrics_write(FILE *stream, struct cluster *cluster, int64_t now);

#endif
