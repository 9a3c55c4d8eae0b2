/* The main job: GPT-2's output layer at its real shapes, from a checkpoint. The weights are drawn,
 * with about the spread of the published ones, so that this needs no download. */
#include <math.h>

#include "proto/tensor/half.h"
#include "tests/cluster/support/checkpoint.h"

enum {
    WORDS = 50257,
    WIDTH = 768,
    /* With fewer, a rank's part of the product on a GPU would not be aligned for tensor cores. */
    TOKENS = 16,
};

/* What the host makes of the layer, in f64, from inputs that were rounded to `dtype`. */
static struct answer {
    enum dtype dtype;
    struct array x, logits;
} answers[] = {{DTYPE_F32}, {DTYPE_BF16}};

static struct array weight;

static double rounded(enum dtype dtype, float value)
{
    return dtype == DTYPE_BF16 ? bf16_to_f32(bf16_from_f32(value)) : value;
}

static void work_out(struct answer *answer)
{
    static double columns[WIDTH][TOKENS];
    answer->x = array_random(answer->dtype, SHAPE(TOKENS, WIDTH));
    answer->logits = array_zeros(DTYPE_F64, SHAPE(TOKENS, WORDS));
    for (int i = 0; i < TOKENS * WIDTH; i++)
        columns[i % WIDTH][i / WIDTH] = array_get(answer->x, i);
    for (int64_t word = 0; word < WORDS; word++) {
        double sums[TOKENS] = {0};
        for (int i = 0; i < WIDTH; i++) {
            double factor = rounded(answer->dtype, ((const float *)weight.data)[word * WIDTH + i]);
#pragma GCC unroll 16
            for (int token = 0; token < TOKENS; token++)
                sums[token] += factor * columns[i][token];
        }
        for (int64_t token = 0; token < TOKENS; token++)
            array_set(answer->logits, token * WORDS + word, sums[token]);
    }
}

/* Runs once, before the tests are forked. */
static void prepare(void)
{
    random_seed(2019);
    weight = array_zeros(DTYPE_F32, SHAPE(WORDS, WIDTH));
    for (int64_t i = 0; i < (int64_t)WORDS * WIDTH; i++)
        ((float *)weight.data)[i] = (float)random_real() / 4;
    for (size_t i = 0; i < COUNT_OF(answers); i++)
        work_out(&answers[i]);
}

/* Logits are about 2 in size and are summed in f32. A bf16 one is then rounded once, so it is
 * within half a step of the true value, however small it is and however the sum was split. */
static void expect_logits(const char *placement, const struct answer *answer, struct array logits)
{
    const double summing = 1e-4, rounding = answer->dtype == DTYPE_BF16 ? 0x1p-8 : 0;
    ck_assert_int_eq(logits.dtype, answer->dtype);
    ck_assert_str_eq(list_text(logits.shape.dims, logits.shape.extent),
                     TEXT("[%d, %d]", TOKENS, WORDS));
    for (int i = 0; i < TOKENS * WORDS; i++) {
        double actual = array_get(logits, i), expected = array_get(answer->logits, i);
        if (!(fabs(actual - expected) <= summing + rounding * fabs(expected)))
            ck_abort_msg("in %s and %s, logit [%d, %d] is %.9g, not %.9g", dtype_name(logits.dtype),
                         placement, i / WORDS, i % WORDS, actual, expected);
    }
}

static void check_layer(int ranks, const struct answer *answer)
{
    static const char *const placements[] = {"shard(0)", "shard(1)"};
    cluster_share(ranks);
    const char *path = test_path("data/model.safetensors");
    safetensors_write(path, (struct model){&(struct entry){"wte.weight", weight}, 1});
    for (size_t i = 0; i < COUNT_OF(placements); i++) {
        job_succeed(LOAD(path, NULL, .place_patterns = STRINGS("wte.weight"),
                         .placements = &placements[i], .place_count = 1,
                         .dtype = dtype_name(answer->dtype)));
        struct description held = describe("wte.weight");
        ck_assert_int_eq(held.members, ranks);
        ck_assert_str_eq(held.placement, placements[i]);
        expect_logits(placements[i], answer,
                      EVALUATE("return linear(x, wte.weight)", NULL, {{"x", answer->x}}));
        delete_tensors("wte.weight");
    }
}

START_TEST(three_ranks_give_the_logits_by_rows_and_by_columns)
{
    check_layer(3, &answers[_i]);
}
END_TEST

START_TEST(eight_ranks_give_the_logits_by_rows_and_by_columns)
{
    check_layer(8, &answers[_i]);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("output_layer");
    TCase *tests = cluster_add_case(suite, "output_layer");
    tcase_add_unchecked_fixture(tests, prepare, NULL);
    tcase_add_loop_test(tests, three_ranks_give_the_logits_by_rows_and_by_columns, 0,
                        COUNT_OF(answers));
    tcase_add_loop_test(tests, eight_ranks_give_the_logits_by_rows_and_by_columns, 0,
                        COUNT_OF(answers));
    return suite;
}
