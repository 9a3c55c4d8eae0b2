/* The files of a keys folder, as docs/security.md describes them.
 *
 * All have lines of the form "WORD KEY [NAME]", with the key in hexadecimal, and # for comments. */
#ifndef PROTO_WIRE_KEYS_H
#define PROTO_WIRE_KEYS_H

#include <stdint.h>

#include "proto/base/arena.h"
#include "proto/base/error.h"

#define KEYS_SECRET_FILE "secret.key"
#define KEYS_DAEMON_FILE "daemon.pub"
#define KEYS_ALLOWED_FILE "allowed"

enum {
    KEY_BYTES = 32,
    MAX_KEY_FILE_BYTES = 4 << 20,
};

/* A Curve25519 key, public or secret. */
struct key {
    uint8_t bytes[KEY_BYTES];
};

struct key_text {
    char text[2 * KEY_BYTES + 1];
};

enum role {
    ROLE_NONE,
    ROLE_AGENT,
    ROLE_CLIENT,
    ROLE_ADMIN,
    ROLE_TRUSTED, /* needs no key, and so is in no file */
};

struct grant {
    struct key key;
    enum role role;
};

/* Who may connect. The arena holds the grants, and a zeroed list allows nobody. */
struct allow_list {
    struct arena arena;
    struct grant *grants;
    size_t count;
};

struct key_text key_text(const struct key *key);
bool key_parse(const char *text, struct key *key);
struct key key_public(const struct key *secret);

/* Returns ROLE_NONE unless the word is agent, client or admin. */
enum role role_parse(const char *word);

/* Reads one file of the folder into the arena, or returns NULL. The error's code is
 * ERROR_SYSTEM only if the cause may pass by itself. */
char *keys_read(struct arena *arena, const char *folder, const char *name, struct error *error);
bool keys_read_secret(const char *folder, struct key *secret, struct error *error);
bool keys_read_daemon(const char *folder, struct key *daemon, struct error *error);

/* Fills an empty list, and cuts up the text. A faulty line allows nobody and does not affect the
 * others: the result is then false, and the error is about the first such line. */
bool allow_list_parse(struct allow_list *list, char *text, struct error *error);
void allow_list_add(struct allow_list *list, const struct key *key, enum role role);
enum role allow_list_find(const struct allow_list *list, const struct key *key);

#endif
