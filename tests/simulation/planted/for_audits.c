/* Bugs for the rules about the daemon's state, its disk and its progress. */
#include <string.h>

#include "daemon/cluster/catalog/shards.h"
#include "tests/simulation/checks/excuses.h"
#include "tests/simulation/checks/wounds.h"
#include "tests/simulation/model/world.h"
#include "tests/simulation/planted/bugs.h"

static bool is_tensor(const struct record *record)
{
    return strncmp(record->key, "tensor/", strlen("tensor/")) == 0;
}

static void write_under_other_ids(struct passage *passage)
{
    Wire__Run *run = plan_run_in(passage->to_agent);
    for (size_t i = 0; run && i < run->n_writes; i++)
        run->writes[i] = ~run->writes[i];
}

static void forget_to_write_tensors(struct passage *passage)
{
    passage->is_dropped = is_tensor(passage->record);
}

static void cut_records_short(struct passage *passage)
{
    if (is_tensor(passage->record) && passage->record->data.len > 0)
        passage->record->data.len = 1;
}

static void change_the_input(struct passage *passage)
{
    Wire__Run *run = plan_run_in(passage->to_agent);
    if (run && run->n_inputs > 0 && run->inputs[0].len > 0)
        run->inputs[0].data[0]++;
}

static void change_the_input_of_rank_1(struct passage *passage)
{
    if (agent_number(passage->link->agent) == 1)
        change_the_input(passage);
}

/* The daemon admits no job before this time, and looks at its queue at the next tick after it. */
static void hold_the_queue(struct passage *passage)
{
    if (start_in(passage->to_daemon))
        model.cluster->awaited_until = model.now + 1;
}

static void release_the_queue_silently(void)
{
    model.cluster->awaited_until = 0;
}

static void undrain_instead(struct passage *passage)
{
    Wire__Start *start = start_in(passage->to_daemon);
    if (start && start->kind_case == WIRE__START__KIND_DRAIN)
        start->kind_case = WIRE__START__KIND_UNDRAIN;
}

static void fail_every_rebuild(struct passage *passage)
{
    Wire__Done *done = done_in(passage->to_daemon);
    if (done && !inside_ticket_of_run(done->run))
        done->failure = failure_of(ERROR_SYSTEM, "a planted failure");
}

static void fail_every_rebuild_with_a_cause(struct passage *passage)
{
    Wire__Done *done = done_in(passage->to_daemon);
    if (done && !inside_ticket_of_run(done->run))
        done->failure = mishap_report(
            (struct mishap){CAUSE_FAILED_RUN, ERROR_SYSTEM, passage->link->agent, done->run});
}

static void give_up_every_shard(struct resident *value)
{
    for (int member = 0; member < value->layout.placement->size; member++)
        shard_set_missing(model.cluster, value, member, true);
}

static void give_up_wounded_values(void)
{
    for (struct resident *value = model.cluster->residents; value; value = value->next)
        if (!value->is_transient && wounds_excuse_loss(value->id))
            give_up_every_shard(value);
}

/* Returns a stored value that every member has, and that has a file or lacks one. */
static struct resident *stored_value(bool has_file)
{
    for (int name = 0; name < NAMES; name++) {
        struct resident *value = (struct resident *)audit_find(model.cluster, name);
        if (value && resident_has_origins(value) == has_file && !wounds_excuse_outage(value->id))
            return value;
    }
    return NULL;
}

static void forget_the_files(void)
{
    for (struct resident *value = model.cluster->residents; value; value = value->next)
        value->packed_origins.len = 0;
}

static void give_up_a_loaded_value(void)
{
    struct resident *value = stored_value(true);
    if (value)
        give_up_every_shard(value);
}

/* The value's agents keep their shards, which another rule would notice before the wounds do. */
static void lose(struct resident *value)
{
    value->packed_origins.len = 0;
    give_up_every_shard(value);
    for (int i = 0; i < model.agent_count; i++) {
        struct shard_copy *shard = agent_value(&model.agents[i], value->id);
        if (shard)
            DL_DELETE(model.agents[i].values, shard);
    }
}

static void lose_a_value(void)
{
    struct resident *value = stored_value(false);
    if (value)
        lose(value);
}

static void lose_a_value_that_has_healed(void)
{
    for (const struct wound *wound = model.wounds; wound; wound = wound->next)
        for (struct resident *value = model.cluster->residents; value; value = value->next)
            if (wound->is_fatal && value->id == wound->value && !wounds_excuse_outage(value->id))
                lose(value);
}

static void ignore_restarted_agents(struct passage *passage)
{
    passage->is_dropped = passage->to_daemon->incarnation > (uint64_t)model.agent_count;
}

static void ignore_heartbeats(struct passage *passage)
{
    passage->is_dropped = passage->to_daemon->body_case == WIRE__TO_DAEMON__BODY_HEARTBEAT;
}

static Wire__ToAgent *add_order(const struct passage *passage, Wire__ToAgent__BodyCase kind)
{
    Wire__ToAgent *order = arena_copy(&model.arena, passage->to_agent, sizeof *order);
    order->body_case = kind;
    letter_put(&passage->link->down, order);
    return order;
}

static void have_a_spare_connect_alone(struct passage *passage)
{
    static bool is_done;
    if (is_done || agent_number(passage->link->agent) < AGENTS ||
        passage->to_agent->body_case != WIRE__TO_AGENT__BODY_STANDING)
        return;
    is_done = true;
    Wire__Open *open = WIRE_NEW(&model.arena, wire__open);
    Wire__Connect *connect = WIRE_NEW(&model.arena, wire__connect);
    open->communicator = connect->communicator = 1;
    open->size = 2;
    add_order(passage, WIRE__TO_AGENT__BODY_OPEN)->open = open;
    add_order(passage, WIRE__TO_AGENT__BODY_CONNECT)->connect = connect;
}

static void count_a_run_for_ever(void)
{
    struct rank *rank = model.cluster->ranks[0];
    if (rank && rank->run_count == 0)
        rank->run_count = 1;
}

/* Returns the shard that the message no longer frees, or NULL. It does so only once. */
static const struct shard_copy *leak_a_shard(struct passage *passage)
{
    static bool is_done;
    if (is_done || passage->to_agent->body_case != WIRE__TO_AGENT__BODY_FREE)
        return NULL;
    Wire__Ids *ids = passage->to_agent->free;
    const struct shard_copy *shard = agent_value(passage->link->agent, ids->ids[ids->n_ids - 1]);
    is_done = shard != NULL;
    ids->n_ids -= is_done;
    return shard;
}

static void leak_a_shard_uncounted(struct passage *passage)
{
    leak_a_shard(passage);
}

static void leak_a_shard_and_count_it(struct passage *passage)
{
    const struct shard_copy *shard = leak_a_shard(passage);
    if (shard)
        model.cluster->ranks[agent_number(passage->link->agent)]->memory_used += shard->bytes;
}

static void forget_to_close(struct passage *passage)
{
    passage->is_dropped = passage->to_agent->body_case == WIRE__TO_AGENT__BODY_CLOSE;
}

static void leak_a_reference(void)
{
    static bool is_done;
    if (!is_done)
        is_done = resident_hold(stored_value(false)) != NULL;
}

static void leak_a_byte_of_the_queue(void)
{
    model.cluster->active_bytes += model.cluster->active_bytes == 0;
}

static void remember_peers_that_are_gone(void)
{
    for (size_t i = 0; i < model.session_count; i++)
        if (model.sessions[i]->link->missed)
            cluster_receive(model.cluster, model.now, model.sessions[i]->peer, RIGHTS_ALL, "\xff",
                            1);
}

static void ping_peers_that_are_gone(void)
{
    for (size_t i = 0; i < model.session_count; i++)
        if (model.sessions[i]->link->missed)
            cluster_probe(model.cluster, model.now, model.sessions[i]->peer);
}

static void forget_the_write_under_way(void)
{
    model.cluster->journal.writing = false;
}

/* The job waits for an upload that nobody will send. */
static void start_a_job_for_nobody(void)
{
    static bool is_done;
    if (is_done || model.ticket_count == 0)
        return;
    is_done = true;
    Wire__Start start = WIRE__START__INIT;
    order_describe(&(struct ticket){{.group = "left", .uploads = true}}, &start);
    Wire__Request request = WIRE__REQUEST__INIT;
    request.body_case = WIRE__REQUEST__BODY_START;
    request.start = &start;
    client_request(client_create(), &request);
}

static void forget_to_create_a_group(struct passage *passage)
{
    const Wire__ToDaemon *message = passage->to_daemon;
    passage->is_dropped = message->body_case == WIRE__TO_DAEMON__BODY_REQUEST &&
                          message->request->body_case == WIRE__REQUEST__BODY_GROUP_CREATE &&
                          strcmp(message->request->group_create->name, "right") == 0;
}

const struct planted_bug bugs_for_audits[] = {
    {"ready_tensor_has_its_shards", "the agents keep outputs under other ids",
     .to_agent = write_under_other_ids},
    {"catalog_has_the_ledgers_names", "tensors do not reach the disk", "daemon crashes",
     .to_disk = forget_to_write_tensors},
    {"records_can_be_restored", "a tensor's record is cut short", "daemon crashes",
     .to_disk = cut_records_short},
    {"tensor_has_the_ledgers_contents", "an input is changed on its way",
     .to_agent = change_the_input},
    {"replicas_agree", "one rank gets another input", .to_agent = change_the_input_of_rank_1},
    {"queue_is_awake", "a new job does not wake the queue", .to_daemon = hold_the_queue,
     .after_event = release_the_queue_silently},
    {"new_job_ends_at_once", "a new job waits for the next tick", .to_daemon = hold_the_queue},
    {"drained_node_is_empty", "a drain moves nothing", "drains and undrains",
     .to_daemon = undrain_instead},
    {"no_tensor_stays_unavailable", "every rebuild fails", "agent deaths, ends of all faults",
     .to_daemon = fail_every_rebuild_with_a_cause},
    {"failed_rebuild_has_a_cause", "rebuilds fail with no fault", "agent deaths",
     .to_daemon = fail_every_rebuild},
    {"lost_tensor_has_no_replica", "a death costs a value all of its replicas", "agent deaths",
     .after_event = give_up_wounded_values},
    {"lost_tensor_has_no_file", "values forget their files", "agent deaths, ends of all faults",
     .after_event = forget_the_files},
    {"incomplete_value_has_a_wound", "a value's shards are given up with no fault",
     .after_event = give_up_a_loaded_value},
    {"lost_value_has_a_wound", "a value is lost with no fault", .after_event = lose_a_value},
    {"lost_value_has_a_wound", "a value is lost after it has been rebuilt", "agent deaths",
     .after_event = lose_a_value_that_has_healed},
    {"rank_returns", "an agent that restarts is ignored", "agent deaths",
     .to_daemon = ignore_restarted_agents},
    {"down_rank_is_absent", "heartbeats are ignored", .to_daemon = ignore_heartbeats},
    {"agent_ends_its_work", "a spare is left waiting for a communicator",
     .to_agent = have_a_spare_connect_alone},
    {"runs_are_counted", "a rank's count of runs never falls to 0",
     .after_event = count_a_run_for_ever},
    {"memory_is_counted", "a shard is counted as freed, and is not",
     .to_agent = leak_a_shard_uncounted},
    {"no_shard_is_left", "a shard is never freed", .to_agent = leak_a_shard_and_count_it},
    {"communicators_are_counted", "a communicator is counted as closed, and is not",
     "agent deaths, ends of all faults", .to_agent = forget_to_close},
    {"no_value_is_left", "a reference to a value leaks", .after_event = leak_a_reference},
    {"no_job_is_left", "the count of the queue's bytes never falls to 0",
     .after_event = leak_a_byte_of_the_queue},
    {"no_peer_is_left", "a peer that is gone is remembered",
     .after_event = remember_peers_that_are_gone},
    {"gone_peer_gets_no_message", "a peer that is gone is written to",
     .after_event = ping_peers_that_are_gone},
    {"one_write_at_a_time", "a write begins before the last has ended",
     .after_event = forget_the_write_under_way},
    {"daemon_ends_its_work", "a job stays in the queue that no client waits for",
     .after_event = start_a_job_for_nobody},
    {"new_job_succeeds", "a group is never created", .to_daemon = forget_to_create_a_group},
    {0},
};
