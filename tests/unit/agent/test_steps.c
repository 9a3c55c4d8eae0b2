#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "agent/data/memory.h"
#include "tests/unit/agent/rig.h"

static struct draft draft;

struct sketch {
    enum dtype dtype;
    size_t dims;
    int64_t shape[3], stride[3], offset;
};

/* On a new buffer of 64 bytes. */
static Wire__View *view_of(const struct sketch *sketch)
{
    Wire__View *view = draft_buffer(draft, WIRE__BUFFER__KIND__TEMPORARY, 64, 0);
    view->dtype = sketch->dtype;
    view->offset = sketch->offset;
    view->n_shape = view->n_stride = sketch->dims;
    view->shape = (int64_t *)sketch->shape;
    view->stride = (int64_t *)sketch->stride;
    return view;
}

static void add_step(Wire__Step__ActionCase action, uint32_t kind, Wire__View *target,
                     Wire__View *source)
{
    Wire__Step *step = draft_step(draft, action);
    if (action == WIRE__STEP__ACTION_COPY) {
        *step->copy = (Wire__Copy){step->copy->base, target, source};
    } else if (action == WIRE__STEP__ACTION_REDUCE) {
        *step->reduce = (Wire__Reduce){step->reduce->base, kind, target, source};
    } else if (action == WIRE__STEP__ACTION_GEMM) {
        *step->gemm = (Wire__Gemm){step->gemm->base, target, source, source};
    } else if (action == WIRE__STEP__ACTION_FILL) {
        *step->fill = (Wire__Fill){step->fill->base, kind, target, .n_position_stride = 1,
                                   .position_stride = target->stride};
    } else {
        Wire__Transfer *transfer = WIRE_NEW(&arena, wire__transfer);
        enum reduction reduction = source->dtype == DTYPE_BF16 ? REDUCTION_SUM : REDUCTION_MAX;
        *transfer = (Wire__Transfer){transfer->base, kind, 0, 0, reduction, source, target};
        *ARENA_APPEND(&arena, step->communicate->transfers, step->communicate->n_transfers) =
            transfer;
    }
}

/* clang-format off */
#define FLAT(type, count) {DTYPE_##type, 1, {count}, {1}}
#define SQUARE(row_stride) {DTYPE_F32, 3, {1, 2, 2}, {0, row_stride, 1}}
#define STEP(action) WIRE__STEP__ACTION_##action

static const struct {
    Wire__Step__ActionCase action;
    uint32_t kind;
    struct sketch target, source;
    const char *fault; /* NULL for a sound step */
} cases[] = {
    {STEP(COPY), 0, FLAT(F32, 16), {DTYPE_I64, 1, {16}, {0}, 7}},
    {STEP(COPY), 0, FLAT(F32, 16), {DTYPE_I64, 1, {16}, {0}, 8}, "reaches byte 72"},
    {STEP(COPY), 0, FLAT(F32, 17), FLAT(F16, 17), "reaches byte 68"},
    {STEP(COPY), 0, FLAT(F32, 5), {DTYPE_F32, 1, {5}, {1LL << 62}}, "impossible"},
    {STEP(COPY), 0, FLAT(F32, 1), {DTYPE_F32, 1, {1}, {1}, 1LL << 62}, "impossible"},
    {STEP(COPY), 0, FLAT(F32, 2), {DTYPE_F32, 1, {2}, {-1}, 1}, "impossible"},
    {STEP(COPY), 0, FLAT(F32, 0), FLAT(F32, 0), "empty"},
    {STEP(COPY), 0, {DTYPE_F32, 1, {2}, {0}}, FLAT(F32, 2), "repeats"},
    {STEP(COPY), 0, FLAT(F32, 2), FLAT(F32, 3), "shapes differ"},
    {STEP(COPY), 0, FLAT(F32, 2), FLAT(U8, 2), "only arithmetic"},
    {STEP(COPY), 0, FLAT(F32, 2), FLAT(COUNT, 2), "unknown type"},
    {STEP(REDUCE), REDUCTION_SUM, {DTYPE_F32, 2, {1, 2}, {2, 1}}, SQUARE(2)},
    {STEP(REDUCE), REDUCTION_SUM, {DTYPE_F32, 2, {1, 2}, {2, 1}}, SQUARE(3), "not dense"},
    {STEP(REDUCE), REDUCTION_SUM, FLAT(F32, 2), SQUARE(2), "[outer, inner]"},
    {STEP(GEMM), 0, SQUARE(2), SQUARE(3)},
    {STEP(GEMM), 0, SQUARE(2), {DTYPE_BF16, 3, {1, 2, 2}, {0, 2, 1}}},
    {STEP(GEMM), 0, {DTYPE_BF16, 3, {1, 2, 2}, {0, 2, 1}}, SQUARE(2), "target's type"},
    {STEP(GEMM), 0, SQUARE(2), SQUARE(1), "strides"},
    {STEP(GEMM), 0, FLAT(F32, 4), SQUARE(2), "do not multiply"},
    {STEP(FILL), FILL_NORMAL, FLAT(I32, 2), FLAT(I32, 2), "cannot be filled"},
    {STEP(COMMUNICATE), TRANSFER_ALL_GATHER, FLAT(U8, 6), FLAT(U8, 3)},
    {STEP(COMMUNICATE), TRANSFER_REDUCE_SCATTER, FLAT(I32, 3), FLAT(I32, 6)},
    {STEP(COMMUNICATE), TRANSFER_ALL_GATHER, FLAT(U8, 3), FLAT(U8, 3), "do not match"},
    {STEP(COMMUNICATE), TRANSFER_ALL_REDUCE, FLAT(F32, 3), FLAT(F32, 3), "type or reduction"},
    {STEP(COMMUNICATE), TRANSFER_ALL_REDUCE, FLAT(BF16, 3), FLAT(BF16, 3), "type or reduction"},
    {STEP(COMMUNICATE), TRANSFER_SEND, FLAT(U8, 3), FLAT(U8, 3), "another member"},
    {STEP(COMMUNICATE), TRANSFER_KIND_COUNT, FLAT(U8, 3), FLAT(U8, 3), "unknown"},
};
/* clang-format on */

START_TEST(only_a_sound_step_reaches_the_back_end)
{
    rig_connect(1, 2);
    draft = draft_create(1);
    add_step(cases[_i].action, cases[_i].kind, view_of(&cases[_i].target),
             view_of(&cases[_i].source));
    draft_run(draft);
    expect_error(cases[_i].fault ? ERROR_PROTOCOL : ERROR_NONE,
                 cases[_i].fault ? cases[_i].fault : "");
    ck_assert_int_eq(rig.computed, !cases[_i].fault);
}
END_TEST

START_TEST(a_released_buffer_is_gone)
{
    draft = draft_create(1);
    Wire__View *view = draft_buffer(draft, WIRE__BUFFER__KIND__TEMPORARY, 8, 0);
    Wire__Step *step = draft_step(draft, WIRE__STEP__ACTION_EMIT);
    step->emit = view;
    *ARENA_APPEND(&arena, step->releases, step->n_releases) = view->buffer;
    draft_step(draft, WIRE__STEP__ACTION_EMIT)->emit = view;
    draft_run(draft);
    expect_error(ERROR_PROTOCOL, "after its release");
    ck_assert_int_eq(memory_used(rig.agent.memory), 0);
}
END_TEST

START_TEST(a_resident_value_is_never_written)
{
    draft = draft_create(1);
    add_step(WIRE__STEP__ACTION_COPY, 0, draft_buffer(draft, WIRE__BUFFER__KIND__VALUE, 8, 1),
             draft_buffer(draft, WIRE__BUFFER__KIND__TEMPORARY, 8, 0));
    draft_run(draft);
    expect_error(ERROR_PROTOCOL, "cannot be written");
}
END_TEST

START_TEST(a_root_broadcasts_a_resident_value_in_place)
{
    rig_connect(1, 2);
    draft = draft_create(1);
    draft_buffer(draft, WIRE__BUFFER__KIND__OUTPUT, 8, 1);
    draft_run(draft);
    draft = draft_create(2);
    Wire__View *view = draft_buffer(draft, WIRE__BUFFER__KIND__VALUE, 8, 1);
    add_step(WIRE__STEP__ACTION_COMMUNICATE, TRANSFER_BROADCAST, view, view);
    draft_run(draft);
    expect_error(ERROR_NONE, "");
}
END_TEST

static Wire__File *inspect(const char *name)
{
    struct draft task = draft_create(1);
    task.run->task_case = WIRE__RUN__TASK_INSPECT;
    task.run->inspect = WIRE_NEW(&arena, wire__inspect);
    task.run->inspect->path = absolute(name);
    return draft_run(task)->manifest->files[0];
}

static void add_access(Wire__Step__ActionCase action, Wire__File *file, int64_t offset,
                       Wire__View *view)
{
    Wire__FileAccess *access = draft_step(draft, action)->read;
    *access = (Wire__FileAccess){access->base, draft.plan->n_files, offset, view};
    *ARENA_APPEND(&arena, draft.plan->files, draft.plan->n_files) = file;
}

START_TEST(bytes_go_from_file_to_file_in_pieces)
{
    enum {
        BYTES = (9 << 20) + 1
    };
    rig.backend.host_memory = _i;
    int64_t offset = write_weights("data/in", "w", BYTES, 'x');
    make_folder("data/.tshard-save-1");
    write_weights("data/.tshard-save-1/out", "w", BYTES, 'y');
    Wire__File *in = inspect("data/in"), *out = inspect("data/.tshard-save-1/out");
    draft = draft_create(2);
    draft.run->profile = true;
    Wire__View *view = draft_buffer(draft, WIRE__BUFFER__KIND__TEMPORARY, BYTES + 3, 0);
    view->offset = 3;
    view->shape[0] = BYTES;
    add_access(WIRE__STEP__ACTION_READ, in, offset, view);
    add_access(WIRE__STEP__ACTION_WRITE, out, offset, view);
    draft_step(draft, WIRE__STEP__ACTION_EMIT)->emit = view;
    const Wire__Done *done = draft_run(draft);
    expect_error(ERROR_NONE, "");
    ck_assert_uint_eq(done->n_step_nanoseconds, 3);
    const char *emitted = arena_format(&arena, "%.*s", BYTES, (char *)done->emitted[0].data);
    ck_assert_uint_eq(strspn(emitted, "x"), BYTES);
    char *written = arena_allocate(&arena, 1, BYTES + 1);
    FILE *file = fopen("data/.tshard-save-1/out", "r");
    ck_assert(file && fseek(file, offset, SEEK_SET) == 0 && fread(written, BYTES, 1, file) == 1 &&
              fclose(file) == 0);
    ck_assert_uint_eq(strspn(written, "x"), BYTES);
}
END_TEST

START_TEST(a_thousand_files_need_few_descriptors)
{
    int64_t offset = write_weights("data/in", "w", 4, 'x');
    Wire__File *file = inspect("data/in");
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){128, 128}), 0);
    draft = draft_create(2);
    Wire__View *view = draft_buffer(draft, WIRE__BUFFER__KIND__TEMPORARY, 4, 0);
    for (int i = 0; i < 1000; i++)
        add_access(WIRE__STEP__ACTION_READ, file, offset, view);
    draft_run(draft);
    expect_error(ERROR_NONE, "");
}
END_TEST

START_TEST(a_changed_file_is_not_read_and_an_unstaged_one_not_written)
{
    int64_t offset = write_weights("data/in", "w", 4, 'x');
    Wire__File *file = inspect("data/in");
    write_weights("data/in", "w", 4, 'y');
    draft = draft_create(2);
    add_access(_i ? WIRE__STEP__ACTION_WRITE : WIRE__STEP__ACTION_READ, file, offset,
               draft_buffer(draft, WIRE__BUFFER__KIND__TEMPORARY, 4, 0));
    draft_run(draft);
    expect_error(_i ? ERROR_PROTOCOL : ERROR_INVALID, _i ? "staging folder" : "has changed");
}
END_TEST

START_TEST(a_file_that_changes_while_it_is_open_fails_the_run)
{
    make_folder("data/.tshard-save-1");
    int64_t offset = write_weights("data/.tshard-save-1/w", "w", 4, 'x');
    Wire__File *file = inspect("data/.tshard-save-1/w");
    draft = draft_create(2);
    Wire__View *view = draft_buffer(draft, WIRE__BUFFER__KIND__TEMPORARY, 2, 0);
    add_access(WIRE__STEP__ACTION_READ, file, offset, view);
    add_access(WIRE__STEP__ACTION_WRITE, file, offset + 2, view);
    draft_run(draft);
    expect_error(ERROR_INVALID, "has changed");
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("agent steps");
    TCase *tests = suite_add_case(suite, "runs");
    tcase_add_checked_fixture(tests, rig_setup, rig_teardown);
    tcase_add_loop_test(tests, only_a_sound_step_reaches_the_back_end, 0, COUNT_OF(cases));
    tcase_add_test(tests, a_released_buffer_is_gone);
    tcase_add_test(tests, a_resident_value_is_never_written);
    tcase_add_test(tests, a_root_broadcasts_a_resident_value_in_place);
    tcase_add_loop_test(tests, bytes_go_from_file_to_file_in_pieces, 0, 2);
    tcase_add_test(tests, a_thousand_files_need_few_descriptors);
    tcase_add_test(tests, a_file_that_changes_while_it_is_open_fails_the_run);
    tcase_add_loop_test(tests, a_changed_file_is_not_read_and_an_unstaged_one_not_written, 0, 2);
    return suite;
}
