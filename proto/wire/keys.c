#include "proto/wire/keys.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zmq.h>

#include "proto/base/utf8.h"

enum {
    Z85_KEY_BYTES = KEY_BYTES / 4 * 5 + 1
};

static const char *const role_words[] = {
    [ROLE_AGENT] = "agent", [ROLE_CLIENT] = "client", [ROLE_ADMIN] = "admin"};

struct lines {
    char *rest;
    int number;
    const char *word, *key; /* of the present line; the key is empty if it has none */
};

struct key_text key_text(const struct key *key)
{
    struct key_text result;
    for (size_t i = 0; i < KEY_BYTES; i++)
        snprintf(result.text + 2 * i, 3, "%02x", key->bytes[i]);
    return result;
}

bool key_parse(const char *text, struct key *key)
{
    size_t digits = strspn(text, "0123456789abcdefABCDEF");
    if (digits != 2 * sizeof key->bytes || text[digits])
        return false;
    for (size_t i = 0; i < KEY_BYTES; i++)
        key->bytes[i] = (uint8_t)strtol((char[]){text[2 * i], text[2 * i + 1], '\0'}, NULL, 16);
    return true;
}

struct key key_public(const struct key *secret)
{
    char secret_text[Z85_KEY_BYTES], public_text[Z85_KEY_BYTES] = "";
    struct key key = {0};
    zmq_curve_public(public_text, zmq_z85_encode(secret_text, secret->bytes, KEY_BYTES));
    zmq_z85_decode(key.bytes, public_text);
    return key;
}

enum role role_parse(const char *word)
{
    for (enum role role = ROLE_AGENT; role <= ROLE_ADMIN; role++)
        if (strcasecmp(word, role_words[role]) == 0)
            return role;
    return ROLE_NONE;
}

static char *read_text(struct arena *arena, int file, struct error *error)
{
    struct stat status;
    if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode) ||
        status.st_size > MAX_KEY_FILE_BYTES) {
        error_set(error, ERROR_INVALID, "it is not a file of at most %d MiB",
                  MAX_KEY_FILE_BYTES >> 20);
        return NULL;
    }
    char *text = arena_allocate(arena, 1, status.st_size + 1);
    ssize_t size = read(file, text, status.st_size);
    if (size < 0)
        error_set(error, ERROR_SYSTEM, "%s", strerror(errno));
    else if (memchr(text, '\0', size))
        error_set(error, ERROR_INVALID, "it is UTF-16, or not text; save it as UTF-8");
    else
        return text + utf8_mark_length(text, size);
    return NULL;
}

char *keys_read(struct arena *arena, const char *folder, const char *name, struct error *error)
{
    const char *path = arena_format(arena, "%s/%s", folder, name);
    char *text = NULL;
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file >= 0) {
        text = read_text(arena, file, error);
        close(file);
    } else if (errno == ENOENT || errno == ENOTDIR) {
        error_set(error, ERROR_NOT_FOUND, "%s; --keys takes a folder that `tshardctl keygen` made",
                  strerror(errno));
    } else {
        bool passing = errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == EIO;
        error_set(error, passing ? ERROR_SYSTEM : ERROR_DENIED, "%s", strerror(errno));
    }
    if (!text)
        error_prefix(error, "cannot read %s", path);
    return text;
}

/* Moves to the next line that says something. */
static bool lines_next(struct lines *lines)
{
    /* The last two bytes are a no-break space, which text copied from a web page may have. */
    static const char blanks[] = " \t\xc2\xa0";
    while (lines->rest) {
        char *end = strpbrk(lines->rest, "\r\n");
        bool crlf = end && end[0] == '\r' && end[1] == '\n';
        char *line = strsep(&lines->rest, "\r\n");
        if (crlf)
            lines->rest++;
        lines->number++;
        line[strcspn(line, "#")] = '\0';
        lines->word = strtok_r(line, blanks, &end);
        if (lines->word) {
            const char *key = strtok_r(NULL, blanks, &end);
            lines->key = key ? key : "";
            return true;
        }
    }
    return false;
}

/* The message quotes nothing, since the line may hold a secret. */
static bool read_only_key(const char *folder, const char *name, const char *word, struct key *key,
                          struct error *error)
{
    struct arena arena = {0};
    struct lines lines = {keys_read(&arena, folder, name, error)};
    bool ok = lines.rest &&
              ((lines_next(&lines) && strcasecmp(lines.word, word) == 0 &&
                key_parse(lines.key, key) && !lines_next(&lines)) ||
               fail(error, ERROR_INVALID,
                    "%s/%s: line %d: the file must have one line, with \"%s\" and %d hex digits",
                    folder, name, lines.number, word, 2 * KEY_BYTES));
    arena_free(&arena);
    return ok;
}

bool keys_read_secret(const char *folder, struct key *secret, struct error *error)
{
    return read_only_key(folder, KEYS_SECRET_FILE, "secret", secret, error);
}

bool keys_read_daemon(const char *folder, struct key *daemon, struct error *error)
{
    return read_only_key(folder, KEYS_DAEMON_FILE, "daemon", daemon, error);
}

static struct grant *grant_of(const struct allow_list *list, const struct key *key)
{
    for (size_t i = 0; i < list->count; i++)
        if (memcmp(&list->grants[i].key, key, sizeof *key) == 0)
            return &list->grants[i];
    return NULL;
}

void allow_list_add(struct allow_list *list, const struct key *key, enum role role)
{
    *ARENA_APPEND(&list->arena, list->grants, list->count) = (struct grant){*key, role};
}

enum role allow_list_find(const struct allow_list *list, const struct key *key)
{
    const struct grant *grant = grant_of(list, key);
    return grant ? grant->role : ROLE_NONE;
}

/* Returns what is wrong with the line, or NULL. */
static const char *add_line(struct allow_list *list, const struct lines *lines)
{
    struct key key;
    enum role role = role_parse(lines->word);
    if (role == ROLE_NONE)
        return "it does not start with agent, client or admin, so it is ignored";
    if (!key_parse(lines->key, &key))
        return "the key is not 64 hex digits, so it is ignored";
    struct grant *earlier = grant_of(list, &key);
    if (!earlier) {
        allow_list_add(list, &key, role);
    } else if (earlier->role != role) {
        earlier->role = ROLE_NONE;
        return "an earlier line gives this key another role, so it has none";
    }
    return NULL;
}

bool allow_list_parse(struct allow_list *list, char *text, struct error *error)
{
    bool sound = true;
    for (struct lines lines = {text}; lines_next(&lines);) {
        const char *fault = add_line(list, &lines);
        if (fault && sound)
            sound = fail(error, ERROR_INVALID, "line %d: %s", lines.number, fault);
    }
    return sound;
}
