/* A stamp names one version of one file, without reading it. Agents that get the same stamp have
 * the very same file, on one host or over a network file system. A copy has another stamp, and so
 * has the file itself once anything has changed it. */
#ifndef AGENT_CHECKPOINT_STAMP_H
#define AGENT_CHECKPOINT_STAMP_H

#include <systemd/sd-id128.h>

#include "agent/checkpoint/io.h"
#include "proto/wire/wire.h"

/* Names this boot of the kernel. Where that cannot be read it is random, which only makes this
 * agent's files count as copies, and a sweep of its staging folders wait longer. */
sd_id128_t boot_id(void);

/* If the file has only just changed, this waits until a further change would get another time. */
bool stamp_take(const struct open_file *file, uint64_t *stamp, struct error *error);

/* Fails unless the file still has one of the expected stamps. Call it after reading too. */
bool stamp_check(const struct open_file *file, const Wire__File *expected, struct error *error);

#endif
