/* systemd's watchdog, for the daemon and the agent. libtshard does not link it. */
#ifndef PROTO_PROCESS_WATCHDOG_H
#define PROTO_PROCESS_WATCHDOG_H

/* Says that the program's main loop is getting on, so only that loop's thread may call it. Cheap
 * enough for every message: systemd is told four times in its WatchdogSec, if it has one. */
void watchdog_feed(void);

#endif
