#include "tests/cluster/support/usage.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "proto/wire/wire.h"
#include "tests/cluster/support/checkpoint.h"

static pid_t listener_of(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    struct ucred peer = {0};
    int probe = socket(AF_UNIX, SOCK_STREAM, 0);
    ck_assert_int_ge(probe, 0);
    ck_assert_int_eq(connect(probe, (struct sockaddr *)&address, sizeof address), 0);
    getsockopt(probe, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    close(probe);
    return peer.pid;
}

pid_t pid_of(int rank)
{
    if (rank == THE_DAEMON)
        return listener_of(wire_ipc_path(cluster_endpoint()));
    const tshard_cluster_info *info;
    MUST(tshard_cluster_show(client, &info));
    pid_t pid = (pid_t)info->ranks[rank]->pid;
    tshard_free(info);
    return pid;
}

struct usage usage_of(pid_t pid)
{
    static const char label[] = "RssAnon:";
    struct usage usage = {.descriptors = (int)folder_count(TEXT("/proc/%d/fd", pid))};
    FILE *status = fopen(TEXT("/proc/%d/status", pid), "r");
    ck_assert_ptr_nonnull(status);
    for (char line[256]; fgets(line, sizeof line, status);)
        if (strncmp(line, label, strlen(label)) == 0)
            usage.bytes = strtoll(line + strlen(label), NULL, 10) * KIB;
    fclose(status);
    return usage;
}

void await_descriptors(pid_t pid, int most)
{
    const char *what = TEXT("process %d to have at most %d descriptors", pid, most);
    while (usage_of(pid).descriptors > most)
        keep_waiting(what);
}
