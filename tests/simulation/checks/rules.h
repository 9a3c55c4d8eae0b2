/* The rules that the daemon must keep. Each is a named condition, stated in one place.
 *
 * The linker gathers the names, so that the test of planted bugs can demand one for every rule. */
#ifndef TESTS_SIMULATION_CHECKS_RULES_H
#define TESTS_SIMULATION_CHECKS_RULES_H

#include <stddef.h>

/* check's own assertions write to a pipe each time that they hold, which is too slow here. */
#define RULE(name, condition, ...)                                                                 \
    do {                                                                                           \
        static const char *const rule __attribute__((section("rules"), used)) = #name;             \
        if (!(condition))                                                                          \
            rule_break(#name, __VA_ARGS__);                                                        \
    } while (0)

enum {
    FIRST_RULE_STATUS = 64 /* A sanitizer's exit status is lower than this. */
};

__attribute__((noreturn, format(printf, 2, 3))) void rule_break(const char *name,
                                                                const char *format, ...);
size_t rule_count(void);
const char *rule_name(size_t index);
/* From this call on, a broken rule ends the process with FIRST_RULE_STATUS plus the rule's index.
 */
void rules_exit_when_broken(void);

#endif
