#include "agent/cpu/collectives/ucx.h"

#include <stdio.h>
#include <stdlib.h>
#include <ucs/config/global_opts.h>
#include <ucs/debug/log_def.h>

#include "proto/base/log.h"

static const char *const defaults[][2] = {
    /* Without this, endpoints that survive a peer's death silently use TCP within a host. */
    {"UCX_MM_ERROR_HANDLING", "y"},
    /* The daemon finds dead ranks, so an idle rank need never wake to probe its peers. */
    {"UCX_KEEPALIVE_INTERVAL", "inf"},
    /* Shorter messages are sent without a handshake, and wait in the receiver's memory. */
    {"UCX_RNDV_THRESH", "64K"},
    {"UCX_SYSV_SEG_SIZE", "32K"},
    {"UCX_SYSV_FIFO_SIZE", "32"},
    {"UCX_SYSV_RX_BUFS_GROW", "64"},
    {"UCX_SYSV_HUGETLB_MODE", "n"},
    {"UCX_TCP_TX_SEG_SIZE", "256K"},
    {"UCX_TCP_RX_SEG_SIZE", "256K"},
    /* A blocking connect() to a host that is down could not be aborted. */
    {"UCX_TCP_CONN_NB", "y"},
};

static _Thread_local char last_complaint[400];
static _Thread_local bool is_hushed;

/* Passes a line of UCX's log to ours. UCX itself would write it to stdout. */
__attribute__((format(printf, 6, 0))) static ucs_log_func_rc_t
take_log_line(const char *file, unsigned line, const char *function, ucs_log_level_t level,
              const ucs_log_component_config_t *component, const char *format, va_list arguments)
{
    (void)file, (void)line, (void)function, (void)component;
    char text[sizeof last_complaint];
    vsnprintf(text, sizeof text, format, arguments);
    bool complaint = level <= UCS_LOG_LEVEL_WARN;
    if (complaint && !is_hushed)
        snprintf(last_complaint, sizeof last_complaint, "%s", text);
    if (!complaint || !is_hushed)
        log_event(complaint ? LOG_WARNING : LOG_INFO, "UCX: %s", text);
    return UCS_LOG_FUNC_RC_STOP;
}

/* The environment is the one way to set a transport's options that all versions of UCX share. It
 * is safe to change as the module loads, and the user's own variables stay. */
__attribute__((constructor)) static void configure(void)
{
    for (size_t i = 0; i < sizeof defaults / sizeof *defaults; i++)
        setenv(defaults[i][0], defaults[i][1], 0);
    /* A context for one node reads none of TCP's settings, and UCX would warn of those. It read
     * this option as it loaded, so setting the variable would come too late. */
    if (!getenv("UCX_WARN_UNUSED_ENV_VARS"))
        ucs_global_opts_set_value("WARN_UNUSED_ENV_VARS", "n");
    if (!getenv("UCX_LOG_FILE"))
        ucs_log_push_handler(take_log_line);
}

void ucx_hush(bool hushed)
{
    is_hushed = hushed;
}

void ucx_error_set(struct error *error, enum error_code code, const char *call, ucs_status_t status,
                   const char *remedy)
{
    bool logged = *last_complaint;
    error_set(error, code, "%s failed: %s%s%s%s; %s", call, ucs_status_string(status),
              logged ? " (UCX last said: " : "", last_complaint, logged ? ")" : "", remedy);
    *last_complaint = '\0';
}

bool ucx_context_create(ucp_context_h *context, bool one_node, const char *interface,
                        struct error *error)
{
    static const char remedy[] = "check --interface and the agent's UCX_* variables";
    ucp_config_t *config;
    ucs_status_t status = ucp_config_read(NULL, NULL, &config);
    if (status != UCS_OK)
        return ucx_fail(error, ERROR_SYSTEM, "ucp_config_read", status, remedy);
    /* System V segments need no room in /dev/shm and no right to trace a peer, and UCX marks them
     * to go with their last user. */
    if (!getenv("UCX_TLS"))
        status = ucp_config_modify(config, "TLS", one_node ? "sysv,self" : "sysv,tcp,self");
    if (status == UCS_OK && !getenv("UCX_NET_DEVICES") &&
        (one_node ? getenv("UCX_TLS") : interface))
        status = ucp_config_modify(config, "NET_DEVICES", one_node ? "lo" : interface);
    ucp_params_t parameters = {
        .field_mask = UCP_PARAM_FIELD_FEATURES,
        .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP,
    };
    if (status == UCS_OK)
        status = ucp_init(&parameters, config, context);
    ucp_config_release(config);
    return status == UCS_OK || ucx_fail(error, ERROR_SYSTEM, "ucp_init", status, remedy);
}
