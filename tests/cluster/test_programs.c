/* What store, keep, return and bindings mean. */
#include "tests/cluster/support/calls.h"

static struct array scalar(double value)
{
    return ARRAY(DTYPE_F32, SCALAR, value);
}

START_TEST(stored_is_for_everyone_and_kept_is_private)
{
    cluster_share(2);
    tshard_client *other = cluster_connect();
    RUN("store shared = tensor(1); keep mine = tensor(2); local = tensor(3)");
    expect_equal("stored", EVALUATE("return shared", .client = other), scalar(1));
    EXPECT_FAILURE(TRY("return mine", .client = other), ANY_FAILURE, "mine");
    EXPECT_FAILURE(TRY("return local"), ANY_FAILURE, "local");
    RUN("keep mine = tensor(4)", .client = other);
    expect_equal("kept", EVALUATE("return mine"), scalar(2));
    expect_equal("kept by the other", EVALUATE("return mine", .client = other), scalar(4));
    tshard_close(other);
}
END_TEST

START_TEST(a_name_is_a_local_then_an_input_then_a_tensor)
{
    const struct group *all = cluster_share(2);
    RUN("store x = tensor(1)");
    expect_equal("input", EVALUATE("return x", all, {{"x", scalar(2)}}), scalar(2));
    expect_equal("local", EVALUATE("x = x + 1; return x", all, {{"x", scalar(2)}}), scalar(3));
    expect_equal("tensor", EVALUATE("return x"), scalar(1));
    expect_equal("just stored", EVALUATE("store x = x + 4; return x * 2"), scalar(10));
}
END_TEST

START_TEST(stored_values_do_not_share_their_fate)
{
    const struct group *all = cluster_share(2);
    struct array x = array_random(DTYPE_F32, SHAPE(5, 3)), y = array_random(DTYPE_F32, SHAPE(5, 3));
    put(all, "x", x, "shard(0)");
    put(all, "y", y, "shard(0)");
    RUN("old = x; store x = y; store y = old; store copy = old");
    delete_tensors("y");
    expect_sharded("x", all, 0, y);
    expect_sharded("copy", all, 0, x);
}
END_TEST

START_TEST(replacing_a_tensor_keeps_its_place_unless_told)
{
    const struct group *all = cluster_share(3);
    const struct group *pair = GROUP("pair", FLAT, 2, 0);
    struct array w = array_random(DTYPE_F32, SHAPE(5, 4));
    put(pair, "w", w, "shard(1)");
    put(all, "source", w, "shard(0)");
    RUN("store w = source * 1");
    expect_sharded("w", pair, 1, w);
    put(NULL, "w", w, NULL);
    expect_sharded("w", pair, 1, w);

    RUN("store w = reshard(w, shard(0))");
    expect_sharded("w", pair, 0, w);
    RUN("store w = all_gather(w)");
    ck_assert_str_eq(describe("w").placement, "replicate");
    RUN("store w = zeros([5, 4], placement=shard(1))", all);
    expect_sharded("w", all, 1, array_zeros(DTYPE_F32, w.shape));
    RUN("store w = narrow(source, 1, 0, 3)");
    expect_sharded("w", all, 0, reference_narrow(w, 1, 0, 3));
}
END_TEST

START_TEST(a_job_runs_on_the_group_of_its_tensors)
{
    cluster_share(3);
    const struct group *left = GROUP("left", FLAT, 0, 1), *right = GROUP("right", FLAT, 2, 1);
    struct array x = array_exact(DTYPE_F32, SHAPE(7));
    put(left, "l", x, "shard(0)");
    put(right, "r", x, "shard(0)");
    RUN("store twice = l + l; store fresh = ones([3])");
    ck_assert_str_eq(describe("twice").group, "left");
    ck_assert_str_eq(describe("fresh").group, "left");
    EXPECT_FAILURE(TRY("return l + r"), TSHARD_INVALID, "left", "right");
    expect_close("named", EVALUATE("return l + r", right), DTYPE_F32,
                 reference_arithmetic('+', x, x), 0);
}
END_TEST

START_TEST(a_prepared_program_follows_its_bindings)
{
    static const char *const names[] = {"plain", "odd `name`; return 1\n", "*"};
    const struct group *all = cluster_share(2);
    tshard_program *program;
    MUST(tshard_prepare(client, "store w = w * scale + x + step", &program));
    for (int round = 0; round < 6; round++) {
        const char *name = names[round % 3];
        struct shape shape = SHAPE(round < 3 ? 5 : 2, 3);
        struct array w = array_exact(DTYPE_F32, shape), x = array_exact(DTYPE_F32, shape);
        put(all, name, w, TEXT("shard(%d)", round % 2));
        MUST(tshard_bind_tensor(program, "w", name));
        MUST(tshard_bind_data(program, "x", TSHARD_F32, 2, shape.extent, x.data));
        MUST(tshard_bind_real(program, "scale", round + 0.5));
        MUST(tshard_bind_integer(program, "step", round));
        MUST(tshard_submit(program, NULL, NULL));
        struct array scaled = reference_arithmetic('*', w, scalar(round + 0.5));
        struct array sum =
            reference_arithmetic('+', reference_arithmetic('+', scaled, x), scalar(round));
        expect_close(name, get(name), DTYPE_F32, sum, 0);
    }
    ck_assert_uint_eq(tensor_count(), COUNT_OF(names));
}
END_TEST

START_TEST(the_count_of_results_follows_the_bound_numbers)
{
    cluster_share(2);
    tshard_program *program;
    MUST(tshard_prepare(
        client, "return batch_norm(ones(4, 2), zeros(2), ones(2), training=`a``b` * t > 0.25)",
        &program));
    for (int round = 0; round < 3; round++) {
        tshard_job *job;
        MUST(tshard_bind_real(program, "a`b", round ? 0.3 : 0.25));
        MUST(tshard_bind_integer(program, "t", round < 2));
        ck_assert_uint_eq(tshard_program_result_count(program), round % 2 ? 3 : 1);
        MUST(tshard_submit(program, NULL, &job));
        ck_assert_uint_eq(job_succeed(job).result_count, round % 2 ? 3 : 1);
    }
}
END_TEST

/* The daemon caches plans, and must not reuse one for a tensor that only has the same name. */
START_TEST(the_same_text_follows_a_tensor_that_has_changed)
{
    const struct group *groups[2];
    random_seed(800);
    cluster_share_with_mesh(4, groups);
    for (int i = 0; i < random_cases(60); i++) {
        enum dtype dtype = random_between(0, 1) ? DTYPE_F32 : DTYPE_I32;
        struct operand x = operand_random(PICK(groups), "x", dtype, SHAPE(4, random_between(3, 4)),
                                          occasional_reduction());
        expect_close(x.text, EVALUATE("return x * 2"), dtype,
                     reference_arithmetic('*', x.value, scalar(2)), 2 * x.tolerance);
    }
}
END_TEST

START_TEST(a_program_may_be_saved_by_any_editor)
{
    cluster_share(1);
    RUN("store `a/b c` = tensor(2); store mlp.fc1.weight = tensor(3)");
    expect_equal("result",
                 EVALUATE("\xef\xbb\xbf# a comment; return 0\r\n\r\n"
                          "\ty = matmul(ones([1]),\r\n  ones([1]))  # another\r\n"
                          "return y * `a/b c` * mlp.fc1.weight;\r\n\r\n"),
                 scalar(6));
}
END_TEST

START_TEST(inputs_and_results_of_any_size_arrive_whole)
{
    /* Around the size that rides in a control message, and past that of one chunk. */
    static const int64_t sizes[] = {1, MAX_INLINE_BYTES, MAX_INLINE_BYTES + 1,
                                    2 * MAX_CHUNK_BYTES + 3};
    random_seed(810);
    const struct group *all = cluster_share(3);
    for (size_t i = 0; i < 3 * COUNT_OF(sizes); i++) {
        int64_t size = sizes[i / 3];
        struct array x = array_noise(DTYPE_U8, i % 3 ? SHAPE(3, (size + 2) / 3) : SHAPE(size));
        struct array small = array_noise(DTYPE_F64, SHAPE(2));
        const char *placement = layout_random(all, x.shape, REDUCTION_NONE).text;
        struct outcome outcome = RUN("return x, small, reshard(x, shard(-1)), x, x, x", all,
                                     {{"x", x, i % 3 == 1 ? NULL : placement}, {"small", small}});
        ck_assert_uint_eq(outcome.result_count, 6);
        for (size_t result = 0; result < outcome.result_count; result++)
            expect_bytes(placement, outcome.results[result], result == 1 ? small : x);
    }
    await_memory_used(0);
}
END_TEST

START_TEST(a_result_outlives_the_tensor_that_it_was)
{
    const struct group *all = cluster_share(2);
    struct array w = array_noise(DTYPE_I32, SHAPE(600, 600));
    put(all, "w", w, "shard(1)");
    tshard_job *job = SUBMIT("return w");
    RUN("store w = w * 0");
    delete_tensors("w");
    expect_bytes("w", only_result(job_succeed(job)), w);
}
END_TEST

START_TEST(explain_foretells_a_job_and_runs_nothing)
{
    /* A GPU gets no room to measure its rates: that product would take the stand-in minutes. */
    const struct group *all = CLUSTER_START(4, .memory = (backend_is_cuda() ? 8 : 256) * MIB);
    put(all, "x", array_noise(DTYPE_F32, SHAPE(13, 10)), "shard(0)");
    const char *text = "store y = all_to_all(x, dim=1)";
    tshard_program *program;
    tshard_job *job;
    MUST(tshard_prepare(client, text, &program));
    MUST(tshard_explain(program, NULL, &job));
    MUST(tshard_wait(job, TSHARD_FOREVER));
    ck_assert_uint_eq(tensor_count(), 1);
    const tshard_explanation_info *explanation = tshard_job_outcome(job)->explanation;
    struct outcome outcome = RUN(text);
    ck_assert(explanation->fits);
    ck_assert_uint_eq(explanation->memory_count, 4);
    ck_assert_uint_eq(explanation->collectives, outcome.collectives);
    /* All 130 elements, but for the 4x3, 4x3, 4x3 and 1x1 that stay. */
    ck_assert_int_eq(explanation->bytes_moved, (130 - 37) * 4);
    ck_assert_int_eq(outcome.bytes_moved, explanation->bytes_moved);
}
END_TEST

static const char *listing_of(tshard_program *program, const tshard_job_options *options)
{
    tshard_job *job;
    MUST(tshard_explain(program, options, &job));
    MUST(tshard_wait(job, TSHARD_FOREVER));
    return tshard_job_outcome(job)->explanation->listing;
}

START_TEST(explain_lists_a_pass_unless_the_options_end_before_it)
{
    CLUSTER_START(1, .memory = 8 * MIB);
    tshard_program *program;
    MUST(tshard_prepare(client, "return relu(ones([4]))", &program));
    tshard_job_options options = {.size = sizeof options, .pass = "syntax"};
    ck_assert_ptr_nonnull(strstr(listing_of(program, &options), "relu"));
    /* This is the size that a program has if it was compiled against the header of 0.1.0. */
    options.size = 48;
    ck_assert_str_eq(listing_of(program, &options), "");
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("programs");
    TCase *tests = cluster_add_case(suite, "programs");
    tcase_add_test(tests, stored_is_for_everyone_and_kept_is_private);
    tcase_add_test(tests, a_name_is_a_local_then_an_input_then_a_tensor);
    tcase_add_test(tests, stored_values_do_not_share_their_fate);
    tcase_add_test(tests, replacing_a_tensor_keeps_its_place_unless_told);
    tcase_add_test(tests, a_job_runs_on_the_group_of_its_tensors);
    tcase_add_test(tests, a_prepared_program_follows_its_bindings);
    tcase_add_test(tests, the_count_of_results_follows_the_bound_numbers);
    tcase_add_test(tests, the_same_text_follows_a_tensor_that_has_changed);
    tcase_add_test(tests, a_program_may_be_saved_by_any_editor);
    tcase_add_test(tests, inputs_and_results_of_any_size_arrive_whole);
    tcase_add_test(tests, a_result_outlives_the_tensor_that_it_was);
    tcase_add_test(tests, explain_foretells_a_job_and_runs_nothing);
    tcase_add_test(tests, explain_lists_a_pass_unless_the_options_end_before_it);
    return suite;
}
