/* Any placement to any other, within a group and between groups. */
#include <inttypes.h>

#include "tests/cluster/support/calls.h"

enum {
    GROUPS = 6
};

static struct shape random_mesh(int size)
{
    if (size == 8 && random_between(0, 2) == 0)
        return SHAPE(2, 2, 2);
    int64_t rows = random_between(1, size);
    while (size % rows)
        rows--;
    return SHAPE(rows, size / rows);
}

/* The first two have every rank. Every second one has a mesh. */
static void create_groups(int agents, const struct group *groups[GROUPS])
{
    for (int i = 0; i < GROUPS; i++) {
        struct group group = {TEXT("group%d", i), i < 2 ? agents : (int)random_between(1, agents)};
        random_permutation(agents, group.ranks);
        if (i % 2)
            group.mesh = random_mesh(group.size);
        groups[i] = group_create(group);
    }
}

static enum dtype random_dtype(enum reduction reduction)
{
    if (!reduction)
        return (enum dtype)random_between(0, DTYPE_COUNT - 1);
    bool linear = reduction == REDUCTION_SUM || reduction == REDUCTION_AVG;
    return linear && random_between(0, 6) == 0 ? DTYPE_C64 : random_arithmetic_dtype();
}

static struct shape small_shape(enum dtype dtype)
{
    (void)dtype;
    return random_shape(0, 3);
}

/* Of nearly 2 MiB. */
static struct shape large_shape(enum dtype dtype)
{
    struct shape shape = SHAPE(random_between(20, 70), random_between(5, 40), 1);
    shape.extent[2] = 2 * MIB / dtype_size(dtype) / shape_volume(&shape);
    return shape;
}

static void check_reshard(const struct group *from, const struct group *to,
                          struct shape (*make_shape)(enum dtype))
{
    enum reduction source_reduction = occasional_reduction();
    enum dtype dtype = random_dtype(source_reduction);
    struct shape shape = make_shape(dtype);
    enum reduction target_reduction = REDUCTION_NONE;
    if (dtype_is_arithmetic(dtype) && random_between(0, 4) == 0)
        target_reduction =
            source_reduction && random_between(0, 1) ? source_reduction : random_reduction();
    bool plain = !source_reduction && !target_reduction;

    struct operand x = plain ? operand_plain(from, "x", array_noise(dtype, shape),
                                             layout_random(from, shape, REDUCTION_NONE))
                             : operand_random(from, "x", dtype, shape, source_reduction);
    struct layout target = layout_random(to, shape, target_reduction);
    const char *text = TEXT("keep y = reshard(x, %s, group=\"%s\")", target.text, to->name);
    const char *what = TEXT("%s; %s, which is ranks %s, mesh %s", x.text, text,
                            list_text(to->size, to->ranks), shape_text(&to->mesh).text);
    struct outcome outcome = TRY(text);
    ck_assert_msg(outcome.status == TSHARD_OK, "%s: %s", what, outcome.message);
    expect_held(what, "y", to, &target, x.value, plain ? EVERY_BIT : x.tolerance);
    if (!plain)
        return;
    int64_t bytes = layout_elements_gained(from, &x.layout, to, &target) * dtype_size(dtype);
    ck_assert_msg(outcome.bytes_moved == bytes, "%s: %" PRId64 " bytes moved, not %" PRId64, what,
                  outcome.bytes_moved, bytes);
    if (random_between(0, 3) == 0)
        expect_bytes(what, get("y"), x.value);
}

START_TEST(each_member_gets_its_bytes_and_only_those_move)
{
    const struct group *groups[GROUPS];
    random_seed(600 + _i);
    cluster_share(cluster_size(_i));
    create_groups(cluster_size(_i), groups);
    /* Runs of cases share their groups, since a GPU takes long to form a communicator. */
    for (int run = 0; run < random_cases(_i ? 60 : 6); run++) {
        const struct group *from = PICK(groups), *to = random_between(0, 2) ? PICK(groups) : from;
        for (int i = 0; i < 12; i++)
            check_reshard(from, to, small_shape);
    }
}
END_TEST

/* Scratch is a sixteenth of the memory, so on the CPU these tensors take several rounds. */
START_TEST(a_reshard_in_many_rounds_gives_the_same)
{
    const struct group *groups[GROUPS];
    random_seed(610 + _i);
    CLUSTER_START(_i, .memory = 8 * MIB, .communicators = 2);
    create_groups(_i, groups);
    for (int i = 0; i < random_cases(36); i++) {
        check_reshard(groups[i / 6], groups[(i / 6 + i % 2) % GROUPS], large_shape);
        delete_tensors("*");
    }
}
END_TEST

/* The old and the new shard leave 20 MiB, which is less than the 24 MiB that each rank sends. */
START_TEST(scratch_is_bounded_however_large_the_tensor)
{
    random_seed(620);
    const struct group *all = CLUSTER_START(2, .memory = 116 * MIB);
    struct array x = array_noise(DTYPE_F32, SHAPE(6144, 4096));
    put(all, "x", x, "shard(0)");
    RUN("store y = all_to_all(x, dim=1)");
    expect_sharded("y", all, 1, x);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("reshard");
    TCase *tests = cluster_add_case(suite, "reshard");
    cluster_add_sized_test(tests, each_member_gets_its_bytes_and_only_those_move);
    tcase_add_loop_test(tests, a_reshard_in_many_rounds_gives_the_same, 3, 5);
    tcase_add_test(tests, scratch_is_bounded_however_large_the_tensor);
    return suite;
}
