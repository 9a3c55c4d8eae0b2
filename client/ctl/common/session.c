#include "client/ctl/common/session.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>

#include "client/ctl/render/terminal.h"

enum {
    PROGRESS_POLL_MS = 250,
    CANCEL_WAIT_MS = 5000,
};

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};
static volatile sig_atomic_t caught_signal;
static bool cancelling;

static void on_signal(int signal_number)
{
    caught_signal = signal_number;
}

static void set_handlers(void (*handler)(int))
{
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        struct sigaction previous;
        sigaction(stop_signals[i], NULL, &previous);
        /* A signal that is ignored, as under nohup, stays ignored. */
        if (previous.sa_handler != SIG_IGN)
            sigaction(stop_signals[i], &(struct sigaction){.sa_handler = handler}, NULL);
    }
}

static bool on_progress(void *argument, int64_t done, int64_t total)
{
    const struct context *context = argument;
    if (total > 0 && done == total)
        progress_clear();
    else if (total > 0)
        progress_show(context->command->name, done, total, true);
    return !caught_signal || cancelling;
}

bool session_open_at(struct context *context, const char *endpoint, int64_t timeout_ms)
{
    if (context->client)
        return true;
    set_handlers(on_signal);
    /* A file size limit should fail the write, so that the half-written file is removed. */
    signal(SIGXFSZ, SIG_IGN);
    tshard_connect_options options = {
        .size = sizeof options,
        .endpoint = endpoint ? endpoint : option_text(context, "daemon"),
        .timeout_ms = timeout_ms,
        .progress = on_progress,
        .context = context,
        .insecure = option_text(context, "insecure") != NULL,
        .keys = option_text(context, "keys"),
    };
    return succeeded(context, tshard_connect(&options, &context->client));
}

bool session_open(struct context *context)
{
    return session_open_at(context, NULL, 0);
}

void session_close(struct context *context)
{
    tshard_free(context->cluster);
    tshard_close(context->client);
    context->cluster = NULL;
    context->client = NULL;
    session_release_signals();
}

void session_release_signals(void)
{
    set_handlers(SIG_DFL);
    /* A shell stops its script only if the command died by the signal. */
    if (caught_signal) {
        fflush(stdout);
        raise(caught_signal);
    }
}

bool succeeded(struct context *context, tshard_status status)
{
    progress_clear();
    if (status == TSHARD_OK)
        return true;
    enum error_code code = status == TSHARD_PENDING       ? ERROR_TIMEOUT
                           : status == TSHARD_INTERRUPTED ? ERROR_CANCELLED
                                                          : (enum error_code)status;
    return fail(&context->error, code, "%s", tshard_message());
}

const tshard_cluster_info *session_cluster(struct context *context)
{
    tshard_free(context->cluster);
    context->cluster = NULL;
    if (session_open(context))
        succeeded(context, tshard_cluster_show(context->client, &context->cluster));
    return context->cluster;
}

tshard_job_options session_job_options(const struct context *context)
{
    return (tshard_job_options){.size = sizeof(tshard_job_options),
                                .group = option_text(context, "group"),
                                .timeout_ms = option_milliseconds(context, "timeout", 0),
                                .detach = option_text(context, "detach") != NULL,
                                .donate = option_text(context, "donate") != NULL,
                                .trace = option_text(context, "trace") != NULL,
                                .pass = option_text(context, "pass")};
}

static void show_steps(const struct context *context, tshard_job *job)
{
    const tshard_job_info *info;
    if (tshard_job_progress(job, &info) == TSHARD_OK) {
        progress_show(context->command->name, info->steps_done, info->steps, false);
        tshard_free(info);
    }
}

/* Waits for the daemon's word, so that the user knows whether anything was stored. */
static bool cancel_job(struct context *context, tshard_job *job)
{
    cancelling = true;
    tshard_cancel(job);
    tshard_status status = tshard_wait(job, CANCEL_WAIT_MS);
    cancelling = false;
    if (status == TSHARD_OK)
        return fail(&context->error, ERROR_CANCELLED,
                    "interrupted, but job %" PRIu64 " was already done", tshard_job_id(job));
    return succeeded(context, status);
}

bool session_wait(struct context *context, tshard_job *job)
{
    int64_t patience = terminal_is_live(stderr) ? PROGRESS_POLL_MS : TSHARD_FOREVER;
    tshard_status status;
    while ((status = tshard_wait(job, patience)) == TSHARD_PENDING)
        show_steps(context, job);
    return status == TSHARD_INTERRUPTED ? cancel_job(context, job) : succeeded(context, status);
}

bool session_interrupted(void)
{
    return caught_signal != 0;
}

bool session_pause(int64_t milliseconds)
{
    if (!caught_signal)
        poll(NULL, 0, (int)milliseconds);
    return !caught_signal;
}
