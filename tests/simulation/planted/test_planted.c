/* Shows that each rule can fail. A bug is planted, and seeds are played until the rule that it is
 * for breaks. Another rule may catch the bug first in some seeds, and those do not count. */
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/simulation/model/world.h"
#include "tests/simulation/moves.h"
#include "tests/simulation/planted/bugs.h"

enum {
    MOST_SEEDS = 40
};

/* Returns the bugs one after another, and NULL past the last. */
static const struct planted_bug *bug_at(int index)
{
    static const struct planted_bug *const tables[] = {
        bugs_for_agents, bugs_for_audits, bugs_for_excuses, bugs_for_ledger, bugs_for_planning};
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (const struct planted_bug *bug = tables[i]; bug->rule; bug++)
            if (index-- == 0)
                return bug;
    return NULL;
}

/* Returns the rule that the bug breaks first. A broken world cannot be freed, so the seed has a
 * process of its own. */
static const char *first_broken_rule(const struct planted_bug *bug, int seed)
{
    fflush(stdout);
    pid_t child = fork();
    ck_assert_int_ge(child, 0);
    if (child == 0) {
        rules_exit_when_broken();
        tampering_plant(bug);
        moves_play(seed, bug->faults ? bug->faults : "", &(struct moves_tally){0});
        _exit(0);
    }
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    if (WIFEXITED(status) && WEXITSTATUS(status) >= FIRST_RULE_STATUS)
        return rule_name(WEXITSTATUS(status) - FIRST_RULE_STATUS);
    return status == 0 ? "none" : "a crash";
}

START_TEST(a_planted_bug_breaks_its_rule)
{
    const struct planted_bug *bug = bug_at(_i);
    struct arena arena = {0};
    const char *others = "";
    for (int seed = 0;; seed++) {
        ck_assert_msg(seed < MOST_SEEDS, "%s does not catch that %s. The seeds broke:%s", bug->rule,
                      bug->description, others);
        const char *rule = first_broken_rule(bug, seed);
        if (strcmp(rule, bug->rule) == 0)
            break;
        others = arena_format(&arena, "%s %s", others, rule);
    }
    arena_free(&arena);
}
END_TEST

START_TEST(every_rule_is_stated_once_and_has_a_planted_bug)
{
    for (size_t i = 0; i < rule_count(); i++) {
        for (size_t other = 0; other < i; other++)
            ck_assert_str_ne(rule_name(i), rule_name(other));
        int index = 0;
        while (bug_at(index) && strcmp(bug_at(index)->rule, rule_name(i)) != 0)
            index++;
        ck_assert_msg(bug_at(index), "the rule %s has no planted bug", rule_name(i));
    }
}
END_TEST

void planted_cases_add(Suite *suite)
{
    int count = 0;
    while (bug_at(count))
        count++;
    TCase *cases = suite_add_case(suite, "planted");
    tcase_add_test(cases, every_rule_is_stated_once_and_has_a_planted_bug);
    tcase_add_loop_test(cases, a_planted_bug_breaks_its_rule, 0, count);
}
