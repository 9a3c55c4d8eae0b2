#include "tests/simulation/model/errands.h"

#include "tests/simulation/checks/inside.h"
#include "tests/simulation/model/files.h"

enum {
    STALL_MS = 1000,
    /* A run is set aside once it has waited for as long as it has worked, which may be a while. */
    PROBE_MS = 120 * 1000,
};

struct errand {
    const Wire__Run *task; /* It is NULL if the errand is a step of a plan. */
    uint64_t run;
    int64_t since;
    const struct model_file
        *awaited; /* The silent file that the errand has begun to read, or NULL. */
    bool abandoned;
    struct errand *next;
};

static struct errands {
    struct errand *list;
    bool is_stuck;
} errands_of[MOST_AGENTS];

static struct errands *errands(const struct agent *agent)
{
    return &errands_of[agent - model.agents];
}

void errands_reset(const struct agent *agent)
{
    *errands(agent) = (struct errands){0};
}

static void add(const struct agent *agent, const Wire__Run *task, uint64_t run,
                const struct model_file *awaited)
{
    struct errand *errand = ARENA_NEW(&model.arena, struct errand);
    *errand = (struct errand){task, run, model.now, awaited};
    LL_APPEND(errands(agent)->list, errand);
}

/* A task that has begun may still take effect, but nobody hears of it. */
static void abandon(struct errand *errand)
{
    errand->abandoned = true;
    if (one_in(2))
        errand->task = NULL;
}

bool errands_receive(struct agent *agent, const Wire__ToAgent *message)
{
    if (message->body_case == WIRE__TO_AGENT__BODY_RUN && run_has_task(message->run)) {
        add(agent, message->run, message->run->id, files_silent_for_task(agent, message->run));
        return true;
    }
    if (message->body_case != WIRE__TO_AGENT__BODY_ABANDON)
        return false;
    for (struct errand *errand = errands(agent)->list; errand; errand = errand->next)
        for (size_t i = 0; i < message->abandon->n_ids; i++)
            if (errand->run == message->abandon->ids[i])
                abandon(errand);
    return true;
}

void errands_abandon_all(struct agent *agent)
{
    for (struct errand *errand = errands(agent)->list; errand; errand = errand->next)
        abandon(errand);
}

bool errands_work(struct agent *agent)
{
    struct errand *errand = errands(agent)->list;
    while (errand && file_is_silent(errand->awaited, agent))
        errand = errand->next;
    if (!errand || errands(agent)->is_stuck)
        return false;
    LL_DELETE(errands(agent)->list, errand);
    if (!errand->task)
        return true;
    struct agent apart = *agent;
    apart.execution =
        (struct execution){.agent = agent, .run = errand->task, .done = WIRE__DONE__INIT};
    enum error_code code = files_task(&apart);
    Wire__Done done = apart.execution.done;
    done.run = errand->run;
    done.failure = code ? execution_failure(&apart.execution, code) : NULL;
    Wire__ToDaemon message = WIRE__TO_DAEMON__INIT;
    message.body_case = WIRE__TO_DAEMON__BODY_DONE;
    message.done = &done;
    if (!errand->abandoned)
        agent_report(agent, &message);
    return true;
}

bool errands_block(const struct agent *agent, const Wire__Step *step)
{
    bool uses_disk = step->action_case == WIRE__STEP__ACTION_READ ||
                     step->action_case == WIRE__STEP__ACTION_WRITE;
    const struct model_file *silent = files_silent_for_step(agent, step);
    if (!silent && !(uses_disk && errands(agent)->is_stuck))
        return false;
    const struct errand *known;
    LL_SEARCH_SCALAR(errands(agent)->list, known, run, agent->execution.run->id);
    if (!known)
        add(agent, NULL, agent->execution.run->id, silent);
    return true;
}

void errands_list_stalls(const struct agent *agent, Wire__Heartbeat *heartbeat)
{
    for (const struct errand *errand = errands(agent)->list; errand; errand = errand->next) {
        if (model.now - errand->since < STALL_MS)
            continue;
        Wire__Stall *stall = WIRE_NEW(&model.arena, wire__stall);
        stall->run = errand->run;
        stall->milliseconds = model.now - errand->since;
        *ARENA_APPEND(&model.arena, heartbeat->stalls, heartbeat->n_stalls) = stall;
    }
}

bool errands_are_stuck(const struct agent *agent)
{
    return errands(agent)->is_stuck;
}

bool errands_hold_up_a_call(const struct agent *agent)
{
    return errands(agent)->is_stuck && errands(agent)->list;
}

void errands_set_stuck(const struct agent *agent, bool stuck)
{
    errands(agent)->is_stuck = stuck;
}

void errands_heal(void)
{
    bool is_blocked = false;
    for (int i = 0; i < model.agent_count; i++)
        is_blocked |= errands_hold_up_a_call(&model.agents[i]);
    if (is_blocked) {
        client_vanish(model.clients[0]);
        model.clients[0] = client_create();
        const struct ticket *probe =
            client_submit(model.clients[0], (struct order){.group = "all"});
        for (int64_t end = model.now + PROBE_MS; !probe->ended && model.now < end;)
            world_wait(STALL_MS);
        RULE(stuck_disk_holds_up_no_other_job, probe->ended || inside_has_promised_place(),
             "a stuck disk holds up request %lu", probe->number);
    }
    for (int i = 0; i < model.agent_count; i++)
        errands_of[i].is_stuck = false;
}
