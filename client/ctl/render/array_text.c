#include "client/ctl/render/array_text.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/render/terminal.h"
#include "proto/tensor/half.h"

enum {
    MOST_SHOWN_WHOLE = 1000, /* this number of elements, and the next, are NumPy's */
    EDGE_ITEMS = 3,
};

struct number_text {
    char text[72];
};

static double rounded_to(tshard_dtype dtype, double value)
{
    switch (dtype) {
    case TSHARD_F64:
        return value;
    case TSHARD_BF16:
        return bf16_to_f32(bf16_from_f32((float)value));
    case TSHARD_F16:
        return f16_to_f32(f16_from_f32((float)value));
    default:
        return (float)value;
    }
}

/* %g drops trailing zeros, so for a normal number the search can start at the digits that the
 * type always keeps. */
static int first_precision(tshard_dtype dtype, double value)
{
    if (dtype == TSHARD_F64 && fabs(value) >= DBL_MIN)
        return DBL_DIG;
    return dtype == TSHARD_F32 && fabs(value) >= FLT_MIN ? FLT_DIG : 1;
}

static struct number_text real_text(tshard_dtype dtype, double value, bool json)
{
    struct number_text number;
    if (!isfinite(value)) {
        const char *name = isnan(value) ? "nan" : value > 0 ? "inf" : "-inf";
        snprintf(number.text, sizeof number.text, json ? "\"%s\"" : "%s", name);
    } else if (value == trunc(value) && fabs(value) < (dtype == TSHARD_F64 ? 1e16 : 1e9)) {
        /* Without an exponent, fewer digits would only be replaced by zeros. */
        snprintf(number.text, sizeof number.text, "%.1f", value);
    } else {
        for (int digits = first_precision(dtype, value); digits <= DBL_DECIMAL_DIG; digits++) {
            snprintf(number.text, sizeof number.text, "%.*g", digits, value);
            if (rounded_to(dtype, strtod(number.text, NULL)) == value)
                break;
        }
    }
    return number;
}

static struct number_text element_text(tshard_dtype dtype, const void *data, size_t index,
                                       bool json)
{
    struct number_text number;
    if (dtype == TSHARD_C64) {
        struct number_text parts[2];
        for (size_t i = 0; i < 2; i++)
            parts[i] = real_text(TSHARD_F32, tshard_element_real(dtype, data, 2 * index + i), json);
        const char *joint = json ? ", " : parts[1].text[0] == '-' ? "" : "+";
        snprintf(number.text, sizeof number.text, json ? "[%.30s%s%.30s]" : "%.30s%s%.30sj",
                 parts[0].text, joint, parts[1].text);
        return number;
    }
    if (dtype < TSHARD_I64 || dtype > TSHARD_BOOL)
        return real_text(dtype, tshard_element_real(dtype, data, index), json);
    int64_t value = tshard_element_integer(dtype, data, index);
    if (dtype == TSHARD_BOOL)
        snprintf(number.text, sizeof number.text, "%s", value ? "true" : "false");
    else if (dtype == TSHARD_U64)
        snprintf(number.text, sizeof number.text, "%" PRIu64, (uint64_t)value);
    else
        snprintf(number.text, sizeof number.text, "%" PRId64, value);
    return number;
}

struct layout {
    const tshard_result_info *type;
    const void *data;
    bool json, abbreviated;
    int width;       /* of the widest element shown */
    size_t per_line; /* how many elements fit on a line */
};

/* Returns whether the items that follow item `index` of `extent` are left out. */
static bool is_before_gap(const struct layout *layout, size_t index, size_t extent)
{
    return layout->abbreviated && extent > 2 * EDGE_ITEMS && index + 1 == EDGE_ITEMS;
}

static size_t next_shown(const struct layout *layout, size_t index, size_t extent)
{
    return is_before_gap(layout, index, extent) ? extent - EDGE_ITEMS : index + 1;
}

static void measure_block(struct layout *layout, size_t depth, size_t position)
{
    if (depth == layout->type->dims) {
        int width =
            (int)strlen(element_text(layout->type->dtype, layout->data, position, false).text);
        layout->width = width > layout->width ? width : layout->width;
        return;
    }
    size_t extent = (size_t)layout->type->shape[depth];
    for (size_t i = 0; i < extent; i = next_shown(layout, i, extent))
        measure_block(layout, depth + 1, position * extent + i);
}

/* Prints what follows the first `printed` items of a block. */
static void print_separator(const struct layout *layout, size_t depth, size_t printed)
{
    size_t dims_within = layout->type->dims - depth - 1;
    if (layout->json || (!dims_within && printed % layout->per_line))
        fputs(", ", stdout);
    else
        printf(",\n%s%*s", dims_within > 1 ? "\n" : "", (int)depth + 1, "");
}

/* `position` counts the blocks of this depth that come before. */
static void print_block(const struct layout *layout, size_t depth, size_t position)
{
    if (depth == layout->type->dims) {
        const struct number_text number =
            element_text(layout->type->dtype, layout->data, position, layout->json);
        for (int width = (int)strlen(number.text); width < layout->width; width++)
            putchar(' ');
        fputs(number.text, stdout);
        return;
    }
    size_t extent = (size_t)layout->type->shape[depth], printed = 0;
    putchar('[');
    for (size_t i = 0; i < extent && !ferror(stdout); i = next_shown(layout, i, extent)) {
        print_block(layout, depth + 1, position * extent + i);
        if (i + 1 < extent)
            print_separator(layout, depth, ++printed);
        if (is_before_gap(layout, i, extent)) {
            fputs("...", stdout);
            print_separator(layout, depth, ++printed);
        }
    }
    putchar(']');
}

void array_print_json(const tshard_result_info *type, const void *data)
{
    print_block(&(struct layout){type, data, .json = true}, 0, 0);
}

void array_print(const tshard_result_info *type, const void *data)
{
    size_t count = (size_t)type->bytes / tshard_dtype_size(type->dtype);
    if (!count) {
        puts("[]");
        return;
    }
    struct layout layout = {type, data, .abbreviated = count > MOST_SHOWN_WHOLE};
    measure_block(&layout, 0, 0);
    int fitting = (terminal_columns() - 2 * (int)type->dims) / (layout.width + (int)strlen(", "));
    layout.per_line = fitting > 1 ? (size_t)fitting : 1;
    print_block(&layout, 0, 0);
    putchar('\n');
}
