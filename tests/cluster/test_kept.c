/* A kept and a stored tensor of one name. On a connection, a name reads as what that connection
 * last wrote to it, and nothing that is about all stored tensors passes over a hidden one. */
#include "tests/cluster/support/checkpoint.h"

static const struct group *all;
static tshard_client *other;

static struct array pair(double value)
{
    return ARRAY(DTYPE_F32, SHAPE(2), value, value);
}

static void start(void)
{
    all = CLUSTER_START(2);
    other = cluster_connect();
}

static void expect_reads(double here, double elsewhere)
{
    expect_equal("get", get("z"), pair(here));
    expect_equal("a program", EVALUATE("return z"), pair(here));
    expect_equal("another client", EVALUATE("return z", .client = other), pair(elsewhere));
}

static void store_by_put(void)
{
    put(all, "z", pair(5), "shard(0)");
}

static void store_by_program(void)
{
    RUN("store z = z + 4");
}

static void store_in_the_same_program(void)
{
    RUN("keep z = z + 1; store z = z + 3");
}

static void store_by_load(void)
{
    struct model model = {0};
    model_add(&model, "z", pair(5));
    safetensors_write(test_path("data/z.safetensors"), model);
    job_succeed(LOAD(test_path("data/z.safetensors"), all, 0));
}

static void store_in_a_pipeline(void)
{
    agent_freeze(0);
    tshard_job *jobs[] = {SUBMIT("keep z = z + 1"), SUBMIT("store z = z + 3"), SUBMIT("return z")};
    await_job(jobs[0], "running");
    agent_thaw(0);
    job_succeed(jobs[0]);
    job_succeed(jobs[1]);
    expect_equal("the next job", only_result(job_succeed(jobs[2])), pair(5));
}

static void (*const stores[])(void) = {store_by_put, store_by_program, store_in_the_same_program,
                                       store_by_load, store_in_a_pipeline};

START_TEST(a_store_takes_the_place_of_the_kept_tensor)
{
    start();
    for (size_t i = 0; i < COUNT_OF(stores); i++) {
        RUN("keep z = ones(2, placement=shard(0))");
        stores[i]();
        expect_reads(5, 5);
        ck_assert_uint_eq(tensor_count(), 1);
        delete_tensors("z");
        await_memory_used(0);
    }
    /* An input that is too large to ride with the request makes a job of two stages. */
    struct array large = array_noise(DTYPE_F32, SHAPE(300, 300));
    RUN("keep z = ones(2)");
    put(all, "z", large, "shard(0)");
    expect_bytes("a large put", get("z"), large);
    tshard_close(other);
}
END_TEST

START_TEST(only_a_store_of_its_own_that_succeeds_ends_a_kept_tensor)
{
    start();
    RUN("store z = ones(2) * 5; keep z = ones(2)");
    expect_reads(1, 5);
    RUN("store z = z + 1", .client = other);
    expect_reads(1, 6);
    EXPECT_FAILURE(TRY("store z = embedding(tensor([9], dtype=i64), ones(2, 2))"), ANY_FAILURE,
                   "range");
    expect_reads(1, 6);
    delete_tensors("z");
    expect_reads(6, 6);
    tshard_close(other);
}
END_TEST

START_TEST(a_hidden_tensor_is_listed_and_is_not_passed_over)
{
    start();
    RUN("store z = ones(2) * 5; keep z = ones(2)");
    const tshard_tensor_list *list;
    MUST(tshard_tensors(client, NULL, &list));
    ck_assert(list->count == 2 && list->tensors[0]->kept && !list->tensors[1]->kept);
    tshard_free(list);
    const tshard_tensor_info *shown;
    MUST(tshard_tensor_show(client, "z", &shown));
    ck_assert(shown->kept);
    tshard_free(shown);

    const char *path = test_path("data/z.safetensors");
    EXPECT_FAILURE(job_finish(SAVE(path, 0)), TSHARD_INVALID, "kept tensor \"z\"");
    job_succeed(SAVE(path, .patterns = STRINGS("*"), .pattern_count = 1));
    expect_bytes("the file", model_find(safetensors_read(path), "z"), pair(1));

    delete_tensors("*");
    ck_assert_uint_eq(tensor_count(), 0);
    tshard_close(other);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("kept");
    TCase *tests = cluster_add_case(suite, "kept");
    tcase_add_test(tests, a_store_takes_the_place_of_the_kept_tensor);
    tcase_add_test(tests, only_a_store_of_its_own_that_succeeds_ends_a_kept_tensor);
    tcase_add_test(tests, a_hidden_tensor_is_listed_and_is_not_passed_over);
    return suite;
}
