#include "agent/execute/host_steps.h"

#include <inttypes.h>

enum {
    INDICES_READ_AT_ONCE = 4096
};

bool host_step_decode(struct decoder *decoder, const Wire__Step *step, struct operand *operand,
                      struct error *error)
{
    switch (step->action_case) {
    case WIRE__STEP__ACTION_READ:
        return decode_dense_operand(decoder, step->read->view, USE_WRITE, operand, error);
    case WIRE__STEP__ACTION_WRITE:
        return decode_dense_operand(decoder, step->write->view, USE_READ, operand, error);
    case WIRE__STEP__ACTION_EMIT:
        return decode_dense_operand(decoder, step->emit, USE_READ, operand, error);
    default:
        return decode_dense_operand(decoder, step->bounds->indices, USE_READ, operand, error) &&
               require(operand->view.dtype == DTYPE_I64, "the indices are not i64", error);
    }
}

static bool read_elements(const struct agent *agent, const struct operand *source, int64_t first,
                          int64_t count, void *data, struct error *error)
{
    int64_t size = dtype_size(source->view.dtype);
    return agent->backend->read(agent->device, LANE_EXECUTOR, source->buffer,
                                (source->view.offset + first) * size, data, count * size, error);
}

static bool emit(struct host_steps *host, const struct operand *source, struct error *error)
{
    int64_t bytes = view_bytes(&source->view);
    host->emitted_bytes += bytes;
    if (!require(host->emitted_bytes < MAX_MESSAGE_BYTES, "it is too much for one message", error))
        return false;
    uint8_t *data = arena_allocate(host->answer, 1, bytes);
    *ARENA_APPEND(host->answer, host->done->emitted, host->done->n_emitted) =
        (ProtobufCBinaryData){bytes, data};
    return read_elements(host->agent, source, 0, shape_volume(&source->view.shape), data, error);
}

static void report_bad_index(struct host_steps *host, const Wire__Bounds *bounds, int64_t index)
{
    struct error error;
    if (bounds->least > bounds->most)
        error_set(&error, ERROR_INVALID, "%s %" PRId64 " is out of range, since the dim is empty",
                  bounds->what, index);
    else
        error_set(&error, ERROR_INVALID,
                  "%s %" PRId64 " is out of range; use %" PRId64 " to %" PRId64, bounds->what,
                  index, bounds->least, bounds->most);
    host->done->bad_data = wire_failure(host->answer, &error);
    host->done->bad_step = host->agent->progress.step;
}

/* A bad index does not fail the run, whose peers need it to go on. Only the first is reported. */
static bool check_bounds(struct host_steps *host, const Wire__Bounds *bounds,
                         const struct operand *source, struct error *error)
{
    int64_t indices[INDICES_READ_AT_ONCE];
    int64_t total = shape_volume(&source->view.shape);
    for (int64_t first = 0; first < total && !host->done->bad_data; first += INDICES_READ_AT_ONCE) {
        int64_t count = min64(total - first, INDICES_READ_AT_ONCE);
        if (!read_elements(host->agent, source, first, count, indices, error))
            return false;
        for (int64_t i = 0; i < count; i++) {
            if (indices[i] < bounds->least || indices[i] > bounds->most) {
                report_bad_index(host, bounds, indices[i]);
                break;
            }
        }
    }
    return true;
}

bool host_step_execute(struct host_steps *host, const Wire__Step *step,
                       const struct operand *operand, struct error *error)
{
    switch (step->action_case) {
    case WIRE__STEP__ACTION_READ:
        return files_read(host->files, step->read, operand, error);
    case WIRE__STEP__ACTION_WRITE:
        return files_write(host->files, step->write, operand, error);
    case WIRE__STEP__ACTION_EMIT:
        return emit(host, operand, error);
    default:
        return check_bounds(host, step->bounds, operand, error);
    }
}
