/*
 * control.h: the socket on which a process takes faults from others of its user. It is named for
 * the slot, so that processes with the same id in different PID namespaces can share a host.
 *
 * A client sends one message, which holds faults as --fault does, and gets one back: "ok", or why
 * none of them was taken.
 */
#ifndef RDMUX_DEBUG_CONTROL_H
#define RDMUX_DEBUG_CONTROL_H

#include <sys/types.h>

#include "util/fault_spec.h"

/*
 * Needs no engine. Returns -ESRCH if @pid is not on this fabric, -ETIMEDOUT if it has yet to read
 * the faults, or -EINVAL with its refusal in @why.
 */
RDMUX_API int rdmux_control_send(pid_t pid, const char *faults, char why[RDMUX_FAULT_TEXT]);

/* The rest is for the engine, under its lock. */

/* The slot of a process on this host, or -ESRCH. */
int rdmux_control_find(pid_t pid, uint16_t *slot_out);

/* The socket ends with the watches. A process works without it, so a failure is only explained. */
void rdmux_control_open(void);

#endif
