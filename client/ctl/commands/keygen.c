/* tshardctl keygen: makes a keys folder, and adds its key to the daemon's allow-list. */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/ctl/commands/commands.h"
#include "client/ctl/common/command.h"
#include "client/ctl/render/json.h"
#include "client/ctl/render/terminal.h"
#include "proto/base/entropy.h"
#include "proto/process/output.h"
#include "proto/wire/keys.h"

struct keygen {
    struct context *context;
    const char *role, *folder, *name;
    const char *daemon_folder; /* NULL when it is the daemon's own key that is made */
    struct key secret, public, daemon;
    struct words made; /* the paths to remove if a later step fails */
};

static bool write_text(int file, const char *text)
{
    ssize_t size = (ssize_t)strlen(text);
    /* A short write sets no errno. */
    errno = ENOSPC;
    return write(file, text, size) == size && fsync(file) == 0;
}

static bool make_file(struct keygen *keygen, const char *name, mode_t mode, const char *text)
{
    struct context *context = keygen->context;
    const char *path = arena_format(&context->arena, "%s/%s", keygen->folder, name);
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (file < 0)
        return fail(&context->error, ERROR_INVALID, "cannot make %s: %s", path,
                    errno == EEXIST ? "it exists, and keys are never overwritten"
                                    : strerror(errno));
    words_add(&context->arena, &keygen->made, path);
    bool written = (write_text(file, text) && output_sync_name(file, path) &&
                    output_sync_name(file, keygen->folder)) ||
                   fail_on_file(&context->error, "write", path);
    close(file);
    return written;
}

static bool make_folder(struct keygen *keygen)
{
    struct arena *arena = &keygen->context->arena;
    if (mkdir(keygen->folder, 0700) == 0)
        words_add(arena, &keygen->made, keygen->folder);
    else if (errno != EEXIST)
        return fail_on_file(&keygen->context->error, "make", keygen->folder);
    return make_file(
               keygen, KEYS_SECRET_FILE, 0600,
               arena_format(arena, "# Keep this file private. Its public key is %s\nsecret %s\n",
                            key_text(&keygen->public).text, key_text(&keygen->secret).text)) &&
           make_file(keygen, KEYS_DAEMON_FILE, 0644,
                     arena_format(arena, "daemon %s\n", key_text(&keygen->daemon).text));
}

static bool allow(struct keygen *keygen)
{
    struct context *context = keygen->context;
    struct arena *arena = &context->arena;
    const char *list = keys_read(arena, keygen->daemon_folder, KEYS_ALLOWED_FILE, &context->error);
    if (!list)
        return fail_within(&context->error, "--keys must be the daemon's folder");
    bool line_is_open = *list && list[strlen(list) - 1] != '\n';
    const char *line = arena_format(arena, "%s%s %s %s\n", line_is_open ? "\n" : "", keygen->role,
                                    key_text(&keygen->public).text, text_safe(arena, keygen->name));
    const char *path = arena_format(arena, "%s/" KEYS_ALLOWED_FILE, keygen->daemon_folder);
    int file = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    bool added =
        (file >= 0 && write_text(file, line)) || fail_on_file(&context->error, "add to", path);
    if (file >= 0)
        close(file);
    return added;
}

static bool make_keys(struct keygen *keygen)
{
    struct error *error = &keygen->context->error;
    if (!entropy_fill(&keygen->secret, sizeof keygen->secret, error))
        return false;
    keygen->daemon = keygen->public = key_public(&keygen->secret);
    if (keygen->daemon_folder)
        return keys_read_daemon(keygen->daemon_folder, &keygen->daemon, error) &&
               make_folder(keygen) && allow(keygen);
    return make_folder(keygen) &&
           make_file(
               keygen, KEYS_ALLOWED_FILE, 0644,
               "# Who may connect over TCP: agent, client or admin, a public key, and a name.\n"
               "# Remove a line to revoke its key. The daemon needs no restart.\n");
}

static void report(const struct keygen *keygen)
{
    if (keygen->context->json) {
        json_t *document = json_object();
        json_set_text(document, "role", keygen->role);
        json_set_text(document, "folder", keygen->folder);
        json_set_text(document, "public_key", key_text(&keygen->public).text);
        json_print(document);
    } else if (keygen->daemon_folder) {
        print_note("Made the %s key \"%s\" and allowed it. Copy %s to where it is used, and pass "
                   "it as --keys.",
                   keygen->role, keygen->name, keygen->folder);
    } else {
        print_note("Made the daemon's key. Start tshardd with --keys %s.", keygen->folder);
    }
}

static bool run_keygen(struct context *context)
{
    struct keygen keygen = {context, context->arguments.items[0], context->arguments.items[1],
                            option_text(context, "name")};
    if (!keygen.name)
        keygen.name = basename(arena_string(&context->arena, keygen.folder));
    if (strcasecmp(keygen.role, "daemon") != 0) {
        if (role_parse(keygen.role) == ROLE_NONE)
            usage_error(context, "\"%s\" is not a role; there are daemon, agent, client and admin",
                        keygen.role);
        const char *given = option_text(context, "keys");
        keygen.daemon_folder = given ? given : getenv("TSHARD_KEYS");
        if (!keygen.daemon_folder || !*keygen.daemon_folder)
            usage_error(context, "name the daemon's keys folder with --keys; `tshardctl keygen "
                                 "daemon DIR' makes it");
    }
    if (make_keys(&keygen)) {
        report(&keygen);
        return true;
    }
    for (size_t i = keygen.made.count; i-- > 0;)
        remove(keygen.made.items[i]);
    return false;
}

const struct command keygen_command = {
    "keygen",
    "Make a key for TCP",
    "ROLE is daemon, agent, client or admin. DIR becomes the folder that its holder passes as "
    "--keys. Make the daemon's first; each other key is added to the file \"allowed\" there, and "
    "works until its line is removed. Nothing is ever overwritten.\n\n"
    "Example:\n"
    "  tshardctl keygen daemon daemon-keys\n"
    "  tshardctl keygen agent agent-keys --keys daemon-keys\n"
    "  tshardctl keygen admin my-keys --keys daemon-keys",
    "ROLE DIR",
    .options =
        (const struct argp_option[]){{"name", LONG_OPTION, "NAME", 0,
                                      "What \"allowed\" calls the key (default: DIR's name)"},
                                     {0}},
    .run = run_keygen,
};
