/* The folders in which saves are staged, and the removal of those that a crash has left.
 *
 * An agent holds a lock on each folder that it has staged. On a shared file system other hosts may
 * not see that lock, so the folder also has a mark with the kernel's boot id: an unlocked folder
 * with this kernel's mark is surely abandoned, and any other only once it is old. */
#ifndef AGENT_CHECKPOINT_STAGING_FOLDER_H
#define AGENT_CHECKPOINT_STAGING_FOLDER_H

#include <stdbool.h>

/* The name of the empty file that marks this kernel's folders. */
struct boot_mark {
    char name[64];
};

struct boot_mark boot_mark_make(void);
bool is_staging_name(const char *name);

/* Makes, locks and marks a folder. The lock lasts until the caller closes the descriptor, which is
 * -1 on failure, with errno set. */
int staging_folder_make(int parent, const char *name, const struct boot_mark *mark);
void staging_folder_remove(int parent, const char *name);
/* Removes the abandoned staging folders in `parent`. */
void staging_folders_sweep(int parent, const struct boot_mark *mark);

#endif
