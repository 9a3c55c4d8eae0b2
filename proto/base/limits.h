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
    /* Of what the daemon has for one peer that does not read it. */
    MAX_UNREAD_BYTES = 256 << 20,
    /* A value this small rides in the control messages, until a job's inputs or its results add
     * up to the second figure. Anything else goes straight between client and agents. */
    MAX_INLINE_BYTES = 256 << 10,
    MAX_INLINE_JOB_BYTES = 1 << 20,
    /* What an agent keeps of the plans that are run more than once, and their size when packed. */
    MAX_KEPT_PLANS = 128,
    MAX_KEPT_PLAN_BYTES = 8 << 20,
    /* Of one read or write on an agent's data socket. */
    MAX_CHUNK_BYTES = 4 << 20,
    /* How many of those a client keeps unanswered on one socket. */
    MAX_UNANSWERED_CHUNKS = 64,
    MAX_AGENT_THREADS = 1024,
    /* The file operations that one agent may have under way or abandoned. */
    MAX_ERRANDS = 1024,
    /* For a job that sets no deadline of its own. */
    DEFAULT_JOB_TIMEOUT_MS = 10 * 60 * 1000,
};

/* Of one tensor. It keeps every sum of sizes far from overflow. */
#define MAX_TENSOR_BYTES (1LL << 48)

#endif
