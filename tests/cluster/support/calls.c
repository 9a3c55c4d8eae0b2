#include "tests/cluster/support/calls.h"

#include <math.h>
#include <string.h>

tshard_job_options job_options(const struct group *group)
{
    return (tshard_job_options){sizeof(tshard_job_options), group ? group->name : NULL};
}

/* The library carries a failure along to the wait, so nothing is checked here. */
tshard_job *call_submit(struct call call)
{
    tshard_program *program;
    tshard_prepare(call.client ? call.client : client, call.text, &program);
    for (size_t i = 0; program && i < COUNT_OF(call.inputs) && call.inputs[i].name; i++) {
        const struct input *input = &call.inputs[i];
        const struct array *value = &input->value;
        MUST(tshard_bind_data(program, input->name, (tshard_dtype)value->dtype,
                              (size_t)value->shape.dims, value->shape.extent, value->data));
        MUST(tshard_place_input(program, input->name, input->placement));
    }
    tshard_job_options options = job_options(call.group);
    options.timeout_ms = call.timeout_ms;
    options.detach = call.detach;
    options.donate = call.donate;
    tshard_job *job;
    tshard_submit(program, &options, &job);
    tshard_program_free(program);
    return job;
}

struct outcome outcome_of(tshard_status status)
{
    return (struct outcome){status, status == TSHARD_OK ? "" : TEXT("%s", tshard_message())};
}

static struct array read_result(tshard_job *job, size_t index)
{
    const tshard_result_info *result = tshard_job_outcome(job)->results[index];
    struct shape shape = {(int)result->dims};
    for (int dim = 0; dim < shape.dims; dim++)
        shape.extent[dim] = result->shape[dim];
    struct array array = array_zeros((enum dtype)result->dtype, shape);
    /* So that a zero that was never written shows. */
    memset(array.data, 0xa5, array_bytes(array));
    MUST(tshard_read(job, index, array.data, array_bytes(array), TSHARD_FOREVER));
    return array;
}

struct outcome job_finish(tshard_job *job)
{
    struct outcome outcome = outcome_of(tshard_wait(job, TSHARD_FOREVER));
    const tshard_job_info *info = job ? tshard_job_outcome(job) : NULL;
    if (info) {
        outcome.id = info->id;
        outcome.collectives = info->collectives;
        outcome.bytes_moved = info->bytes_moved;
        outcome.peak_bytes = info->peak_bytes;
        for (size_t i = 0; i < info->result_count; i++) {
            struct array result = read_result(job, i);
            *ARENA_APPEND(&scratch, outcome.results, outcome.result_count) = result;
        }
    }
    tshard_job_free(job);
    return outcome;
}

static struct outcome demand_success(const char *what, struct outcome outcome)
{
    ck_assert_msg(outcome.status == TSHARD_OK, "%.1000s: %s", what, outcome.message);
    return outcome;
}

struct outcome job_succeed(tshard_job *job)
{
    return demand_success("a job failed", job_finish(job));
}

struct outcome call_run(struct call call)
{
    return demand_success(call.text, job_finish(call_submit(call)));
}

struct array only_result(struct outcome outcome)
{
    ck_assert_uint_eq(outcome.result_count, 1);
    return outcome.results[0];
}

tshard_job *all_reduce_submit(const struct group *group)
{
    return SUBMIT(
        TEXT("return all_reduce(as_partial(arange(%d, placement=shard(0)) + 1, sum))", group->size),
        group);
}

void expect_group_works(const struct group *group)
{
    expect_equal(group->name, only_result(job_succeed(all_reduce_submit(group))),
                 ARRAY(DTYPE_F32, SCALAR, group->size * (group->size + 1) / 2.0));
}

uint64_t await_job(tshard_job *job, const char *state)
{
    const char *what = TEXT("a job to be %s", state);
    for (;; keep_waiting(what)) {
        const tshard_job_info *info;
        MUST(tshard_job_progress(job, &info));
        uint64_t id = strcmp(info->state, state) == 0 ? info->id : 0;
        ck_assert_msg(id || info->status == TSHARD_PENDING, "a job is %s, and will never be %s: %s",
                      info->state, state, info->message);
        tshard_free(info);
        if (id)
            return id;
    }
}

void expect_failure(struct outcome outcome, tshard_status status, const char *const *words)
{
    ck_assert_msg(outcome.status != TSHARD_OK, "a failure that says \"%s\" did not come", words[0]);
    ck_assert_msg(status == ANY_FAILURE || outcome.status == status, "\"%s\" is %s, not %s",
                  outcome.message, tshard_status_name(outcome.status), tshard_status_name(status));
    for (; *words; words++)
        ck_assert_msg(strstr(outcome.message, *words), "\"%s\" does not say \"%s\"",
                      outcome.message, *words);
}

void put(const struct group *group, const char *name, struct array value, const char *placement)
{
    tshard_job_options options = job_options(group);
    MUST(tshard_put(client, name, (tshard_dtype)value.dtype, (size_t)value.shape.dims,
                    value.shape.extent, value.data, placement, &options, NULL));
}

tshard_job *get_submit(const char *name, int member)
{
    tshard_job *job;
    tshard_selection selection = {sizeof selection, &name, 1, .literal = true};
    tshard_get(client, &selection, member, NULL, &job);
    return job;
}

struct array get(const char *name)
{
    return only_result(job_succeed(get_submit(name, TSHARD_WHOLE)));
}

void delete_tensors(const char *pattern)
{
    tshard_selection selection = {sizeof selection, &pattern, 1};
    MUST(tshard_delete(client, &selection, NULL, NULL));
}

size_t tensor_count(void)
{
    const tshard_tensor_list *list;
    MUST(tshard_tensors(client, NULL, &list));
    size_t count = list->count;
    tshard_free(list);
    return count;
}

struct description describe(const char *name)
{
    const tshard_tensor_info *tensor;
    MUST(tshard_tensor_show(client, name, &tensor));
    ck_assert_uint_le(tensor->shard_count, MOST_RANKS);
    struct description description = {TEXT("%s", tensor->group), TEXT("%s", tensor->placement),
                                      TEXT("%s", tensor->state), (int)tensor->shard_count};
    for (int member = 0; member < description.members; member++) {
        const tshard_shard_info *shard = tensor->shards[member];
        struct box *box = &description.boxes[member];
        description.ranks[member] = shard->rank;
        *box = (struct box){(int)tensor->dims, shard->absent};
        for (int dim = 0; dim < box->dims; dim++) {
            box->offset[dim] = shard->offset[dim];
            box->extent[dim] = shard->shape[dim];
        }
    }
    tshard_free(tensor);
    return description;
}

static void expect_described(const char *what, const char *name, const struct group *group,
                             const struct layout *layout)
{
    struct description description = describe(name);
    ck_assert_msg(strcmp(description.group, group->name) == 0 && description.members == group->size,
                  "%s: it is on %d members of %s", what, description.members, description.group);
    for (int member = 0; member < group->size; member++) {
        const struct box *box = &description.boxes[member], *wanted = &layout->boxes[member];
        ck_assert_msg(description.ranks[member] == group->ranks[member] && box_equal(box, wanted),
                      "%s: member %d is rank %d with %s, not rank %d with %s", what, member,
                      (int)description.ranks[member], box_text(box).text, (int)group->ranks[member],
                      wanted->absent ? "nothing" : box_text(wanted).text);
    }
}

/* What a member's contribution gives, together with one of each of the others to its box. */
static struct array reduce_held(const struct group *group, const struct layout *layout,
                                const struct array *held, int member)
{
    struct array own = held[member];
    struct array stack = array_zeros(own.dtype, shape_stacked(layout->contributions, own.shape));
    size_t bytes = array_bytes(own);
    for (int i = 1; i <= group->size; i++) {
        int other = (member + i) % group->size;
        if (held[other].data && box_equal(&layout->boxes[other], &layout->boxes[member])) {
            ck_assert_uint_eq(array_bytes(held[other]), bytes);
            memcpy((char *)stack.data + layout->contribution[other] * bytes, held[other].data,
                   bytes);
        }
    }
    return reference_reduce(stack, layout->reduction);
}

void expect_held(const char *what, const char *name, const struct group *group,
                 const struct layout *layout, struct array value, double tolerance)
{
    expect_described(what, name, group, layout);
    tshard_job *jobs[MOST_RANKS] = {0};
    struct array held[MOST_RANKS] = {0};
    for (int member = 0; member < group->size; member++)
        if (box_volume(&layout->boxes[member]))
            jobs[member] = get_submit(name, member);
    for (int member = 0; member < group->size; member++)
        if (box_volume(&layout->boxes[member]))
            held[member] = only_result(demand_success(what, job_finish(jobs[member])));

    for (int member = 0; member < group->size; member++) {
        if (!held[member].data)
            continue;
        const char *where = TEXT("%s: member %d", what, member);
        struct array part = array_part(value, &layout->boxes[member]);
        struct array actual =
            layout->reduction ? reduce_held(group, layout, held, member) : held[member];
        if (tolerance == EVERY_BIT)
            expect_bytes(where, actual, part);
        else
            expect_close(where, actual, part.dtype, part, tolerance);
    }
}

void expect_sharded(const char *name, const struct group *group, int dim, struct array value)
{
    struct layout layout = layout_shard(group, value.shape, dim);
    expect_held(name, name, group, &layout, value, EVERY_BIT);
}

static struct operand operand_make(const struct group *group, const char *name, struct array value,
                                   struct layout layout)
{
    struct operand operand = {value, layout, .bound = 1};
    operand.text = TEXT("%s = %s %s in %s on ranks %s, mesh %s", name, dtype_name(value.dtype),
                        shape_text(&value.shape).text, layout.text,
                        list_text(group->size, group->ranks), shape_text(&group->mesh).text);
    for (int64_t i = 0; dtype_is_arithmetic(value.dtype) && i < array_numbers(value); i++)
        operand.bound = fmax(operand.bound, fabs(array_get(value, i)));
    return operand;
}

struct operand operand_plain(const struct group *group, const char *name, struct array value,
                             struct layout layout)
{
    struct operand operand = operand_make(group, name, value, layout);
    demand_success(operand.text, TRY(TEXT("keep %s = reshard(value, %s)", name, layout.text), group,
                                     {{"value", value, layout.text}}));
    return operand;
}

struct operand operand_partial(const struct group *group, const char *name,
                               struct array contributions, struct layout layout)
{
    struct operand operand =
        operand_make(group, name, reference_reduce(contributions, layout.reduction), layout);
    operand.bound = fmax(operand.bound, 3 * group->size);
    operand.tolerance = reduce_tolerance(contributions.dtype, layout.reduction);
    const char *text = TEXT("keep %s = reshard(as_partial(contributions, %s), %s)", name,
                            reduction_name(layout.reduction), layout.text);
    demand_success(operand.text, TRY(text, group, {{"contributions", contributions, "shard(0)"}}));
    return operand;
}

struct operand operand_random(const struct group *group, const char *name, enum dtype dtype,
                              struct shape shape, enum reduction reduction)
{
    struct layout layout = layout_random(group, shape, reduction);
    if (reduction)
        return operand_partial(group, name, array_exact(dtype, shape_stacked(group->size, shape)),
                               layout);
    bool arithmetic = dtype_is_arithmetic(dtype);
    return operand_plain(group, name, (arithmetic ? array_random : array_noise)(dtype, shape),
                         layout);
}

enum reduction occasional_reduction(void)
{
    return random_between(0, 3) == 0 ? random_reduction() : REDUCTION_NONE;
}
