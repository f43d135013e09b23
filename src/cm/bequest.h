/*
 * bequest.h: a listener does not follow fork, so a server that makes itself a daemon loses it.
 * This says so, at the first moment when that can be told from an ordinary fork.
 *
 * Threading: hold the engine lock.
 */
#ifndef RDMUX_CM_BEQUEST_H
#define RDMUX_CM_BEQUEST_H

void rdmux_bequest_before_fork(void);
void rdmux_bequest_at_exit(void);

/* The program waits for events, though its engine has not started. */
void rdmux_bequest_in_vain(void);

#endif
