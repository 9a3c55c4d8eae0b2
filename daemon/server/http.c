#include "daemon/server/http.h"

#include <errno.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/cluster/report/statistics.h"
#include "daemon/server/metrics.h"
#include "proto/base/log.h"

enum {
    MAX_CONNECTIONS = 64,
    IDLE_SECONDS = 10,
    /* At its limit libmicrohttpd stops listening, and starts again only when it is next run. */
    LONGEST_PAUSE_MS = 1000,
};

struct http {
    struct MHD_Daemon *daemon;
    struct cluster *cluster;
    uv_poll_t poll;
    uv_timer_t timer;
};

struct address {
    char host[NI_MAXHOST];
    const char *port;
};

static bool address_parse(const char *text, struct address *address, struct error *error)
{
    const char *colon = strrchr(text, ':');
    size_t length = colon ? (size_t)(colon - text) : 0;
    bool bracketed = length >= 2 && text[0] == '[' && text[length - 1] == ']';
    length -= bracketed ? 2 : 0;
    address->port = colon ? colon + 1 : "";
    snprintf(address->host, sizeof address->host, "%.*s", (int)length, text + bracketed);
    if (length > 0 && length < sizeof address->host &&
        !strpbrk(address->host, bracketed ? "/" : "/:") && *address->port &&
        !address->port[strspn(address->port, "0123456789")] &&
        strtoul(address->port, NULL, 10) <= UINT16_MAX)
        return true;
    return fail(error, ERROR_INVALID,
                "\"%s\" is not HOST:PORT, such as 127.0.0.1:7401, [::1]:7401, or 0.0.0.0:7401 for "
                "every interface",
                text);
}

bool http_check_address(const char *address, struct error *error)
{
    return address_parse(address, &(struct address){0}, error);
}

static int listen_at(const struct addrinfo *place, struct error *error)
{
    int listener = socket(place->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener >= 0 &&
        setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(listener, place->ai_addr, place->ai_addrlen) == 0 && listen(listener, SOMAXCONN) == 0)
        return listener;
    error_set(error, error_code_of(errno), "%s", strerror(errno));
    if (listener >= 0)
        close(listener);
    return -1;
}

static int open_listener(const char *text, struct error *error)
{
    struct address address;
    if (!address_parse(text, &address, error))
        return -1;
    const struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    struct addrinfo *places;
    int status = getaddrinfo(address.host, address.port, &hints, &places);
    if (status != 0) {
        error_set(error, ERROR_UNREACHABLE, "%s", gai_strerror(status));
        return -1;
    }
    int listener = listen_at(places, error);
    freeaddrinfo(places);
    return listener;
}

static unsigned write_page(struct http *http, const char *method, const char *path, FILE *page)
{
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0) {
        fputs("the pages can only be read\n", page);
        return MHD_HTTP_METHOD_NOT_ALLOWED;
    }
    if (strcmp(path, "/metrics") == 0) {
        uv_update_time(http->poll.loop);
        metrics_write(page, http->cluster, (int64_t)uv_now(http->poll.loop));
        return MHD_HTTP_OK;
    }
    if (strcmp(path, "/health") == 0) {
        const char *trouble = cluster_disk_trouble(http->cluster);
        fprintf(page, "%s\n", trouble ? trouble : "ok");
        return trouble ? MHD_HTTP_SERVICE_UNAVAILABLE : MHD_HTTP_OK;
    }
    fputs("the pages are /metrics and /health\n", page);
    return MHD_HTTP_NOT_FOUND;
}

/* NOLINTBEGIN(readability-non-const-parameter): libmicrohttpd sets the signature */
static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **state)
/* NOLINTEND(readability-non-const-parameter) */
{
    (void)version;
    (void)upload;
    (void)upload_size;
    (void)state;
    char *text;
    size_t size;
    FILE *page = open_memstream(&text, &size);
    if (!page)
        return MHD_NO;
    unsigned status = write_page(context, method, path, page);
    struct MHD_Response *response =
        fclose(page) == 0 ? MHD_create_response_from_buffer(size, text, MHD_RESPMEM_MUST_FREE)
                          : NULL;
    if (!response) {
        free(text);
        return MHD_NO;
    }
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, METRICS_CONTENT_TYPE);
    MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    enum MHD_Result queued = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return queued;
}

static void on_timer(uv_timer_t *timer)
{
    struct http *http = timer->data;
    MHD_run(http->daemon);
    MHD_UNSIGNED_LONG_LONG pause_ms;
    if (MHD_get_timeout(http->daemon, &pause_ms) != MHD_YES || pause_ms > LONGEST_PAUSE_MS)
        pause_ms = LONGEST_PAUSE_MS;
    /* Older libuv runs a timer of 0 again before anything else. */
    uv_timer_start(timer, on_timer, pause_ms ? pause_ms : 1, 0);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    on_timer(&((struct http *)poll->data)->timer);
}

struct http *http_start(uv_loop_t *loop, const char *address, struct cluster *cluster,
                        struct error *error)
{
    struct http *http = heap_allocate(1, sizeof *http);
    http->cluster = cluster;
    int listener = open_listener(address, error);
    if (listener >= 0) {
        http->daemon =
            MHD_start_daemon(MHD_USE_EPOLL, 0, NULL, NULL, answer, http, MHD_OPTION_LISTEN_SOCKET,
                             listener, MHD_OPTION_CONNECTION_LIMIT, (unsigned)MAX_CONNECTIONS,
                             MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS, MHD_OPTION_END);
        if (!http->daemon)
            error_set(error, ERROR_SYSTEM, "libmicrohttpd did not start");
    }
    if (!http->daemon) {
        error_prefix(error, "cannot serve metrics at %s", address);
        free(http);
        return NULL;
    }
    uv_timer_init(loop, &http->timer);
    uv_poll_init(loop, &http->poll,
                 MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
    http->timer.data = http->poll.data = http;
    uv_poll_start(&http->poll, UV_READABLE, on_readable);
    /* The log gives the real port, which the system may have chosen. */
    log_event(LOG_INFO, "serving metrics at http://%.*s:%u/metrics",
              (int)(strrchr(address, ':') - address), address,
              MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_BIND_PORT)->port);
    return http;
}

void http_destroy(struct http *http)
{
    if (http)
        MHD_stop_daemon(http->daemon);
    free(http);
}
