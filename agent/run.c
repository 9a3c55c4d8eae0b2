#include "agent/run.h"

#include <inttypes.h>
#include <time.h>

#include "agent/checkpoint/files.h"
#include "agent/memory.h"
#include "agent/steps.h"
#include "proto/units.h"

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
    *run = (struct run){agent, communicators, request, answer, done, .arena = arena};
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
        return buffer->donor < request->n_reads && buffer->index < request->n_writes;
    case WIRE__BUFFER__KIND__INPUT:
        return buffer->index < request->n_inputs &&
               request->inputs[buffer->index].len == (size_t)buffer->bytes;
    case WIRE__BUFFER__KIND__CONSTANT:
        return buffer->data.len == (size_t)buffer->bytes;
    default:
        return buffer_outlives_run(buffer) && buffer->index < request->n_writes;
    }
}

static bool make_slots(struct run *run, struct error *error)
{
    for (size_t i = 0; i < run->plan->n_buffers; i++)
        if (!is_sound(run->plan->buffers[i], run->request))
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

/* The transfer thread may still be sending a donated value, and then the run writes to a copy. */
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
    slot->buffer = copy.buffer;
    return agent->backend->copy(agent->device, &copy, &source, error);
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

bool run_operand(struct run *run, const Wire__View *view, enum use use, struct operand *operand,
                 struct error *error)
{
    int64_t reach;
    if (!view || view->buffer >= run->slot_count)
        return fail(error, ERROR_PROTOCOL, "a view is missing, or its buffer is");
    if (use == USE_WRITE && run->plan->buffers[view->buffer]->kind == WIRE__BUFFER__KIND__VALUE)
        return fail(error, ERROR_PROTOCOL, "a resident value cannot be written");
    if (!read_view(view, use, &operand->view, &reach, error) ||
        !bring_into_being(run, view->buffer, error) ||
        (use == USE_WRITE && !make_own(run, &run->slots[view->buffer], error)))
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
        if (!buffer_outlives_run(run->plan->buffers[index]) && !run->slots[index].value)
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

static bool execute_steps(struct run *run, struct error *error)
{
    struct agent *agent = run->agent;
    Wire__Done *done = run->done;
    done->step_nanoseconds = ARENA_ARRAY(run->answer, int64_t, run->plan->n_steps);
    struct timespec date;
    clock_gettime(CLOCK_REALTIME, &date);
    done->started = date.tv_sec * 1000000000LL + date.tv_nsec;
    take_lap(run);
    for (size_t i = 0; i < run->plan->n_steps; i++) {
        const Wire__Step *step = run->plan->steps[i];
        atomic_store_explicit(&agent->step, (uint32_t)i, memory_order_relaxed);
        if (!abort_check(&agent->abort, error) || !step_execute(run, step, error) ||
            (run->request->profile && !agent->backend->finish(agent->device, error)) ||
            !release_after(run, step, error))
            return false;
        done->step_nanoseconds[done->n_step_nanoseconds++] = take_lap(run);
    }
    return true;
}

static bool store_outputs(struct run *run, struct error *error)
{
    const struct agent *agent = run->agent;
    for (size_t i = 0; i < run->slot_count; i++)
        if (buffer_outlives_run(run->plan->buffers[i]) &&
            !(bring_into_being(run, i, error) && make_own(run, &run->slots[i], error)))
            return false;
    if (!agent->backend->finish(agent->device, error))
        return false;
    for (size_t i = 0; i < run->slot_count; i++) {
        const Wire__Buffer *buffer = run->plan->buffers[i];
        if (!buffer_outlives_run(buffer))
            continue;
        memory_store(agent->memory, run->request->writes[buffer->index], run->slots[i].buffer,
                     buffer->kind == WIRE__BUFFER__KIND__UPLOAD);
        run->slots[i].buffer = NULL;
    }
    return true;
}

bool run_execute(struct run *run, const Wire__Plan *plan, struct error *error)
{
    run->plan = plan;
    if (!make_slots(run, error))
        return false;
    run->files = files_create(&run->arena, run->agent, run->plan, run->answer, run->done);
    bool ok = execute_steps(run, error) && files_sync(run->files, error);
    files_close(run->files);
    ok = ok && store_outputs(run, error);
    run->done->finish_nanoseconds = take_lap(run);
    return ok;
}
