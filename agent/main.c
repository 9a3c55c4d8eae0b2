/* tshard-agent: opens one device, starts the threads that agent/agent.h describes, and stops them.
 */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "agent/control.h"
#include "agent/executor.h"
#include "agent/memory.h"
#include "agent/module.h"
#include "agent/transfer.h"
#include "proto/log.h"
#include "proto/units.h"

static bool open_device(struct agent *agent, struct error *error)
{
    const struct options *options = &agent->options;
    struct device_options wanted = {options->device_index, options->threads, options->interface,
                                    &agent->abort};
    if (!agent->backend)
        agent->backend = module_load(options->backend, error);
    agent->device = agent->backend ? agent->backend->open(&wanted, &agent->facts, error) : NULL;
    return agent->device;
}

static void count_devices(struct agent *agent)
{
    struct error error;
    static int64_t memory[MAX_RANKS];
    /* The CUDA back end points stdout at stderr, since NCCL logs there. */
    int output = dup(STDOUT_FILENO);
    int count = 0, most = strcmp(agent->options.backend, "cpu") == 0 ? 1 : MAX_RANKS;
    for (; count < most; count++) {
        agent->options.device_index = count;
        if (!open_device(agent, &error))
            break;
        memory[count] = agent->facts.memory_bytes;
        agent->backend->close(agent->device);
    }
    if (count == 0)
        fprintf(stderr, "%s\n", error.message);
    dprintf(output, "%d\n", count);
    for (int i = 0; i < count; i++)
        dprintf(output, "%" PRId64 "\n", memory[i]);
    close(output);
}

/* Before any thread starts, so that all of them inherit the mask. */
static int catch_signals(struct error *error)
{
    sigset_t stopping;
    sigemptyset(&stopping);
    sigaddset(&stopping, SIGTERM);
    sigaddset(&stopping, SIGINT);
    sigprocmask(SIG_BLOCK, &stopping, NULL);
    /* A closed connection and a file size limit are errors of the call that meets them. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    int descriptor = signalfd(-1, &stopping, SFD_CLOEXEC);
    if (descriptor < 0)
        error_set(error, ERROR_SYSTEM, "cannot watch for signals: %s", strerror(errno));
    return descriptor;
}

/* Stops the executor too. Does not return if the device or the executor is broken, because closing
 * the device, and the exit handlers of its libraries, could then hang. */
static int serve(struct agent *agent, struct control *control, struct executor *executor,
                 struct data_server *server)
{
    log_event(LOG_INFO, "%s has %s of %s, and serves data at %s", agent->options.name,
              size_text(agent->options.memory).text, agent->options.device,
              data_server_endpoint(server));
    sd_notify(0, "READY=1");
    enum control_end end = control_serve(control);
    sd_notify(0, "STOPPING=1");
    /* At once, so that a successor can start. */
    data_server_unbind(server);
    if (!executor_stop(executor, end == CONTROL_BROKEN ? 1 : MAX_ABORT_SECONDS)) {
        log_event(LOG_ERR, "the work under way could not be stopped");
        _exit(EXIT_FAILURE);
    }
    if (agent->spoiled)
        _exit(EXIT_FAILURE);
    return end == CONTROL_SIGNALLED ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int start_and_serve(struct agent *agent, struct mailbox *mailbox, struct error *error)
{
    int status = EXIT_FAILURE, signals = catch_signals(error);
    if (signals < 0)
        return status;
    if (!open_device(agent, error)) {
        error_prefix(error, "cannot open %s", agent->options.device);
        return status;
    }
    if (!agent->options.memory)
        agent->options.memory = agent->facts.memory_bytes;
    agent->memory = memory_create(agent->backend, agent->device);
    struct data_server *server = data_server_start(agent, error);
    struct control *control =
        server ? control_create(agent, mailbox, data_server_endpoint(server), signals, error)
               : NULL;
    struct executor *executor = control ? executor_start(agent, mailbox, error) : NULL;
    if (executor) {
        error->code = ERROR_NONE;
        status = serve(agent, control, executor, server);
    }
    if (control)
        control_destroy(control);
    if (server)
        data_server_stop(server);
    memory_destroy(agent->memory);
    agent->backend->close(agent->device);
    return status;
}

int main(int argc, char **argv)
{
    static struct agent agent;
    struct error error = {0};
    options_parse(&agent.options, argc, argv);
    struct mailbox *mailbox = mailbox_create(&agent.abort, &error);
    int status = mailbox ? EXIT_SUCCESS : EXIT_FAILURE;
    if (mailbox) {
        if (agent.options.count_devices)
            count_devices(&agent);
        else
            status = start_and_serve(&agent, mailbox, &error);
        mailbox_destroy(mailbox);
    }
    if (error.code)
        log_event(LOG_ERR, "%s", error.message);
    return status;
}
