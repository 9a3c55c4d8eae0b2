/* The search tries the smallest cause first: a rank that fails alone, then a rank that fails with a
 * partner known to be good, then a number of ranks that is too many, and last of all chance. */
#include "client/ctl/doctor/narrow.h"

#include <inttypes.h>

static const char network_fix[] =
    "check that they reach each other: the firewall, and each agent's --interface. Their logs have "
    "more; on GPUs, start the agents with NCCL_DEBUG=INFO";

struct search {
    struct findings *findings;
    const char *group;
    probe_function probe;
    void *argument;
    bool found;
};

static void blame(struct search *search, struct numbers ranks, const char *text, const char *fix)
{
    text = arena_format(search->findings->arena, "in group \"%s\", %s", search->group, text);
    findings_add(search->findings,
                 (struct finding){SEVERITY_PROBLEM, "collective", text, fix, ranks});
    search->found = true;
}

static const char *probe_pair(const struct search *search, uint32_t first, uint32_t second)
{
    return search->probe(search->argument, (struct numbers){(uint32_t[]){first, second}, 2});
}

/* Returns the ranks that pass. */
static struct numbers try_each_alone(struct search *search, struct numbers ranks)
{
    struct arena *arena = search->findings->arena;
    struct numbers sound = {0};
    for (size_t i = 0; i < ranks.count; i++) {
        struct numbers alone = {&ranks.items[i], 1};
        const char *failure = search->probe(search->argument, alone);
        if (failure)
            blame(search, alone, arena_format(arena, "it fails even alone: %s", failure),
                  "read its agent's log, check its device, and restart the agent");
        else
            numbers_add(arena, &sound, ranks.items[i]);
    }
    return sound;
}

/* Tries neighbours in a ring. Unless half of the ranks are bad, two good ones are side by side. */
static bool find_good_pair(struct search *search, struct numbers ranks, size_t *first)
{
    const char *failure = NULL;
    for (*first = 0; *first < (ranks.count > 2 ? ranks.count : 1); ++*first) {
        failure = probe_pair(search, ranks.items[*first], ranks.items[(*first + 1) % ranks.count]);
        if (!failure)
            return true;
    }
    blame(search, ranks,
          arena_format(search->findings->arena,
                       "each works alone, but no two neighbours work together: %s", failure),
          network_fix);
    return false;
}

static void try_each_with_partner(struct search *search, struct numbers ranks)
{
    size_t first;
    if (ranks.count < 2 || !find_good_pair(search, ranks, &first))
        return;
    uint32_t partner = ranks.items[first], witness = ranks.items[(first + 1) % ranks.count];
    for (size_t i = 0; i < ranks.count; i++) {
        if (ranks.items[i] == partner || ranks.items[i] == witness)
            continue;
        const char *failure = probe_pair(search, partner, ranks.items[i]);
        if (failure)
            blame(search, (struct numbers){&ranks.items[i], 1},
                  arena_format(search->findings->arena,
                               "it fails with rank %" PRIu32 ", which works with rank %" PRIu32
                               ": %s",
                               partner, witness, failure),
                  network_fix);
    }
}

/* The first two ranks are known to pass, and all of them to fail. */
static void find_smallest_failing(struct search *search, struct numbers ranks, const char *failure)
{
    size_t passing = 2, failing = ranks.count;
    while (passing + 1 < failing) {
        size_t middle = (passing + failing) / 2;
        const char *outcome =
            search->probe(search->argument, (struct numbers){ranks.items, middle});
        *(outcome ? &failing : &passing) = middle;
        failure = outcome ? outcome : failure;
    }
    blame(search, (struct numbers){ranks.items, failing},
          arena_format(search->findings->arena,
                       "pairs work, but it fails once rank %" PRIu32 " makes them %zu: %s",
                       ranks.items[failing - 1], failing, failure),
          "more ranks need more shared memory, locked memory and descriptors: enlarge /dev/shm and "
          "raise LimitMEMLOCK and LimitNOFILE. Else check the last rank's links to the others");
}

void narrow_failure(struct findings *findings, const char *group, struct numbers ranks,
                    const char *failure, probe_function probe, void *argument)
{
    struct search search = {findings, group, probe, argument};
    try_each_with_partner(&search, try_each_alone(&search, ranks));
    if (search.found)
        return;
    const char *again = probe(argument, ranks);
    if (again && ranks.count > 2)
        find_smallest_failing(&search, ranks, again);
    else
        blame(
            &search, ranks,
            arena_format(findings->arena, "it fails at some times and not at others: %s", failure),
            "look for the cause in the agents' logs and in dmesg; `tshardctl bench all_reduce` "
            "may bring it back");
}
