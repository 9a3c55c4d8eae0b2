/* Columns of text on stdout, aligned to their widest cell. */
#ifndef CLIENT_CTL_RENDER_TABLE_H
#define CLIENT_CTL_RENDER_TABLE_H

#include "client/ctl/render/terminal.h"

/* A table's memory is its arena's. */
struct table {
    struct arena *arena;
    struct table_cell *cells; /* row by row, the headings first */
    size_t cell_count, column_count;
};

/* The headings are separated by "|". One that starts with ">" aligns its column to the right. A
 * column that is empty in every row is left out. */
struct table table_create(struct arena *arena, const char *headings);
/* Each adds the next cell, which is made safe for a terminal. */
void table_add(struct table *table, const char *text);
void table_add_in(struct table *table, enum colour colour, const char *text);
void table_add_number(struct table *table, int64_t number);
void table_add_size(struct table *table, int64_t bytes);
size_t table_row_count(const struct table *table);
/* Returns the first rows as a table of their own. */
struct table table_head(const struct table *table, size_t rows);
/* Returns how many lines it takes on a screen of so many columns, where long rows wrap. */
int table_height(const struct table *table, int columns);
/* Prints nothing if there are no rows. */
void table_print(const struct table *table);

#endif
