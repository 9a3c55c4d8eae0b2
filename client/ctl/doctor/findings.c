#include "client/ctl/doctor/findings.h"

#include <string.h>

#include "client/ctl/render/json.h"
#include "client/ctl/render/terminal.h"

static const struct {
    const char *name;
    enum colour colour;
} severities[SEVERITY_COUNT] = {
    {"ok", COLOUR_GOOD}, {"warning", COLOUR_WARNING}, {"problem", COLOUR_BAD}};

bool ranks_contain(struct numbers ranks, uint32_t rank)
{
    for (size_t i = 0; i < ranks.count; i++)
        if (ranks.items[i] == rank)
            return true;
    return false;
}

const char *ranks_text(struct arena *arena, struct numbers ranks)
{
    return numbered_text(arena, "rank", ranks.items, ranks.count);
}

enum severity severity_parse(const char *name)
{
    enum severity severity = SEVERITY_OK;
    while (severity < SEVERITY_PROBLEM && strcmp(name, severities[severity].name) != 0)
        severity++;
    return severity;
}

static bool are_alike(const struct finding *a, const struct finding *b)
{
    return a->severity == b->severity && strcmp(a->check, b->check) == 0 &&
           strcmp(a->text, b->text) == 0 && strcmp(a->fix, b->fix) == 0;
}

void findings_add(struct findings *findings, struct finding finding)
{
    struct arena *arena = findings->arena;
    size_t slot = 0;
    while (slot < findings->count && !are_alike(&findings->items[slot], &finding))
        slot++;
    if (slot == findings->count)
        *ARENA_APPEND(arena, findings->items, findings->count) =
            (struct finding){finding.severity, arena_string(arena, finding.check),
                             arena_string(arena, finding.text), arena_string(arena, finding.fix)};
    struct numbers *ranks = &findings->items[slot].ranks;
    for (size_t i = 0; i < finding.ranks.count; i++)
        if (!ranks_contain(*ranks, finding.ranks.items[i]))
            numbers_add(arena, ranks, finding.ranks.items[i]);
}

int64_t findings_count(const struct findings *findings, enum severity severity)
{
    int64_t count = 0;
    for (size_t i = 0; i < findings->count; i++)
        count += findings->items[i].severity == severity;
    return count;
}

static void print_json(const struct findings *findings)
{
    json_t *document = json_object();
    json_set_flag(document, "healthy", !findings_count(findings, SEVERITY_PROBLEM));
    json_t *list = json_set_list(document, "findings");
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->items[i];
        json_t *object = json_add_object(list);
        json_set_text(object, "severity", severities[finding->severity].name);
        json_set_text(object, "check", finding->check);
        json_set_numbers(object, "ranks", finding->ranks.items, finding->ranks.count);
        json_set_text(object, "text", finding->text);
        json_set_text(object, "fix", finding->fix);
    }
    json_print(document);
}

static void print_finding(struct arena *arena, const struct finding *finding)
{
    print_in(stdout, severities[finding->severity].colour, "%-9s",
             severities[finding->severity].name);
    const char *ranks = finding->ranks.count ? ranks_text(arena, finding->ranks) : "";
    print_line("%-12s %s", finding->check, text_join(arena, ranks, ": ", finding->text));
    if (*finding->fix)
        print_line("%9s%-12s %s", "", "fix:", finding->fix);
}

void findings_print(const struct findings *findings, bool json)
{
    if (json) {
        print_json(findings);
        return;
    }
    for (enum severity severity = SEVERITY_OK; severity < SEVERITY_COUNT; severity++)
        for (size_t i = 0; i < findings->count; i++)
            if (findings->items[i].severity == severity)
                print_finding(findings->arena, &findings->items[i]);
    putchar('\n');
    print_line("%s, %s",
               count_text(findings->arena, findings_count(findings, SEVERITY_PROBLEM), "problem"),
               count_text(findings->arena, findings_count(findings, SEVERITY_WARNING), "warning"));
}
