/* Prints a syntax tree as a program, with brackets that show how it was read. */
#include "daemon/planner/listing/listing.h"

static void list_expression(struct listing *listing, const struct expression *expression)
{
    bool is_call = expression->kind == EXPRESSION_CALL;
    if (expression->kind == EXPRESSION_NUMBER) {
        list_number(listing, expression->number);
        return;
    }
    if (expression->kind == EXPRESSION_STRING || expression->kind == EXPRESSION_NAME) {
        const char *quote = expression->kind == EXPRESSION_STRING ? "\""
                            : expression->quoted                  ? "`"
                                                                  : "";
        list_quoted(listing, quote, expression->text);
        return;
    }
    list(listing, "%s%s", is_call ? expression->text : "",
         expression->kind == EXPRESSION_LIST     ? "["
         : expression->kind == EXPRESSION_NEGATE ? "(-"
                                                 : "(");
    for (size_t i = 0; i < expression->count; i++) {
        const char *label = expression->items[i].label;
        if (i > 0 && expression->kind == EXPRESSION_CHAIN)
            list(listing, " %s ", label);
        else
            list(listing, "%s%s%s", i ? ", " : "", is_call && label ? label : "",
                 is_call && label ? "=" : "");
        list_expression(listing, expression->items[i].value);
    }
    list(listing, expression->kind == EXPRESSION_LIST ? "]" : ")");
}

void list_syntax(struct listing *listing, const struct syntax *syntax)
{
    static const char *const keywords[] = {
        [STATEMENT_STORE] = "store ", [STATEMENT_KEEP] = "keep ", [STATEMENT_RETURN] = "return "};
    for (size_t s = 0; s < syntax->count; s++) {
        const struct statement *statement = &syntax->statements[s];
        const char *keyword = keywords[statement->kind];
        list_line(listing, statement->position.line);
        list(listing, "%s", keyword ? keyword : "");
        for (size_t i = 0; i < statement->target_count; i++) {
            list_quoted(listing, "", statement->targets[i]);
            list(listing, i + 1 < statement->target_count ? ", " : " = ");
        }
        for (size_t i = 0; i < statement->value_count; i++) {
            list(listing, "%s", i ? ", " : "");
            list_expression(listing, statement->values[i]);
        }
        list(listing, "\n");
    }
}
