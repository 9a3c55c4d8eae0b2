/* Valid messages, and the conversations that the wire target starts from. */
#include <string.h>

#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/wire.h"

#define REQUEST(kind, field, ...)                                                                  \
    request(&(Wire__Request){PROTOBUF_C_MESSAGE_INIT(&wire__request__descriptor),                  \
                             .body_case = WIRE__REQUEST__BODY_##kind, .field = __VA_ARGS__})
#define START(kind, field, type)                                                                   \
    (start = begin_job(WIRE__START__KIND_##kind), start->field = WIRE_NEW(script.arena, type))

static struct {
    struct arena *arena;
    uint8_t *data;
    size_t size;
    uint64_t requests;
} script;

ProtobufCBinaryData pack_current(struct arena *arena, Wire__ToDaemon *message)
{
    message->version = WIRE_VERSION;
    message->epoch = EPOCH;
    return wire_pack(arena, &message->base);
}

Wire__Register *make_registration(struct arena *arena, int rank)
{
    Wire__Register *agent = WIRE_NEW(arena, wire__register);
    agent->name = arena_format(arena, "rank-%d", rank);
    agent->node = rank < 2 ? "near" : "far";
    agent->device = "cpu";
    agent->data_endpoint = "nowhere";
    agent->memory_limit = 1 << 30;
    agent->communicator_bytes = 1 << 20;
    return agent;
}

Wire__Manifest *make_manifest(struct arena *arena)
{
    Wire__Manifest *manifest = WIRE_NEW(arena, wire__manifest);
    Wire__File *file = WIRE_NEW(arena, wire__file);
    file->path = "/model.safetensors";
    file->bytes = 4096;
    *ARENA_APPEND(arena, file->stamps, file->n_stamps) = 1;
    *ARENA_APPEND(arena, manifest->files, manifest->n_files) = file;
    for (int i = 0; i < 2; i++) {
        Wire__Entry *entry = WIRE_NEW(arena, wire__entry);
        entry->name = i ? "tied" : "w";
        entry->type = wire_type(arena, DTYPE_F32, &(struct shape){2, {5, 4}});
        *ARENA_APPEND(arena, manifest->entries, manifest->n_entries) = entry;
    }
    return manifest;
}

static void append(const void *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        *ARENA_APPEND(script.arena, script.data, script.size) = ((const uint8_t *)data)[i];
}

static void add_event(enum event event, int peer, ProtobufCBinaryData payload)
{
    append((uint8_t[]){event, peer}, 2);
    append(payload.data, payload.len);
    append(EVENT_END, strlen(EVENT_END));
}

static void happen(enum event event, int peer, const char *payload)
{
    add_event(event, peer, (ProtobufCBinaryData){strlen(payload), (uint8_t *)payload});
}

static void request(Wire__Request *body)
{
    Wire__ToDaemon message = WIRE__TO_DAEMON__INIT;
    body->id = ++script.requests;
    message.body_case = WIRE__TO_DAEMON__BODY_REQUEST;
    message.request = body;
    add_event(EVENT_MESSAGE, AGENTS, pack_current(script.arena, &message));
}

static Wire__Start *begin_job(Wire__Start__KindCase kind)
{
    Wire__Start *start = WIRE_NEW(script.arena, wire__start);
    start->kind_case = kind;
    start->timeout_ms = 900;
    start->token = (ProtobufCBinaryData){1, arena_copy(script.arena, &script.requests, 1)};
    return start;
}

static Wire__Start *program_job(const char *text)
{
    Wire__Start *start;
    START(PROGRAM, program, wire__program)->text = (char *)text;
    return start;
}

static void run_job(Wire__Start *start)
{
    REQUEST(START, start, start);
    happen(EVENT_SETTLE, 0, "");
}

static void programs(void)
{
    Wire__JobReference job = WIRE__JOB_REFERENCE__INIT;
    job.job = 2;
    Wire__Start *start = program_job("store u = x; keep k = w; return x");
    Wire__Input *input = WIRE_NEW(script.arena, wire__input);
    input->name = "x";
    input->type = wire_type(script.arena, DTYPE_F32, &(struct shape){2, {600, 600}});
    input->upload = true;
    input->placement = "shard(1)";
    *ARENA_APPEND(script.arena, start->program->inputs, start->program->n_inputs) = input;
    run_job(start);
    REQUEST(RESUME, resume, &job);
    REQUEST(JOB_SHOW, job_show, &job);
    REQUEST(JOB_TRACE, job_trace, &job);
    REQUEST(JOB_WAIT, job_wait, &job);
    happen(EVENT_SETTLE, 0, "");
    REQUEST(RELEASE, release, &job);
    start->again = true;
    run_job(start);
    start = program_job("return w @ transpose(w)");
    start->kind_case = WIRE__START__KIND_EXPLAIN;
    run_job(start);
}

static void catalog(void)
{
    char *patterns[] = {"w*"};
    Wire__Start *start;
    START(GET, get, wire__get)->patterns = patterns;
    start->get->n_patterns = start->get->member = 1;
    start->get->one_member = true;
    run_job(start);
    REQUEST(TENSORS, tensors, WIRE_NEW(script.arena, wire__tensor_query));
    START(REMOVE, remove, wire__delete)->patterns = patterns;
    start->remove->n_patterns = 1;
    run_job(start);
    START(CHECKUP, checkup, wire__empty);
    start->ranks = (uint32_t[]){2, 0};
    start->n_ranks = 2;
    run_job(start);
}

static void checkpoints(void)
{
    Wire__Start *start;
    Wire__Done done = WIRE__DONE__INIT;
    done.manifest = make_manifest(script.arena);
    START(LOAD, load, wire__load)->path = "/model.safetensors";
    start->load->prefix = "m.";
    start->load->dtype = "bf16";
    REQUEST(START, start, start);
    happen(EVENT_WRITTEN, 0, "");
    for (int agent = 0; agent < AGENTS; agent++)
        happen(EVENT_ANSWER, agent, "");
    done.manifest->entries[0]->name = "more";
    done.manifest->n_entries = 1;
    add_event(EVENT_ANSWER, 0, wire_pack(script.arena, &done.base));
    happen(EVENT_SETTLE, 0, "");
    START(SAVE, save, wire__save)->path = "/saved";
    start->save->max_file_bytes = 100;
    run_job(start);
}

static void groups(void)
{
    Wire__GroupCreate group = WIRE__GROUP_CREATE__INIT;
    group.name = "g";
    group.ranks = (uint32_t[]){2, 1};
    group.mesh = (uint32_t[]){1, 2};
    group.n_ranks = group.n_mesh = 2;
    REQUEST(GROUP_CREATE, group_create, &group);
    happen(EVENT_WRITTEN, 0, "");
    Wire__Start *start = program_job("return all_gather(w)");
    start->group = "g";
    run_job(start);
    REQUEST(PREPARE, prepare, start->program);
    REQUEST(GROUP_DELETE, group_delete, "g");
}

static void faults(void)
{
    Wire__Done done = WIRE__DONE__INIT;
    Wire__JobReference job = WIRE__JOB_REFERENCE__INIT;
    Wire__ToDaemon message = WIRE__TO_DAEMON__INIT;
    run_job(program_job("return all_gather(w)"));
    for (int i = 0; i < 3; i++) {
        Wire__Start *start = program_job("store w = all_gather(w)");
        start->detach = i == 1;
        REQUEST(START, start, start);
    }
    happen(EVENT_WRITTEN, 0, "fails");
    done.failure = wire_failure(script.arena, &(struct error){ERROR_PEER, "gone"});
    done.step = 1;
    add_event(EVENT_ANSWER, 1, wire_pack(script.arena, &done.base));
    job.request = script.requests;
    REQUEST(JOB_CANCEL, job_cancel, &job);
    happen(EVENT_RECONNECT, 2, "");
    message.body_case = WIRE__TO_DAEMON__BODY_REGISTRATION;
    message.registration = make_registration(script.arena, 2);
    add_event(EVENT_MESSAGE, 2, pack_current(script.arena, &message));
    for (int i = 0; i < 2; i++)
        happen(EVENT_TICK, 0, "............");
    message.body_case = WIRE__TO_DAEMON__BODY_HEARTBEAT;
    message.heartbeat = WIRE_NEW(script.arena, wire__heartbeat);
    add_event(EVENT_MESSAGE, 0, pack_current(script.arena, &message));
    happen(EVENT_STOP_READING, 1, "");
}

void fuzz_make_seeds(struct arena *arena, void (*add)(const void *data, size_t size))
{
    static void (*const conversations[])(void) = {programs, catalog, checkpoints, groups, faults};
    for (size_t i = 0; i < COUNT_OF(conversations); i++) {
        memset(&script, 0, sizeof script);
        script.arena = arena;
        run_job(program_job("store w = ones(5, 4, placement=shard(0))"));
        conversations[i]();
        REQUEST(STATUS, status, WIRE_NEW(arena, wire__empty));
        REQUEST(JOB_LIST, job_list, WIRE_NEW(arena, wire__empty));
        LLVMFuzzerTestOneInput(script.data, script.size);
        REQUIRE(jobs_done >= 2, arena_format(arena, "conversation %zu gets past its first job", i));
        add(script.data, script.size);
    }
}
