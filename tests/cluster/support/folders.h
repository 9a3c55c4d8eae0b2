/* Removing what tests have written. Links are removed, and never followed. */
#ifndef TESTS_CLUSTER_SUPPORT_FOLDERS_H
#define TESTS_CLUSTER_SUPPORT_FOLDERS_H

void folder_empty(const char *path);
void folder_remove(const char *path);

#endif
