/* What a load reads and moves. */
#include "tests/unit/planner/world.h"

static Wire__Manifest manifest;
static Wire__Load load;
static bool readers[4];

static void start(int64_t memory, int reader_count)
{
    world_start(4, memory);
    world.group = add_group("all", 0, 1, 4);
    wire__load__init(&load);
    wire__manifest__init(&manifest);
    *ARENA_APPEND(&scratch, manifest.files, manifest.n_files) = WIRE_NEW(&scratch, wire__file);
    for (int rank = 0; rank < 4; rank++)
        readers[rank] = rank < reader_count;
}

static Wire__Entry *add_entry(enum dtype dtype, struct shape shape)
{
    Wire__Entry *entry = WIRE_NEW(&scratch, wire__entry);
    entry->name = TEXT("t%zu", manifest.n_entries);
    entry->type = wire_type(&scratch, dtype, &shape);
    entry->offset = manifest.files[0]->bytes;
    manifest.files[0]->bytes += shape_volume(&shape) * dtype_size(dtype);
    return *ARENA_APPEND(&scratch, manifest.entries, manifest.n_entries) = entry;
}

static void add_place(const char *pattern, const char *placement)
{
    Wire__Place *place = WIRE_NEW(&scratch, wire__place);
    place->pattern = arena_string(&scratch, pattern);
    place->placement = arena_string(&scratch, placement);
    *ARENA_APPEND(&scratch, load.places, load.n_places) = place;
}

static const struct plan *plan_of_load(void)
{
    struct error error = {0};
    const struct plan *plan = plan_hold(plan_load(&world, &load, &manifest, readers, &error));
    ck_assert_msg(plan, "%s", error.message);
    return plan;
}

struct reading {
    int64_t steps, bytes;
};

static struct reading reading_of(const struct plan *plan)
{
    struct reading reading = {0};
    for (size_t r = 0; r < plan->rank_count; r++) {
        const struct rank_plan *rank = &plan->ranks[r];
        const Wire__Plan *own =
            wire_unpack(&scratch, &wire__plan__descriptor, rank->packed.data, rank->packed.len);
        for (size_t s = 0; s < own->n_steps; s++) {
            if (own->steps[s]->action_case != WIRE__STEP__ACTION_READ)
                continue;
            ck_assert(readers[rank->rank]);
            const Wire__View *view = own->steps[s]->read->view;
            int64_t bytes = dtype_size(view->dtype);
            for (size_t d = 0; d < view->n_shape; d++)
                bytes *= view->shape[d];
            reading.steps++;
            reading.bytes += bytes;
        }
    }
    return reading;
}

static const char *const placements[] = {"shard(0)", "shard(1)", "on(3)", "replicate"};

START_TEST(each_byte_is_read_once_with_bounded_scratch)
{
    for (int reader_count = 1; reader_count <= 4; reader_count += 3) {
        start(GIB, reader_count);
        add_entry(DTYPE_F32, (struct shape){2, {8191, 8191}});
        add_place("*", placements[_i]);
        const struct plan *plan = plan_of_load();
        ck_assert_int_eq(reading_of(plan).bytes, manifest.files[0]->bytes);
        for (int member = 0; member < 4; member++)
            ck_assert_int_le(plan->ranks[member].peak - layout_shard_bytes(plan->outputs, member),
                             24 * MIB);
    }
}
END_TEST

START_TEST(many_small_tensors_take_a_read_each_and_one_broadcast)
{
    start(GIB, 4);
    for (int i = 0; i < 20000; i++)
        add_entry(DTYPE_F32, (struct shape){1, {1 + i % 64}});
    const struct plan *plan = plan_of_load();
    ck_assert_uint_eq(plan->write_count, 20000);
    ck_assert_str_eq(launches_of(plan), "broadcast");
    const struct reading reading = reading_of(plan);
    ck_assert_int_eq(reading.steps, 20000);
    ck_assert_int_eq(reading.bytes, manifest.files[0]->bytes);
}
END_TEST

START_TEST(a_tied_weight_is_read_and_held_once)
{
    start(GIB, 4);
    add_entry(DTYPE_F32, (struct shape){2, {1024, 1024}});
    add_entry(DTYPE_F32, (struct shape){2, {1024, 1024}})->offset = 0;
    const struct plan *plan = plan_of_load();
    ck_assert_uint_eq(plan->write_count, 2);
    ck_assert_int_eq(reading_of(plan).bytes, 4 * MIB);
    ck_assert_int_eq(peak_of(plan), MIB);
}
END_TEST

START_TEST(the_most_specific_pattern_places_a_tensor)
{
    start(GIB, 4);
    for (int i = 0; i < 2; i++)
        add_entry(DTYPE_F32, (struct shape){2, {8, 8}});
    add_place("t1", "on(2)");
    add_place("t*", "shard(1)");
    const struct plan *plan = plan_of_load();
    ck_assert_str_eq(plan->outputs[0].placement->text, "shard(1)");
    ck_assert_str_eq(plan->outputs[1].placement->text, "on(2)");
}
END_TEST

START_TEST(small_tensors_are_split_if_their_replicas_would_not_fit)
{
    start(8 * MIB, 4);
    for (int i = 0; i < 64; i++)
        add_entry(DTYPE_U8, (struct shape){1, {256 * KIB}});
    ck_assert_int_eq(peak_of(plan_of_load()), 4 * MIB);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("planner checkpoints");
    TCase *tests = suite_add_case(suite, "load");
    tcase_add_loop_test(tests, each_byte_is_read_once_with_bounded_scratch, 0,
                        COUNT_OF(placements));
    tcase_add_test(tests, many_small_tensors_take_a_read_each_and_one_broadcast);
    tcase_add_test(tests, a_tied_weight_is_read_and_held_once);
    tcase_add_test(tests, the_most_specific_pattern_places_a_tensor);
    tcase_add_test(tests, small_tensors_are_split_if_their_replicas_would_not_fit);
    return suite;
}
