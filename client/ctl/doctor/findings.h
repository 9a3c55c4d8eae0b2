/* What `tshardctl doctor` has found. Ranks with the same finding share it. */
#ifndef CLIENT_CTL_DOCTOR_FINDINGS_H
#define CLIENT_CTL_DOCTOR_FINDINGS_H

#include "client/ctl/render/text.h"

enum severity {
    SEVERITY_OK,
    SEVERITY_WARNING,
    SEVERITY_PROBLEM,
    SEVERITY_COUNT
};

struct finding {
    enum severity severity;
    const char *check, *text, *fix;
    struct numbers ranks;
};

/* The findings' memory is their arena's. */
struct findings {
    struct arena *arena;
    struct finding *items;
    size_t count;
};

bool ranks_contain(struct numbers ranks, uint32_t rank);
/* Writes "ranks 0-2". */
const char *ranks_text(struct arena *arena, struct numbers ranks);

/* A name that is not known counts as a problem. */
enum severity severity_parse(const char *name);
/* Copies what the finding points to. */
void findings_add(struct findings *findings, struct finding finding);
int64_t findings_count(const struct findings *findings, enum severity severity);
/* Prints on stdout. The worst findings come last, where the reader looks first. */
void findings_print(const struct findings *findings, bool json);

#endif
