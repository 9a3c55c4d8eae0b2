/* Lets a process that seems to hang show where it is, on a host where no debugger can attach. */
#ifndef PROTO_PROCESS_STACKS_H
#define PROTO_PROCESS_STACKS_H

/* From now on, SIGUSR1 makes each thread write its stack to stderr and then carry on. A thread that
 * blocks the signal, as ZeroMQ's do, writes nothing. The form is:
 *
 *   stack of tshard-agent 4711, thread 4714:
 *       libc.so.6+0xfc1df poll
 *       tshard-agent+0x1b2c4
 *
 * A frame has a name only if its file exports one. `addr2line -f -e FILE OFFSET` gives the rest. */
void stacks_print_on_signal(void);

#endif
