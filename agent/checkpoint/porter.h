/* A porter is the errand that moves one run's bytes between host memory and files, a batch at a
 * time, while the executor waits for it or for an abort. It keeps a few files open. It owns all
 * that it uses, so it can outlive the run. These calls are for the executor's thread. */
#ifndef AGENT_CHECKPOINT_PORTER_H
#define AGENT_CHECKPOINT_PORTER_H

#include "agent/base/agent.h"
#include "agent/data/memory.h"

enum {
    /* The most that is done between two looks at the abort signal, and the longest extent. */
    PIECE_BYTES = 4 << 20,
    BATCH_PIECES = 256,
};

/* One read or write of at most PIECE_BYTES. */
struct piece {
    uint32_t file; /* in the plan */
    bool writing;
    int64_t offset, bytes;
    char *data;
    bool continues;    /* its checksum goes on from that of the piece before it */
    uint64_t checksum; /* set by the porter */
};

/* Gives NULL on failure. The plan must last until porter_dismiss(). */
struct porter *porter_hire(const struct agent *agent, uint64_t run, const Wire__Plan *plan,
                           struct error *error);
/* Gives PIECE_BYTES that the porter owns, through which pieces pass to and from a device. */
char *porter_space(struct porter *porter);
/* Moves at most BATCH_PIECES in order, and sets their checksums. With no piece, it closes the
 * files, which can fail too. After a failure the porter can only be dismissed. */
bool porter_carry(struct porter *porter, struct piece *pieces, size_t count, struct error *error);
/* Whether an abort has left it in the middle of a batch, whose memory it may still touch. */
bool porter_is_busy(const struct porter *porter);
/* Takes over a reference to a value, and releases it once no piece can touch that memory. */
void porter_hold(struct porter *porter, struct value *value);
/* This never waits. The porter closes its files and frees itself when it can. */
void porter_dismiss(struct porter *porter);

#endif
