/* Checks the loopback interface as NCCL does, and works around a host's faults without changing it.
 *
 *   host_setup check-lo                 fails, and says why, if NCCL could not use lo
 *   host_setup private-lo COMMAND...    runs the command on a network of its own, with lo up
 *   host_setup private-shm COMMAND...   runs it with a /dev/shm of its own, of 16 GiB */
#include <err.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <unistd.h>

/* NCCL takes only an interface that is running, and never IPv6's loopback address. */
static void check_loopback(void)
{
    struct ifaddrs *all, *found;
    if (getifaddrs(&all) != 0)
        err(1, "cannot list the interfaces");
    for (found = all; found; found = found->ifa_next)
        if (strcmp(found->ifa_name, "lo") == 0 && found->ifa_flags & IFF_RUNNING &&
            found->ifa_addr && found->ifa_addr->sa_family == AF_INET)
            break;
    if (!found)
        errx(1, "lo is down, or has no IPv4 address");
    struct sockaddr address = *found->ifa_addr;
    freeifaddrs(all);
    int listener = socket(AF_INET, SOCK_STREAM, 0), caller = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(caller, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){5}, sizeof(struct timeval));
    if (bind(listener, &address, sizeof address) != 0 || listen(listener, 1) != 0 ||
        getsockname(listener, &address, &(socklen_t){sizeof address}) != 0 ||
        connect(caller, &address, sizeof address) != 0)
        err(1, "lo carries no connection");
}

static void write_setting(const char *path, const char *text)
{
    int file = open(path, O_WRONLY | O_CLOEXEC);
    if (file < 0 || write(file, text, strlen(text)) < 0)
        err(1, "%s", path);
    close(file);
}

/* A user who may not make the namespace directly keeps their IDs in a user namespace. */
static void enter_namespace(int kind)
{
    char user[32], group[32];
    snprintf(user, sizeof user, "%u %u 1", geteuid(), geteuid());
    snprintf(group, sizeof group, "%u %u 1", getegid(), getegid());
    if (unshare(kind) == 0)
        return;
    if (unshare(CLONE_NEWUSER | kind) != 0)
        err(1, "cannot make a namespace");
    write_setting("/proc/self/setgroups", "deny");
    write_setting("/proc/self/uid_map", user);
    write_setting("/proc/self/gid_map", group);
}

static void make_private_loopback(void)
{
    enter_namespace(CLONE_NEWNET);
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK};
    if (ioctl(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), SIOCSIFFLAGS, &request) != 0)
        err(1, "cannot bring lo up");
}

static void make_private_shared_memory(void)
{
    enter_namespace(CLONE_NEWNS);
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount("tmpfs", "/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, "size=16g") != 0)
        err(1, "cannot mount /dev/shm");
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "check-lo") == 0) {
        check_loopback();
        return 0;
    }
    if (argc > 2 && strcmp(argv[1], "private-lo") == 0)
        make_private_loopback();
    else if (argc > 2 && strcmp(argv[1], "private-shm") == 0)
        make_private_shared_memory();
    else
        errx(2, "usage: host_setup check-lo | private-lo COMMAND... | private-shm COMMAND...");
    execvp(argv[2], argv + 2);
    err(127, "%s", argv[2]);
}
