/* What tshard refuses. Each limit is far above real use; docs/limits.md lists them. */
#ifndef PROTO_BASE_LIMITS_H
#define PROTO_BASE_LIMITS_H

enum {
    MAX_DIMS = 8,
    MAX_MESH_AXES = 4,
    MAX_RANKS = 4096,
    MAX_NAME_BYTES = 1024,
    MAX_PROGRAM_BYTES = 1 << 20,
    MAX_NESTING = 200,
    MAX_MESSAGE_BYTES = 64 << 20,
    /* The daemon holds at most this much for one peer that does not read its messages. */
    MAX_UNREAD_BYTES = 256 << 20,
    /* A value this small rides in the control messages, until a job's inputs or its results add
     * up to the second figure. Anything else goes straight between client and agents. */
    MAX_INLINE_BYTES = 256 << 10,
    MAX_INLINE_JOB_BYTES = 1 << 20,
    /* An agent keeps at most this many plans for running again, and this many packed bytes. */
    MAX_KEPT_PLANS = 128,
    MAX_KEPT_PLAN_BYTES = 8 << 20,
    /* A chunk is one read or write on an agent's data socket. */
    MAX_CHUNK_BYTES = 4 << 20,
    /* A client leaves at most this many chunks unanswered on one socket. */
    MAX_UNANSWERED_CHUNKS = 64,
    MAX_AGENT_THREADS = 1024,
    /* An errand is a file operation that an agent has under way, or has abandoned. */
    MAX_ERRANDS = 1024,
    /* This applies to a job that sets no deadline of its own. */
    DEFAULT_JOB_TIMEOUT_MS = 10 * 60 * 1000,
};

/* This limit on one tensor keeps every sum of sizes far from overflow. */
#define MAX_TENSOR_BYTES (1LL << 48)

#endif
