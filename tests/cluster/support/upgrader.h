/* A thread that drains and undrains one node after another, whatever fails meanwhile. */
#ifndef TESTS_CLUSTER_SUPPORT_UPGRADER_H
#define TESTS_CLUSTER_SUPPORT_UPGRADER_H

/* On "node-a" and those that follow it. A change that takes `hang_ms` fails the test. */
void upgrader_start(int nodes, int hang_ms);
/* Waits until a drain has succeeded and no node is drained. Gives how many have. */
int upgrader_stop(void);

#endif
