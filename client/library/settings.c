#include "client/library/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_switched_on(const char *variable)
{
    const char *value = getenv(variable);
    return value &&
           (!strcmp(value, "1") || !strcasecmp(value, "true") || !strcasecmp(value, "yes"));
}

const char *settings_endpoint(const char *given)
{
    const char *endpoint = given && *given ? given : getenv("TSHARD_DAEMON");
    return endpoint && *endpoint ? endpoint : WIRE_SYSTEM_ENDPOINT;
}

struct wire_access settings_access(const tshard_connect_options *options)
{
    bool given = (options->keys && *options->keys) || options->insecure;
    const char *keys = given ? options->keys : getenv("TSHARD_KEYS");
    struct wire_access access = {.insecure =
                                     given ? options->insecure : is_switched_on("TSHARD_INSECURE")};
    if (keys && *keys) {
        char *here = *keys == '/' ? NULL : getcwd(NULL, 0);
        size_t size = (here ? strlen(here) + 1 : 0) + strlen(keys) + 1;
        char *path = heap_allocate(1, size);
        snprintf(path, size, "%s%s%s", here ? here : "", here ? "/" : "", keys);
        free(here);
        access.keys = path;
    }
    return access;
}
