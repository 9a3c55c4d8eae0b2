#include "tests/simulation/checks/rules.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/simulation/model/world.h"

/* The linker defines these two symbols around the section that RULE() fills. */
extern const char *const rules_begin[] __asm__("__start_rules");
extern const char *const rules_end[] __asm__("__stop_rules");

static bool exits;

size_t rule_count(void)
{
    return ((uintptr_t)rules_end - (uintptr_t)rules_begin) / sizeof *rules_begin;
}

const char *rule_name(size_t index)
{
    return rules_begin[index];
}

void rules_exit_when_broken(void)
{
    exits = true;
}

void rule_break(const char *name, const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    trace("the rule %s is broken: %s", name, text);
    for (size_t index = 0; exits && index < rule_count(); index++)
        if (strcmp(rule_name(index), name) == 0)
            _exit(FIRST_RULE_STATUS + (int)index);
    world_abort("%s (the rule %s)", text, name);
}
