#include "agent/execute/run.h"

#include <inttypes.h>
#include <time.h>

#include "agent/checkpoint/files.h"
#include "agent/data/memory.h"
#include "agent/execute/steps.h"
#include "proto/base/units.h"

struct slot {
    struct buffer *buffer;
    struct value *value; /* that it borrowed; the buffer is the run's own unless it is this one's */
    bool released;
};

struct run *run_create(struct agent *agent, const struct communicators *communicators,
                       const Wire__Run *request, struct arena *answer, Wire__Done *done)
{
    struct arena arena = {0};
    struct run *run = ARENA_NEW(&arena, struct run);
    *run =
        (struct run){agent, communicators, request, .answer = answer, .done = done, .arena = arena};
    return run;
}

static bool is_borrowed(const struct slot *slot)
{
    return slot->value && slot->buffer == value_buffer(slot->value);
}

static void release_slot(struct run *run, struct slot *slot)
{
    if (slot->buffer && !is_borrowed(slot))
        memory_release(run->agent->memory, slot->buffer);
    if (slot->value)
        value_release(slot->value);
    *slot = (struct slot){.released = true};
}

void run_destroy(struct run *run)
{
    for (size_t i = 0; i < run->slot_count; i++)
        release_slot(run, &run->slots[i]);
    arena_free(&run->arena);
}

void run_abandon(struct run *run)
{
    arena_free(&run->arena);
}

static bool is_sound(const Wire__Buffer *buffer, const Wire__Run *request)
{
    if (buffer->bytes <= 0)
        return false;
    switch (buffer->kind) {
    case WIRE__BUFFER__KIND__TEMPORARY:
        return true;
    case WIRE__BUFFER__KIND__VALUE:
        return buffer->index < request->n_reads;
    case WIRE__BUFFER__KIND__DONATED:
        return buffer->deferred && buffer->donor < request->n_reads &&
               buffer->index < request->n_writes;
    case WIRE__BUFFER__KIND__INPUT:
        return buffer->index < request->n_inputs &&
               request->inputs[buffer->index].len == (size_t)buffer->bytes;
    case WIRE__BUFFER__KIND__CONSTANT:
        return buffer->data.len == (size_t)buffer->bytes;
    default:
        return buffer_outlives_run(buffer) && buffer->index < request->n_writes;
    }
}

/* The steps that can be left for later need no peer, no file and no report. */
static bool may_be_deferred(const Wire__Step *step)
{
    return step->action_case == WIRE__STEP__ACTION_COPY ||
           step->action_case == WIRE__STEP__ACTION_FILL ||
           step->action_case == WIRE__STEP__ACTION_GEMM ||
           step->action_case == WIRE__STEP__ACTION_FORMULA;
}

static bool make_slots(struct run *run, struct error *error)
{
    for (size_t i = 1; i <= run->plan->deferred_steps; i++)
        if (i > run->plan->n_steps || !may_be_deferred(run->plan->steps[run->plan->n_steps - i]))
            return fail(error, ERROR_PROTOCOL, "the plan defers a step that cannot wait");
    for (size_t i = 0; i < run->plan->n_buffers; i++)
        if (!is_sound(run->plan->buffers[i], run->request) ||
            (run->plan->buffers[i]->deferred && !run->plan->deferred_steps))
            return fail(error, ERROR_PROTOCOL, "buffer %zu has a wrong kind, index or size", i);
    run->slot_count = run->plan->n_buffers;
    run->slots = ARENA_ARRAY(&run->arena, struct slot, run->slot_count);
    return true;
}

static bool borrow_value(struct run *run, uint64_t id, struct slot *slot, struct error *error)
{
    slot->value = value_acquire(run->agent->memory, id);
    if (!slot->value)
        return fail(error, ERROR_LOST, "this rank does not hold value %" PRIu64, id);
    value_seal(slot->value);
    slot->buffer = value_buffer(slot->value);
    return true;
}

static bool bring_into_being(struct run *run, size_t index, struct error *error)
{
    const struct agent *agent = run->agent;
    const Wire__Buffer *buffer = run->plan->buffers[index];
    struct slot *slot = &run->slots[index];
    if (slot->buffer)
        return true;
    if (slot->released)
        return fail(error, ERROR_PROTOCOL, "buffer %zu is used after its release", index);
    if (buffer->kind == WIRE__BUFFER__KIND__VALUE)
        return borrow_value(run, run->request->reads[buffer->index], slot, error);
    if (buffer->kind == WIRE__BUFFER__KIND__DONATED)
        return borrow_value(run, run->request->reads[buffer->donor], slot, error);
    slot->buffer = memory_allocate(agent->memory, buffer->bytes, error);
    if (!slot->buffer)
        return false;
    const uint8_t *data = NULL;
    if (buffer->kind == WIRE__BUFFER__KIND__INPUT)
        data = run->request->inputs[buffer->index].data;
    if (buffer->kind == WIRE__BUFFER__KIND__CONSTANT)
        data = buffer->data.data;
    return !data || agent->backend->write(agent->device, LANE_EXECUTOR, slot->buffer, 0, data,
                                          buffer->bytes, error);
}

/* If a donated value has not been freed, or is still being sent, the run writes to a copy. */
static bool make_own(struct run *run, struct slot *slot, struct error *error)
{
    const struct agent *agent = run->agent;
    if (!is_borrowed(slot))
        return true;
    if (value_surrender(slot->value)) {
        slot->value = NULL;
        return true;
    }
    const struct operand source = {slot->buffer, view_flat(DTYPE_U8, 0, slot->buffer->bytes)};
    const struct operand copy = {memory_allocate(agent->memory, slot->buffer->bytes, error),
                                 source.view};
    if (!copy.buffer)
        return false;
    if (!agent->backend->copy(agent->device, &copy, &source, error)) {
        memory_release(agent->memory, copy.buffer);
        return false;
    }
    slot->buffer = copy.buffer;
    return true;
}

/* Gives the size of the smallest buffer that holds the view. */
static bool read_view(const Wire__View *message, enum use use, struct view *view, int64_t *reach,
                      struct error *error)
{
    if (message->dtype >= DTYPE_COUNT || message->n_stride != message->n_shape)
        return fail(error, ERROR_PROTOCOL, "a view has an unknown type, or lacks strides");
    *view = (struct view){.dtype = message->dtype, .offset = message->offset};
    if (!shape_make(&view->shape, view->dtype, message->n_shape, message->shape, error))
        return false;
    int64_t end, span;
    bool wrong = view->offset < 0;
    wrong |= __builtin_add_overflow(view->offset, 1, &end);
    for (int d = 0; d < view->shape.dims; d++) {
        int64_t extent = view->shape.extent[d];
        view->stride[d] = message->stride[d];
        if (use == USE_WRITE && extent > 1 && view->stride[d] == 0)
            return fail(error, ERROR_PROTOCOL, "a target repeats an element");
        wrong |= extent == 0 || view->stride[d] < 0;
        wrong |= __builtin_mul_overflow(extent - 1, view->stride[d], &span);
        wrong |= __builtin_add_overflow(end, span, &end);
    }
    wrong |= __builtin_mul_overflow(end, dtype_size(view->dtype), reach);
    return !wrong ||
           fail(error, ERROR_PROTOCOL, "a view is empty, or its offset or strides are impossible");
}

/* Whether the buffer is a value in the table, or will be that once it is first used. */
static bool is_resident(const struct run *run, size_t index)
{
    Wire__Buffer__Kind kind = run->plan->buffers[index]->kind;
    if (run->slots[index].buffer)
        return is_borrowed(&run->slots[index]);
    return kind == WIRE__BUFFER__KIND__VALUE || kind == WIRE__BUFFER__KIND__DONATED;
}

bool run_operand(struct run *run, const Wire__View *view, enum use use, struct operand *operand,
                 struct error *error)
{
    int64_t reach;
    if (!view || view->buffer >= run->slot_count)
        return fail(error, ERROR_PROTOCOL, "a view is missing, or its buffer is");
    if (use == USE_WRITE && is_resident(run, view->buffer))
        return fail(error, ERROR_PROTOCOL, "a resident value cannot be written");
    if (!read_view(view, use, &operand->view, &reach, error) ||
        !bring_into_being(run, view->buffer, error))
        return false;
    operand->buffer = run->slots[view->buffer].buffer;
    return reach <= operand->buffer->bytes ||
           fail(error, ERROR_PROTOCOL, "a view reaches byte %" PRId64 " of a buffer of %" PRId64,
                reach, operand->buffer->bytes);
}

static bool release_after(struct run *run, const Wire__Step *step, struct error *error)
{
    for (size_t i = 0; i < step->n_releases; i++) {
        uint32_t index = step->releases[i];
        if (index >= run->slot_count)
            return fail(error, ERROR_PROTOCOL, "there is no buffer %u to release", index);
        /* Values stay held, so that a Free cannot take one from under failed work. */
        if (buffer_outlives_run(run->plan->buffers[index]) || run->slots[index].value)
            continue;
        if (!files_flush(run->files, error))
            return false;
        release_slot(run, &run->slots[index]);
    }
    return true;
}

/* The time since the last call. */
static int64_t take_lap(struct run *run)
{
    int64_t start = run->lap_start;
    run->lap_start = clock_nanoseconds();
    return run->lap_start - start;
}

static bool uses_file(const Wire__Step *step)
{
    return step->action_case == WIRE__STEP__ACTION_READ ||
           step->action_case == WIRE__STEP__ACTION_WRITE;
}

/* File steps may be put off, but not past a step of another kind. */
static bool complete_step(struct run *run, size_t index, struct error *error)
{
    const struct agent *agent = run->agent;
    bool profile = run->request->profile;
    bool may_put_off =
        !profile && index + 1 < run->plan->n_steps && uses_file(run->plan->steps[index + 1]);
    return (may_put_off || files_flush(run->files, error)) &&
           (!profile || agent->backend->finish(agent->device, error));
}

static bool execute_steps(struct run *run, struct error *error)
{
    struct agent *agent = run->agent;
    Wire__Done *done = run->done;
    done->step_nanoseconds = ARENA_ARRAY(run->answer, int64_t, run->plan->n_steps);
    struct timespec date;
    clock_gettime(CLOCK_REALTIME, &date);
    done->started = date.tv_sec * 1000000000LL + date.tv_nsec;
    take_lap(run);
    run->next_deferred = run->plan->n_steps - run->plan->deferred_steps;
    for (size_t i = 0; i < run->next_deferred; i++) {
        const Wire__Step *step = run->plan->steps[i];
        atomic_store_explicit(&agent->step, (uint32_t)i, memory_order_relaxed);
        if (!abort_check(&agent->abort, error) || !step_execute(run, step, error) ||
            !complete_step(run, i, error) || !release_after(run, step, error))
            return false;
        done->step_nanoseconds[i] = take_lap(run);
    }
    done->n_step_nanoseconds = run->plan->n_steps;
    return true;
}

/* The run borrows the value back, since a deferred step may read it. */
static void store_output(struct run *run, size_t index)
{
    const Wire__Buffer *buffer = run->plan->buffers[index];
    uint64_t id = run->request->writes[buffer->index];
    struct slot *slot = &run->slots[index];
    memory_store(run->agent->memory, id, slot->buffer, buffer->kind == WIRE__BUFFER__KIND__UPLOAD);
    if (slot->value)
        value_release(slot->value);
    slot->value = value_acquire(run->agent->memory, id);
}

/* Whatever has not been released is an output, or is for the deferred steps. */
static bool store_outputs(struct run *run, struct error *error)
{
    const struct agent *agent = run->agent;
    for (size_t i = 0; i < run->slot_count; i++)
        if ((buffer_outlives_run(run->plan->buffers[i]) ||
             (run->plan->deferred_steps && !run->slots[i].released)) &&
            !bring_into_being(run, i, error))
            return false;
    if (!agent->backend->finish(agent->device, error))
        return false;
    for (size_t i = 0; i < run->slot_count; i++) {
        const Wire__Buffer *buffer = run->plan->buffers[i];
        if (buffer_outlives_run(buffer) && buffer->deferred)
            memory_promise(agent->memory, run->request->writes[buffer->index]);
        else if (buffer_outlives_run(buffer))
            store_output(run, i);
    }
    return true;
}

/* A read or a write that is stuck may yet touch its buffer, which must then outlive the run. */
static void share_with_abandoned_io(struct run *run)
{
    for (struct slot *slot = run->slots; slot < run->slots + run->slot_count; slot++) {
        if (!slot->buffer || !files_may_touch(run->files, slot->buffer))
            continue;
        if (!is_borrowed(slot)) {
            if (slot->value)
                value_release(slot->value);
            slot->value = value_wrap(run->agent->memory, slot->buffer);
        }
        value_retain(slot->value);
        files_hold(run->files, slot->value);
    }
}

bool run_execute(struct run *run, const Wire__Plan *plan, struct error *error)
{
    run->plan = plan;
    if (!make_slots(run, error))
        return false;
    run->files =
        files_create(&run->arena, run->agent, run->request->id, plan, run->answer, run->done);
    bool ok = execute_steps(run, error) && files_finish(run->files, error);
    if (!ok)
        share_with_abandoned_io(run);
    files_close(run->files);
    ok = ok && store_outputs(run, error);
    run->done->finish_nanoseconds = take_lap(run);
    return ok;
}

bool run_finish(struct run *run, struct error *error)
{
    const struct agent *agent = run->agent;
    const Wire__Plan *plan = run->plan;
    for (size_t i = 0; i < run->slot_count; i++)
        if (plan->buffers[i]->kind == WIRE__BUFFER__KIND__DONATED &&
            !make_own(run, &run->slots[i], error))
            return false;
    for (; run->next_deferred < plan->n_steps; run->next_deferred++)
        if (!step_execute(run, plan->steps[run->next_deferred], error))
            return false;
    if (!agent->backend->finish(agent->device, error))
        return false;
    for (size_t i = 0; i < run->slot_count; i++)
        if (buffer_outlives_run(plan->buffers[i]) && plan->buffers[i]->deferred &&
            memory_holds(agent->memory, run->request->writes[plan->buffers[i]->index]))
            store_output(run, i);
    return true;
}
