#include "tests/backend/harness.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "agent/base/module.h"

const struct backend *backend;
struct device *device;
struct device_facts facts;
struct error failure;

static struct abort_signal abort_signal;
static pthread_t raiser;
static bool raiser_started;
static char description[512];

static const char *backend_name(void)
{
    const char *name = getenv("TSHARD_TEST_BACKEND");
    return name && *name ? name : "cpu";
}

bool harness_backend_is(const char *name)
{
    return strcmp(backend_name(), name) == 0;
}

void harness_open(int threads, const char *interface)
{
    harness_describe("opening");
    require_success(backend = module_load(backend_name(), &failure));
    abort_signal.descriptor = eventfd(0, EFD_CLOEXEC);
    require(abort_signal.descriptor >= 0, "cannot make an eventfd");
    struct device_options options = {
        .threads = threads, .interface = interface, .abort = &abort_signal};
    require_success(device = backend->open(&options, &facts, &failure));
}

void harness_close(void)
{
    backend->close(device);
    device = NULL;
    close(abort_signal.descriptor);
}

void abort_raise(void)
{
    atomic_store(&abort_signal.raised, true);
    eventfd_write(abort_signal.descriptor, 1);
}

static void *raise_after_a_pause(void *unused)
{
    usleep(150 * 1000);
    abort_raise();
    return unused;
}

void abort_raise_soon(void)
{
    raiser_started = pthread_create(&raiser, NULL, raise_after_a_pause, NULL) == 0;
    require(raiser_started, "cannot start a thread");
}

void abort_lower(void)
{
    if (raiser_started)
        pthread_join(raiser, NULL);
    raiser_started = false;
    eventfd_t count;
    eventfd_read(abort_signal.descriptor, &count);
    atomic_store(&abort_signal.raised, false);
}

void harness_describe(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(description, sizeof description, format, arguments);
    va_end(arguments);
}

void harness_fail(const char *file, int line, const char *format, ...)
{
    char message[1200];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    ck_abort_msg("%s: %s (%s:%d)", description, message, basename(file), line);
    abort();
}

void *host_allocate(int64_t bytes)
{
    void *memory = calloc(1, (size_t)bytes);
    require(memory, "out of host memory");
    return memory;
}
