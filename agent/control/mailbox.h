/* The mailbox passes orders from the control thread to the executor, and reports the other way.
 *
 * Waking a thread costs more than a small job does. So an executor with nothing to do waits on the
 * daemon's socket itself, and it sends its own reports. The control thread is woken only for what
 * arrives while the executor works. */
#ifndef AGENT_CONTROL_MAILBOX_H
#define AGENT_CONTROL_MAILBOX_H

#include "agent/backend.h"
#include "agent/data/memory.h"
#include "proto/wire/wire.h"

/* A message from the daemon. It lives in its own arena, and belongs to whoever holds it. */
struct order {
    struct arena arena;
    const Wire__ToAgent *message;
    struct order *prev, *next;
};

/* Gives NULL if the message is malformed. */
struct order *order_unpack(const void *data, size_t size);
void order_destroy(struct order *order);

/* The mailbox raises and lowers the signal, and makes its descriptor. */
struct mailbox *mailbox_create(struct abort_signal *abort, struct error *error);
void mailbox_destroy(struct mailbox *mailbox);

/* Has the descriptor of the daemon's socket end the executor's sleep. Another thread that waits for
 * that descriptor must ask for it later, with EPOLLEXCLUSIVE, to be second in line. */
bool mailbox_watch(struct mailbox *mailbox, int descriptor, struct error *error);

/* These calls are for whoever holds the control's lock. */

void mailbox_post(struct mailbox *mailbox, struct order *order);
/* Posts an Abort or a Welcome, after dropping the orders that it overtakes. The signal stays raised
 * until the executor has finished every abort. */
void mailbox_abort(struct mailbox *mailbox, struct order *order);
/* Lists the values that the agent holds, less those that a waiting Free names. The caller frees the
 * list. */
uint64_t *mailbox_lasting_values(struct mailbox *mailbox, struct memory *memory, size_t *count);
/* Aborts for good: the executor gets no more orders. */
void mailbox_close(struct mailbox *mailbox);
/* Gives the number, from 1, of the oldest abort that is not finished, or 0 if there is none. */
uint64_t mailbox_open_abort(struct mailbox *mailbox);
/* An eventfd for the control thread, which mailbox_ring() writes. */
int mailbox_bell(const struct mailbox *mailbox);
/* A timerfd that expires when reports have been held back for long enough. */
int mailbox_timer(const struct mailbox *mailbox);
/* Sends reports in order, without blocking. Returns false if some must wait for room. */
bool mailbox_send_reports(struct mailbox *mailbox, void *socket);
void mailbox_drop_reports(struct mailbox *mailbox);

/* These calls are for the executor. */

/* Gives the next order, or NULL if there is none yet. Returns false once the mailbox is closed. */
bool mailbox_take(struct mailbox *mailbox, struct order **order);
/* After mailbox_take() has given NULL, waits for an order or for news on the daemon's socket. A
 * negative time is for ever. */
void mailbox_sleep(struct mailbox *mailbox, int milliseconds);
void mailbox_finish_abort(struct mailbox *mailbox);
/* Keeps the signal low during steps that wait for nobody and must not be left half done. */
void mailbox_hold_aborts(struct mailbox *mailbox, bool holds);
/* A report is dropped while an abort is under way, unless it is `vital`. While the executor has
 * more orders waiting than reports, they are held back briefly, so that several travel together.
 * Returns whether the caller is to have them sent now. */
bool mailbox_report(struct mailbox *mailbox, const struct order *order, Wire__ToDaemon *message,
                    bool vital);

/* Any thread may make these calls. */

void mailbox_ring(struct mailbox *mailbox);
/* Leaves the answer to a task for the control thread to send. If there is a `failure`, the answer
 * holds nothing else. */
void mailbox_report_task(struct mailbox *mailbox, struct order *order, Wire__Done *done,
                         const struct error *failure);
/* Fails if the answer is too long for one message. */
bool done_fits(const Wire__Done *done, struct error *error);

#endif
