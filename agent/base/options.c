#include "agent/base/options.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "agent/base/endpoint.h"
#include "proto/base/log.h"
#include "proto/base/units.h"
#include "proto/process/flags.h"
#include "proto/process/host.h"
#include "proto/process/startup.h"

enum {
    MAX_DEVICE_INDEX = 1023,
};

enum {
    FLAG_DAEMON = 256,
    FLAG_DEVICE,
    FLAG_NAME,
    FLAG_NODE,
    FLAG_MEMORY,
    FLAG_THREADS,
    FLAG_DATA_DIR,
    FLAG_LISTEN,
    FLAG_ADVERTISE,
    FLAG_INTERFACE,
    FLAG_SPARE,
    FLAG_KEYS,
    FLAG_INSECURE,
    FLAG_LOG_LEVEL,
    FLAG_COUNT_DEVICES,
};

static const struct argp_option flags[] = {
    {"daemon", FLAG_DAEMON, "ENDPOINT", 0,
     "Where tshardd listens: ipc://PATH or tcp://HOST:PORT (default: " WIRE_SYSTEM_ENDPOINT ")"},
    {"device", FLAG_DEVICE, "DEVICE", 0, "cpu or cuda:N (required)"},
    {"name", FLAG_NAME, "NAME", 0,
     "Keeps this agent's rank across restarts (default: host and device, as in gpu07-cuda0)"},
    {"node", FLAG_NODE, "NAME", 0, "The host that this agent counts as on (default: host name)"},
    {"memory", FLAG_MEMORY, "SIZE", 0,
     "The most that tensors may take, such as 100MiB (default: what the device has to spare)"},
    {"threads", FLAG_THREADS, "N", 0,
     "For arithmetic on the CPU (default: one for each core that the agent may use)"},
    {"data-dir", FLAG_DATA_DIR, "DIR...", 0,
     "A folder under which checkpoints may be read and written; may repeat (default: none)"},
    {"listen", FLAG_LISTEN, "ENDPOINT", 0,
     "Where clients read and write bulk data (default: the way that the daemon is reached)"},
    {"advertise", FLAG_ADVERTISE, "HOST", 0, "The host name or address that clients connect to"},
    {"interface", FLAG_INTERFACE, "NIC", 0,
     "The network interface for traffic between ranks (default: lo without TCP; else the data "
     "socket's for cpu, and NCCL's choice for cuda)"},
    {"spare", FLAG_SPARE, NULL, 0,
     "Join no group, and take the place of a rank that dies or is drained"},
    {"keys", FLAG_KEYS, "DIR", 0, "The folder that `tshardctl keygen agent` made, for TCP"},
    {"insecure", FLAG_INSECURE, NULL, 0, "Allow TCP without keys: open to all, and not encrypted"},
    {"log-level", FLAG_LOG_LEVEL, "LEVEL", 0, "error, warning, info (default) or debug"},
    {"count-devices", FLAG_COUNT_DEVICES, "KIND", 0,
     "Print how many cpu or cuda devices can be opened, then the default --memory of each, and "
     "exit"},
    {0}};

static struct arena strings;

static bool parse_number(const char *text, int least, int most, int *number)
{
    char *end;
    long value = strtol(text, &end, 10);
    *number = (int)value;
    return isdigit((unsigned char)*text) && !*end && value >= least && value <= most;
}

static void settle_device(struct options *options, struct argp_state *state)
{
    const char *device = options->device ? options->device : "";
    if (strcmp(device, "cpu") == 0) {
        options->backend = "cpu";
    } else if (strncmp(device, "cuda:", 5) == 0 &&
               parse_number(device + 5, 0, MAX_DEVICE_INDEX, &options->device_index)) {
        options->backend = "cuda";
        options->device = arena_format(&strings, "cuda:%d", options->device_index);
    } else {
        argp_error(state, "--device must be cpu, or cuda:N such as cuda:0");
    }
}

static void settle_names(struct options *options, struct argp_state *state)
{
    struct utsname host;
    uname(&host);
    if (!options->node)
        options->node = arena_string(&strings, host.nodename);
    if (!options->name && strcmp(options->device, "cpu") == 0)
        options->name = arena_format(&strings, "%s-cpu", host.nodename);
    if (!options->name)
        options->name = arena_format(&strings, "%s-cuda%d", host.nodename, options->device_index);
    if (!*options->name || !*options->node || strlen(options->name) > MAX_NAME_BYTES ||
        strlen(options->node) > MAX_NAME_BYTES)
        argp_error(state, "--name and --node must have 1 to %d bytes", MAX_NAME_BYTES);
}

/* NCCL takes a list of interfaces, and uses those that the host has. */
static bool has_interface(const struct options *options)
{
    const char *separators = strcmp(options->backend, "cuda") == 0 ? "," : "";
    for (char *rest = arena_string(&strings, options->interface); rest;)
        if (if_nametoindex(strsep(&rest, separators)))
            return true;
    return false;
}

static void settle_network(struct options *options, struct argp_state *state)
{
    struct error error;
    if (!wire_check_endpoint(options->daemon, &options->access, &error) ||
        (options->listen && !wire_check_endpoint(options->listen, &options->access, &error)))
        argp_error(state, "%s", error.message);
    if (options->advertise && wire_ipc_path(options->listen ? options->listen : options->daemon))
        argp_error(state, "--advertise is for TCP; add --listen tcp://HOST:PORT");
    /* UCX and NCCL would start, and only later find no way to other hosts. */
    if (options->interface && !has_interface(options))
        argp_error(state, "there is no network interface named \"%s\"; `ip link` lists them",
                   options->interface);
}

static error_t parse_flag(int key, char *argument, struct argp_state *state)
{
    struct options *options = state->input;
    struct error error;
    switch (key) {
    case FLAG_DAEMON:
        options->daemon = argument;
        break;
    case FLAG_DEVICE:
        options->device = argument;
        break;
    case FLAG_NAME:
        options->name = argument;
        break;
    case FLAG_NODE:
        options->node = argument;
        break;
    case FLAG_MEMORY:
        if (!size_parse(argument, &options->memory, &error))
            argp_error(state, "--memory: %s", error.message);
        if (options->memory == 0)
            argp_error(state, "--memory must be more than 0");
        break;
    case FLAG_THREADS:
        if (!parse_number(argument, 1, MAX_AGENT_THREADS, &options->threads))
            argp_error(state, "--threads must be from 1 to %d", MAX_AGENT_THREADS);
        break;
    case FLAG_DATA_DIR:
        if (!*argument)
            argp_error(state, "--data-dir is empty");
        *ARENA_APPEND(&strings, options->data_dirs.paths, options->data_dirs.count) = argument;
        break;
    case FLAG_LISTEN:
        options->listen = argument;
        break;
    case FLAG_ADVERTISE:
        options->advertise = argument;
        break;
    case FLAG_INTERFACE:
        options->interface = argument;
        break;
    case FLAG_SPARE:
        options->spare = true;
        break;
    case FLAG_KEYS:
        options->access.keys = argument;
        break;
    case FLAG_INSECURE:
        options->access.insecure = true;
        break;
    case FLAG_LOG_LEVEL:
        if (!log_open("tshard-agent", argument))
            argp_error(state, "--log-level must be error, warning, info or debug");
        break;
    case FLAG_COUNT_DEVICES:
        options->count_devices = true;
        options->backend = argument;
        if (strcmp(argument, "cpu") != 0 && strcmp(argument, "cuda") != 0)
            argp_error(state, "--count-devices must be cpu or cuda");
        break;
    case ARGP_KEY_END:
        if (options->count_devices)
            break;
        settle_device(options, state);
        settle_names(options, state);
        settle_network(options, state);
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

void options_parse(struct options *options, int argc, char **argv)
{
    static const struct argp argp = {
        flags, parse_flag, NULL,
        "Holds shards on one device, and computes on them as tshardd says.\v"
        "Each flag can also be set by a variable: TSHARD_DATA_DIR for --data-dir (a list separated "
        "by commas), TSHARD_INSECURE=1 for --insecure, and so on."};
    *options = (struct options){.daemon = WIRE_SYSTEM_ENDPOINT,
                                .threads = (int)min64(host_core_count(), MAX_AGENT_THREADS)};
    argp_program_version = "tshard-agent " TSHARD_VERSION;
    log_open("tshard-agent", "info");
    flags_parse(&argp, argc, argv, options);
}

static bool resolve_data_dir(struct arena *arena, const char **path, struct error *error)
{
    if (!startup_check_folder("--data-dir", *path, error))
        return false;
    char *resolved = realpath(*path, arena_allocate(arena, 1, PATH_MAX));
    if (!resolved)
        return fail(error, ERROR_UNAVAILABLE, "--data-dir %s: %s", *path, strerror(errno));
    *path = resolved;
    return true;
}

bool options_resolve(struct arena *arena, struct options *options, struct error *error)
{
    struct data_dirs *dirs = &options->data_dirs;
    dirs->paths = arena_copy(arena, dirs->paths, dirs->count * sizeof *dirs->paths);
    for (size_t i = 0; i < dirs->count; i++)
        if (!resolve_data_dir(arena, &dirs->paths[i], error))
            return false;
    return startup_check_mounts("--keys", options->access.keys, error) &&
           (options->interface || endpoint_interface(arena, options, &options->interface, error));
}
