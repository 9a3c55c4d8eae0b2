#include "client/ctl/render/table.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "proto/base/integers.h"

enum {
    COLUMN_GAP = 2
};

struct table_cell {
    const char *text;
    int width;
    enum colour colour;
    bool to_right; /* set in the heading of a column that is aligned to the right */
};

struct table table_create(struct arena *arena, const char *headings)
{
    struct table table = {arena};
    char *rest = arena_string(arena, headings);
    for (char *heading; (heading = strsep(&rest, "|"));) {
        table_add_in(&table, COLOUR_BOLD, heading + (*heading == '>'));
        table.cells[table.column_count++].to_right = *heading == '>';
    }
    return table;
}

void table_add_in(struct table *table, enum colour colour, const char *text)
{
    const char *safe = text_safe(table->arena, text);
    *ARENA_APPEND(table->arena, table->cells, table->cell_count) =
        (struct table_cell){safe, text_width(safe), colour};
}

void table_add(struct table *table, const char *text)
{
    table_add_in(table, COLOUR_NONE, text);
}

void table_add_number(struct table *table, int64_t number)
{
    table_add(table, arena_format(table->arena, "%" PRId64, number));
}

void table_add_size(struct table *table, int64_t bytes)
{
    table_add(table, size_text(bytes).text);
}

static int column_width(const struct table *table, size_t column)
{
    int width = 0;
    for (size_t i = table->column_count + column; i < table->cell_count; i += table->column_count)
        if (table->cells[i].width > width)
            width = table->cells[i].width;
    return width && table->cells[column].width > width ? table->cells[column].width : width;
}

static void print_row(const struct table *table, const struct table_cell *row, const int *widths)
{
    int blanks = 0; /* held back, so that no line ends in them */
    for (size_t column = 0; column < table->column_count; column++) {
        if (!widths[column])
            continue;
        int spare = widths[column] - row[column].width;
        int before = table->cells[column].to_right ? spare : 0;
        blanks += before;
        if (*row[column].text) {
            printf("%*s", blanks, "");
            print_in(stdout, row[column].colour, "%s", row[column].text);
            blanks = 0;
        }
        blanks += spare - before + COLUMN_GAP;
    }
    putchar('\n');
}

size_t table_row_count(const struct table *table)
{
    assert(table->column_count && table->cell_count % table->column_count == 0);
    return table->cell_count / table->column_count - 1;
}

struct table table_head(const struct table *table, size_t rows)
{
    struct table head = *table;
    head.cell_count = (rows + 1) * table->column_count;
    return head;
}

static const int *column_widths(const struct table *table)
{
    int *widths = ARENA_ARRAY(table->arena, int, table->column_count);
    for (size_t column = 0; column < table->column_count; column++)
        widths[column] = column_width(table, column);
    return widths;
}

static int row_width(const struct table *table, const struct table_cell *row, const int *widths)
{
    int width = 0;
    int start = 0;
    for (size_t column = 0; column < table->column_count; column++) {
        if (widths[column] && *row[column].text)
            width = start + (table->cells[column].to_right ? widths[column] : row[column].width);
        start += widths[column] ? widths[column] + COLUMN_GAP : 0;
    }
    return width;
}

int table_height(const struct table *table, int columns)
{
    const int *widths = column_widths(table);
    int height = 0;
    for (size_t i = 0; i < table->cell_count; i += table->column_count)
        height += (int)divide_up(row_width(table, &table->cells[i], widths), columns);
    return height;
}

void table_print(const struct table *table)
{
    if (table_row_count(table) == 0)
        return;
    const int *widths = column_widths(table);
    for (size_t i = 0; i < table->cell_count; i += table->column_count)
        print_row(table, &table->cells[i], widths);
}
