/* A run that replaces the value OLD with NEW, in two deferred copies. */
#include <sched.h>

#include "agent/data/memory.h"
#include "tests/unit/agent/rig.h"

enum {
    OLD = 1,
    NEW = 2,
    BYTES = 8,
};

static Wire__Empty empty = WIRE__EMPTY__INIT;
static const struct buffer *old_buffer;
static atomic_int copies, failing_copy;
static atomic_bool copies_wait;

static bool copy(const struct step *step, struct error *failure)
{
    (void)step;
    int number = ++copies;
    while (copies_wait)
        sched_yield();
    return abort_check(&rig.agent.abort, failure) &&
           (number != failing_copy || fail(failure, ERROR_MEMORY, "no workspace"));
}

static void start(void)
{
    rig_setup();
    rig.perform = copy;
    copies = failing_copy = 0;
    struct draft draft = draft_create(1);
    draft_buffer(draft, WIRE__BUFFER__KIND__OUTPUT, BYTES, OLD);
    ck_assert_ptr_null(draft_run(draft)->failure);
    struct value *old = value_acquire(rig.agent.memory, OLD);
    old_buffer = value_buffer(old);
    value_release(old);

    draft = draft_create(2);
    Wire__View *target = draft_buffer(draft, WIRE__BUFFER__KIND__DONATED, BYTES, OLD);
    draft.run->writes[0] = NEW;
    draft.plan->buffers[0]->deferred = true;
    Wire__View *source = draft_buffer(draft, WIRE__BUFFER__KIND__TEMPORARY, BYTES, 0);
    for (; draft.plan->deferred_steps < 2; draft.plan->deferred_steps++) {
        Wire__Copy *step = draft_step(draft, WIRE__STEP__ACTION_COPY)->copy;
        step->target = target;
        step->source = source;
    }
    ck_assert_ptr_null(draft_run(draft)->failure);
    ck_assert_int_eq(copies, 0);
    ck_assert_int_eq(memory_used(rig.agent.memory), 2 * BYTES);
}

static void free_value(uint64_t id)
{
    Wire__Ids ids = WIRE__IDS__INIT;
    ids.ids = &id;
    ids.n_ids = 1;
    ORDER(FREE, free, &ids);
}

/* NULL if the agent does not have the value. */
static const struct buffer *buffer_of(uint64_t id)
{
    struct value *value = value_acquire(rig.agent.memory, id);
    const struct buffer *buffer = value ? value_buffer(value) : NULL;
    if (value)
        value_release(value);
    return buffer;
}

static void expect_only(uint64_t id, int copy_count)
{
    rig_settle();
    ck_assert_int_eq(copies, copy_count);
    ck_assert_ptr_eq(buffer_of(id), old_buffer);
    ck_assert_int_eq(memory_used(rig.agent.memory), BYTES);
}

START_TEST(the_value_that_the_daemon_frees_decides)
{
    ORDER(ABORT, abort, &empty);
    free_value(_i == NEW ? OLD : NEW);
    expect_only(_i, _i == NEW ? 2 : 0);
}
END_TEST

START_TEST(a_new_daemon_is_offered_both_values_and_gets_either)
{
    ORDER(REJOIN, rejoin, &empty);
    ck_assert_uint_eq(rig_expect(WIRE__TO_DAEMON__BODY_REGISTRATION)->registration->n_values, 2);
    rig.epoch++;
    rig_welcome(_i);
    expect_only(_i, _i == NEW ? 2 : 0);
}
END_TEST

START_TEST(a_donor_that_is_still_held_or_being_sent_is_copied)
{
    struct value *old = value_acquire(rig.agent.memory, OLD);
    if (_i)
        free_value(OLD);
    else
        value_release(old);
    ck_assert_ptr_null(draft_run(draft_create(3))->failure);
    ck_assert_int_eq(copies, 3);
    ck_assert(buffer_of(NEW) && buffer_of(NEW) != old_buffer);
    ck_assert_ptr_eq(buffer_of(OLD), _i ? NULL : old_buffer);
    if (_i)
        value_release(old);
}
END_TEST

START_TEST(an_abort_waits_for_the_update)
{
    copies_wait = true;
    free_value(OLD);
    while (copies == 0)
        sched_yield();
    ORDER(ABORT, abort, &empty);
    /* The control thread answers this, so it has seen the abort by then. */
    ORDER(REJOIN, rejoin, &empty);
    rig_expect(WIRE__TO_DAEMON__BODY_REGISTRATION);
    copies_wait = false;
    rig_welcome(NEW);
    expect_only(NEW, 2);
}
END_TEST

START_TEST(an_update_that_runs_out_of_memory_goes_on_from_that_step)
{
    failing_copy = 2;
    free_value(OLD);
    ck_assert_int_eq(draft_run(draft_create(3))->failure->code, ERROR_MEMORY);
    ck_assert_ptr_null(buffer_of(NEW));
    ORDER(ABORT, abort, &empty);
    expect_only(NEW, 3);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("agent updates");
    TCase *tests = suite_add_case(suite, "updates");
    tcase_add_checked_fixture(tests, start, rig_teardown);
    tcase_add_loop_test(tests, the_value_that_the_daemon_frees_decides, OLD, NEW + 1);
    tcase_add_loop_test(tests, a_new_daemon_is_offered_both_values_and_gets_either, OLD, NEW + 1);
    tcase_add_loop_test(tests, a_donor_that_is_still_held_or_being_sent_is_copied, 0, 2);
    tcase_add_test(tests, an_abort_waits_for_the_update);
    tcase_add_test(tests, an_update_that_runs_out_of_memory_goes_on_from_that_step);
    return suite;
}
