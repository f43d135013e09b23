/*
 * fork_warning.h: a listener does not follow fork, so a server that makes itself a daemon loses it.
 * This says so, at the first moment when that can be told from an ordinary fork.
 *
 * Threading: hold the engine lock.
 */
#ifndef RDMUX_CM_FORK_WARNING_H
#define RDMUX_CM_FORK_WARNING_H

void rdmux_fork_warning_prepare(void);
void rdmux_fork_warning_at_exit(void);

/* The program waits for events, though its engine has not started. */
void rdmux_fork_warning_at_wait(void);

#endif
