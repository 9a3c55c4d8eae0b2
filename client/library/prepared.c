/* A prepared program is its text and what its names are bound to. The daemon keeps nothing for it:
 * each submission carries both, and the daemon finds its cached plan by them. */
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "client/library/start.h"

enum binding_kind {
    BOUND_BADLY, /* so that an unchecked failure cannot run the job on an earlier value */
    BOUND_INPUT,
    BOUND_REAL,
    BOUND_INTEGER,
    BOUND_TENSOR,
};

struct binding {
    struct binding *prev, *next;
    struct arena arena; /* holds the binding itself */
    char *name;
    enum binding_kind kind;
    union {
        struct error *error;
        struct {
            enum dtype dtype;
            struct shape shape;
            const void *data;
            struct source *source; /* instead of data */
            char *placement;
        };
        double real;
        int64_t integer;
        char *tensor;
    };
};

struct tshard_program {
    tshard_client *client;
    tshard_program *prev, *next;
    struct binding *bindings;
    size_t result_count; /* how many it has while no number is bound */
    char text[];
};

static tshard_program *program_create(tshard_client *client, const char *text)
{
    size_t size = strlen(text) + 1;
    tshard_program *program = heap_allocate(1, sizeof *program + size);
    program->client = client;
    memcpy(program->text, text, size);
    DL_APPEND(client->programs, program);
    return program;
}

static void add_number(struct arena *arena, Wire__Program *message, const struct binding *binding)
{
    Wire__Number *number = WIRE_NEW(arena, wire__number);
    *ARENA_APPEND(arena, message->numbers, message->n_numbers) = number;
    number->name = binding->name;
    if (binding->kind == BOUND_REAL) {
        number->value_case = WIRE__NUMBER__VALUE_REAL;
        number->real = binding->real;
    } else {
        number->value_case = WIRE__NUMBER__VALUE_INTEGER;
        number->integer = binding->integer;
    }
}

tshard_status tshard_prepare(tshard_client *client, const char *text, tshard_program **program)
{
    if (program)
        *program = NULL;
    if (!client)
        return call_without_handle();
    struct question question = {0};
    Wire__Program message = WIRE__PROGRAM__INIT;
    message.text = (char *)text;
    bool prepared = call_require(text, "the program's text", &question.error) &&
                    call_require(program, "the place for the program", &question.error) &&
                    client_ask(client, &question, WIRE__REQUEST__BODY_PREPARE, &message);
    if (prepared) {
        *program = program_create(client, text);
        (*program)->result_count = question.reply->result_count;
    }
    arena_free(&question.arena);
    return client_leave(client, prepared, &question.error);
}

/* A bound number can change the count, as the `training` of batch_norm does. */
size_t tshard_program_result_count(const tshard_program *program)
{
    if (!program)
        return 0;
    struct arena arena = {0};
    Wire__Program message = WIRE__PROGRAM__INIT;
    message.text = (char *)program->text;
    for (const struct binding *binding = program->bindings; binding; binding = binding->next)
        if (binding->kind == BOUND_REAL || binding->kind == BOUND_INTEGER)
            add_number(&arena, &message, binding);
    size_t count = program->result_count;
    if (message.n_numbers > 0) {
        struct question question = {0};
        bool counted =
            client_ask(program->client, &question, WIRE__REQUEST__BODY_PREPARE, &message);
        count = counted ? question.reply->result_count : count;
        arena_free(&question.arena);
        client_leave(program->client, counted, &question.error);
    }
    arena_free(&arena);
    return count;
}

static void unbind(tshard_program *program, struct binding *binding)
{
    DL_DELETE(program->bindings, binding);
    if (binding->kind == BOUND_INPUT)
        source_close(binding->source);
    arena_free(&binding->arena);
}

void tshard_unbind_all(tshard_program *program)
{
    while (program && program->bindings)
        unbind(program, program->bindings);
}

void tshard_program_free(tshard_program *program)
{
    if (!program)
        return;
    tshard_unbind_all(program);
    DL_DELETE(program->client->programs, program);
    free(program);
}

static struct binding *find_binding(const tshard_program *program, const char *name)
{
    struct binding *binding = program->bindings;
    while (binding && strcmp(binding->name, name) != 0)
        binding = binding->next;
    return binding;
}

/* Ends a call by binding `name` to `value`, or to the error if there is one. The binding keeps its
 * place in the list, so that the request stays the same and finds the same cached plan. */
static tshard_status bind_name(tshard_program *program, const char *name, struct binding value,
                               const struct error *error)
{
    struct error refusal;
    if (!program || !call_require(name, "the name to bind", &refusal))
        return program ? call_end(false, &refusal) : call_without_handle();
    struct arena arena = {0};
    struct binding *binding = arena_copy(&arena, &value, sizeof value);
    binding->name = arena_string(&arena, name);
    if (error) {
        binding->kind = BOUND_BADLY;
        binding->error = arena_copy(&arena, error, sizeof *error);
    } else if (value.kind == BOUND_TENSOR) {
        binding->tensor = arena_string(&arena, value.tensor);
    }
    binding->arena = arena;
    struct binding *old = find_binding(program, name);
    DL_PREPEND_ELEM(program->bindings, old, binding);
    if (old)
        unbind(program, old);
    return call_end(!error, error);
}

tshard_status tshard_bind_data(tshard_program *program, const char *name, tshard_dtype dtype,
                               size_t dims, const int64_t *shape, const void *data)
{
    struct error error;
    struct binding value = {.kind = BOUND_INPUT, .dtype = (enum dtype)dtype, .data = data};
    bool valid = (tshard_dtype_name(dtype) ||
                  fail(&error, ERROR_INVALID, "%d is not an element type", (int)dtype)) &&
                 (dims == 0 || call_require(shape, "the shape", &error)) &&
                 shape_make(&value.shape, value.dtype, dims, shape, &error) &&
                 (shape_volume(&value.shape) == 0 || call_require(data, "the data", &error));
    return bind_name(program, name, value, valid ? NULL : &error);
}

tshard_status tshard_bind_file(tshard_program *program, const char *name, const char *path)
{
    struct error error;
    struct binding value = {.kind = BOUND_INPUT};
    if (program && name && call_require(path, "the path", &error))
        value.source = source_open(&program->client->sleeper, path, &error);
    if (!value.source)
        return bind_name(program, name, value, &error);
    value.dtype = value.source->header.dtype;
    value.shape = value.source->header.shape;
    return bind_name(program, name, value, NULL);
}

tshard_status tshard_bind_real(tshard_program *program, const char *name, double value)
{
    return bind_name(program, name, (struct binding){.kind = BOUND_REAL, .real = value}, NULL);
}

tshard_status tshard_bind_integer(tshard_program *program, const char *name, int64_t value)
{
    return bind_name(program, name, (struct binding){.kind = BOUND_INTEGER, .integer = value},
                     NULL);
}

tshard_status tshard_bind_tensor(tshard_program *program, const char *name, const char *tensor)
{
    struct error error;
    bool valid = call_require(tensor, "the tensor's name", &error);
    return bind_name(program, name,
                     (struct binding){.kind = BOUND_TENSOR, .tensor = (char *)tensor},
                     valid ? NULL : &error);
}

tshard_status tshard_place_input(tshard_program *program, const char *name, const char *placement)
{
    if (!program)
        return call_without_handle();
    struct error error;
    struct binding *binding = name ? find_binding(program, name) : NULL;
    if (binding && binding->kind == BOUND_BADLY)
        return call_end(false, binding->error);
    if (!binding || binding->kind != BOUND_INPUT)
        return call_end(
            fail(&error, ERROR_INVALID, "no data or file is bound to \"%s\"", name ? name : ""),
            &error);
    binding->placement = placement ? arena_string(&binding->arena, placement) : NULL;
    return TSHARD_OK;
}

/* `room` is how many more bytes may ride in the request. */
static bool add_input(struct launch *launch, Wire__Program *message, const struct binding *binding,
                      int64_t *room)
{
    Wire__Input *input = WIRE_NEW(&launch->arena, wire__input);
    *ARENA_APPEND(&launch->arena, message->inputs, message->n_inputs) = input;
    input->name = binding->name;
    input->type = wire_type(&launch->arena, binding->dtype, &binding->shape);
    if (binding->placement)
        input->placement = binding->placement;
    int64_t bytes = shape_bytes(&binding->shape, binding->dtype);
    input->upload = bytes > min64(*room, MAX_INLINE_BYTES);
    *room -= input->upload ? 0 : bytes;
    if (launch->start->kind_case == WIRE__START__KIND_EXPLAIN || bytes == 0)
        return true;
    if (input->upload) {
        *ARENA_APPEND(&launch->arena, launch->uploads, launch->upload_count) =
            (struct upload){input, binding->data, binding->source};
        return true;
    }
    input->data.len = bytes;
    input->data.data =
        binding->source ? arena_allocate(&launch->arena, 1, bytes) : (void *)binding->data;
    struct box whole = box_whole(&binding->shape);
    return !binding->source ||
           source_read(binding->source, &whole, input->data.data, &launch->error);
}

static void add_tensor(struct arena *arena, Wire__Program *message, const struct binding *binding)
{
    Wire__Binding *alias = WIRE_NEW(arena, wire__binding);
    *ARENA_APPEND(arena, message->bindings, message->n_bindings) = alias;
    alias->name = binding->name;
    alias->tensor = binding->tensor;
}

static bool fill_program(struct launch *launch, tshard_program *program)
{
    /* `explain` is the same field of the union. */
    Wire__Program *message = launch->start->program = WIRE_NEW(&launch->arena, wire__program);
    message->text = program->text;
    int64_t room = MAX_INLINE_JOB_BYTES;
    for (const struct binding *binding = program->bindings; binding; binding = binding->next) {
        if (binding->kind == BOUND_BADLY)
            return fail_as(&launch->error, binding->error);
        if (binding->kind == BOUND_TENSOR)
            add_tensor(&launch->arena, message, binding);
        else if (binding->kind != BOUND_INPUT)
            add_number(&launch->arena, message, binding);
        else if (!add_input(launch, message, binding, &room))
            return false;
    }
    return true;
}

static tshard_status start_program(tshard_program *program, Wire__Start__KindCase kind,
                                   const tshard_job_options *options, tshard_job **job)
{
    struct launch launch;
    launch_begin(&launch, kind);
    bool valid = program && fill_program(&launch, program);
    return launch_finish(&launch, valid, program ? program->client : NULL, options, job);
}

tshard_status tshard_submit(tshard_program *program, const tshard_job_options *options,
                            tshard_job **job)
{
    return start_program(program, WIRE__START__KIND_PROGRAM, options, job);
}

tshard_status tshard_explain(tshard_program *program, const tshard_job_options *options,
                             tshard_job **job)
{
    return start_program(program, WIRE__START__KIND_EXPLAIN, options, job);
}

static tshard_program *put_begin(tshard_client *client)
{
    return client ? program_create(client, "store t = x") : NULL;
}

/* A failure to bind shows in the submission. */
static tshard_status put_end(tshard_program *program, const char *name, const char *placement,
                             const tshard_job_options *options, tshard_job **job)
{
    tshard_bind_tensor(program, "t", name);
    tshard_place_input(program, "x", placement);
    tshard_status status = tshard_submit(program, options, job);
    tshard_program_free(program);
    return status;
}

tshard_status tshard_put(tshard_client *client, const char *name, tshard_dtype dtype, size_t dims,
                         const int64_t *shape, const void *data, const char *placement,
                         const tshard_job_options *options, tshard_job **job)
{
    tshard_program *program = put_begin(client);
    tshard_bind_data(program, "x", dtype, dims, shape, data);
    return put_end(program, name, placement, options, job);
}

tshard_status tshard_put_file(tshard_client *client, const char *name, const char *path,
                              const char *placement, const tshard_job_options *options,
                              tshard_job **job)
{
    tshard_program *program = put_begin(client);
    tshard_bind_file(program, "x", path);
    return put_end(program, name, placement, options, job);
}
