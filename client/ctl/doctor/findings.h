/* What `tshardctl doctor` has found. Ranks with the same finding share it. */
#ifndef CLIENT_CTL_DOCTOR_FINDINGS_H
#define CLIENT_CTL_DOCTOR_FINDINGS_H

#include <stdbool.h>
#include <stdint.h>

#include "proto/base/arena.h"

enum severity {
    SEVERITY_OK,
    SEVERITY_WARNING,
    SEVERITY_PROBLEM,
    SEVERITY_COUNT
};

struct ranks {
    uint32_t *items;
    size_t count;
};

struct finding {
    enum severity severity;
    const char *check, *text, *fix;
    struct ranks ranks;
};

/* Its memory is the arena's. */
struct findings {
    struct arena *arena;
    struct finding *items;
    size_t count;
};

/* For a list that only ever grew this way. */
void ranks_add(struct arena *arena, struct ranks *ranks, uint32_t rank);
bool ranks_contain(struct ranks ranks, uint32_t rank);
/* "ranks 0-2" */
const char *ranks_text(struct arena *arena, struct ranks ranks);

/* A name that is not known counts as a problem. */
enum severity severity_parse(const char *name);
/* Copies what the finding points to. */
void findings_add(struct findings *findings, struct finding finding);
int64_t findings_count(const struct findings *findings, enum severity severity);
/* To stdout, the worst last, where the eye is. */
void findings_print(const struct findings *findings, bool json);

#endif
