/* systemd's watchdog, for the daemon and the agent. libtshard does not link it. */
#ifndef PROTO_PROCESS_WATCHDOG_H
#define PROTO_PROCESS_WATCHDOG_H

/* Says that the program's main loop is alive, so only that loop's thread may call it. It is cheap
 * enough for every message, since systemd is told only four times in each WatchdogSec. */
void watchdog_feed(void);

#endif
