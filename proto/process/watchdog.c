#include "proto/process/watchdog.h"

#include <systemd/sd-daemon.h>

#include "proto/base/units.h"

void watchdog_feed(void)
{
    static int64_t due;
    if (due == INT64_MAX || clock_milliseconds() < due)
        return;
    uint64_t microseconds;
    if (sd_watchdog_enabled(0, &microseconds) > 0) {
        due = clock_milliseconds() + (int64_t)(microseconds / 4 / 1000);
        sd_notify(0, "WATCHDOG=1");
    } else {
        due = INT64_MAX;
    }
}
