/* transpose, permute, reshape, narrow and cat, alone and in chains. */
#include <inttypes.h>

#include "tests/cluster/support/calls.h"

/* An expression, and the value that it should have. */
struct term {
    const char *text;
    struct array value;
};

/* Either of the ways to write a dim. */
static int spell_dim(int64_t dim, int dims)
{
    return (int)(random_between(0, 2) ? dim : dim - dims);
}

static struct term random_transpose(struct term x)
{
    int dims = x.value.shape.dims;
    int first = (int)random_between(0, dims - 1), second = (int)random_between(0, dims - 1);
    return (struct term){
        TEXT("transpose(%s, %d, %d)", x.text, spell_dim(first, dims), spell_dim(second, dims)),
        reference_transpose(x.value, first, second)};
}

static struct term random_permute(struct term x)
{
    int dims = x.value.shape.dims;
    int64_t order[MAX_DIMS] = {0}, spelled[MAX_DIMS] = {0};
    random_permutation(dims, order);
    for (int dim = 0; dim < dims; dim++)
        spelled[dim] = spell_dim(order[dim], dims);
    return (struct term){TEXT("permute(%s, %s)", x.text, list_text(dims, spelled)),
                         reference_permute(x.value, order)};
}

static struct term random_reshape(struct term x)
{
    int64_t volume = shape_volume(&x.value.shape), left = volume;
    struct shape shape = {(int)random_between(volume == 1 ? 0 : 1, 4)};
    for (int dim = 0; dim < shape.dims; dim++) {
        int64_t extent = dim == shape.dims - 1 ? left : random_between(1, 17);
        while (dim < shape.dims - 1 && left % extent)
            extent--;
        shape.extent[dim] = extent;
        left /= max64(extent, 1);
    }
    struct shape spelled = shape;
    if (volume && shape.dims && random_between(0, 1))
        spelled.extent[random_between(0, shape.dims - 1)] = -1;
    return (struct term){TEXT("reshape(%s, %s)", x.text, list_text(shape.dims, spelled.extent)),
                         {x.value.dtype, shape, x.value.data}};
}

static struct term random_narrow(struct term x)
{
    int dim = (int)random_between(0, x.value.shape.dims - 1);
    int64_t extent = x.value.shape.extent[dim];
    int64_t start = random_between(0, extent / 2);
    int64_t length = random_between((extent - start) / 3, extent - start);
    return (struct term){TEXT("narrow(%s, %d, %" PRId64 ", %" PRId64 ")", x.text,
                              spell_dim(dim, x.value.shape.dims),
                              random_between(0, 3) ? start : start - extent, length),
                         reference_narrow(x.value, dim, start, length)};
}

static struct term random_view(struct term x)
{
    static struct term (*const views[])(struct term) = {random_transpose, random_permute,
                                                        random_reshape, random_narrow};
    return x.value.shape.dims ? PICK(views)(x) : random_reshape(x);
}

/* Both as a result and as a tensor, since only a tensor has to be made dense on its members. */
static void expect_term(const char *operands, struct term term, double tolerance)
{
    const char *what = TEXT("%s; %s", operands, term.text);
    struct outcome outcome = TRY(TEXT("v = %s; keep result = v; return v", term.text));
    ck_assert_msg(outcome.status == TSHARD_OK, "%s: %s", what, outcome.message);
    struct array forms[] = {only_result(outcome), get("result")};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (dtype_is_arithmetic(term.value.dtype))
            expect_close(what, forms[i], term.value.dtype, term.value, tolerance);
        else
            expect_bytes(what, forms[i], term.value);
    }
    delete_tensors("result");
}

static void check_chain(const struct group *group)
{
    enum reduction reduction = occasional_reduction();
    enum dtype dtype = reduction || random_between(0, 1)
                           ? random_arithmetic_dtype()
                           : (enum dtype)random_between(0, DTYPE_COUNT - 1);
    struct operand x = operand_random(group, "x", dtype, random_shape(0, 3), reduction);
    struct term term = {"x", x.value};
    for (int64_t count = random_between(1, 3); count > 0; count--)
        term = random_view(term);
    expect_term(x.text, term, x.tolerance);
}

static void check_cat(const struct group *group)
{
    enum dtype dtype = random_arithmetic_dtype();
    enum reduction reduction = occasional_reduction();
    struct shape shape = random_shape(1, 3);
    int dim = (int)random_between(0, shape.dims - 1);
    const char *operands = "", *names = "";
    struct array value = {0};
    double tolerance = 0;
    for (int i = 0, count = (int)random_between(1, 4); i < count; i++) {
        shape.extent[dim] = random_extent();
        if (random_between(0, 3) == 0)
            reduction = occasional_reduction();
        struct operand x = operand_random(group, TEXT("x%d", i), dtype, shape, reduction);
        value = i ? reference_cat(value, x.value, dim) : x.value;
        tolerance += x.tolerance;
        operands = TEXT("%s%s%s", operands, i ? "; " : "", x.text);
        names = TEXT("%s%sx%d", names, i ? ", " : "", i);
    }
    const char *text = TEXT("cat([%s], dim=%d)", names, spell_dim(dim, shape.dims));
    expect_term(operands, (struct term){text, value}, tolerance);
}

START_TEST(views_match_the_reference_in_any_placement)
{
    const struct group *groups[2];
    random_seed(400 + _i);
    cluster_share_with_mesh(cluster_size(_i), groups);
    for (int i = 0; i < random_cases(75); i++) {
        check_chain(PICK(groups));
        check_chain(PICK(groups));
        check_cat(PICK(groups));
    }
}
END_TEST

START_TEST(a_view_of_a_partial_stays_partial_and_moves_nothing)
{
    random_seed(410);
    const struct group *all = cluster_share(3);
    for (int i = 0; i < random_cases(60); i++) {
        struct operand x = operand_random(all, "x", random_arithmetic_dtype(), random_shape(1, 3),
                                          random_reduction());
        struct term term = random_view((struct term){"x", x.value});
        const char *what = TEXT("%s; %s", x.text, term.text), *name = TEXT("view%d", i);
        ck_assert_msg(RUN(TEXT("keep %s = %s", name, term.text)).bytes_moved == 0, "%s", what);
        struct layout layout = layout_partial(all, term.value.shape, x.layout.reduction);
        expect_held(what, name, all, &layout, term.value, x.tolerance);
    }
}
END_TEST

START_TEST(views_that_keep_the_sharded_dim_move_nothing)
{
    const struct group *all = cluster_share(4);
    struct array x = array_random(DTYPE_F32, SHAPE(13, 6));
    put(all, "x", x, "shard(0)");
    struct outcome outcome = RUN("store turned = transpose(x, 0, 1)\n"
                                 "store split = reshape(x, [13, 2, 3])\n"
                                 "store thin = narrow(x, 1, 2, 3)\n"
                                 "store wide = cat([x, x], 1)");
    ck_assert_int_eq(outcome.bytes_moved, 0);
    expect_sharded("turned", all, 1, reference_transpose(x, 0, 1));
    expect_sharded("split", all, 0, (struct array){DTYPE_F32, SHAPE(13, 2, 3), x.data});
    expect_sharded("thin", all, 0, reference_narrow(x, 1, 2, 3));
    expect_sharded("wide", all, 0, reference_cat(x, x, 1));
}
END_TEST

START_TEST(cat_promotes_its_types)
{
    cluster_share(2);
    expect_equal("cat", EVALUATE("return cat([arange(2, dtype=i64), full([1], 0.5, dtype=f16)])"),
                 ARRAY(DTYPE_F16, SHAPE(3), 0, 1, 0.5));
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("views");
    TCase *tests = cluster_add_case(suite, "views");
    cluster_add_sized_test(tests, views_match_the_reference_in_any_placement);
    tcase_add_test(tests, a_view_of_a_partial_stays_partial_and_moves_nothing);
    tcase_add_test(tests, views_that_keep_the_sharded_dim_move_nothing);
    tcase_add_test(tests, cat_promotes_its_types);
    return suite;
}
