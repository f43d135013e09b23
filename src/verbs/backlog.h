/*
 * backlog.h: send requests that cannot start yet, and all that were posted after them.
 *
 * Nothing starts in SQD. A request that binds or invalidates a window starts once all before it
 * have completed, and under the engine lock. One for the XRC SRQ of another process runs alone.
 *
 * Ownership: the backlog keeps a copy of each request, and looks at its keys only in its turn.
 * Threading: hold the QP's lock.
 */
#ifndef RDMUX_VERBS_BACKLOG_H
#define RDMUX_VERBS_BACKLOG_H

#include "verbs/work.h"

/* Takes any request that is posted while the send queue is diverted, and every local one. */
void rdmux_backlog_add(struct rdmux_qp *qp, const struct rdmux_work *work);

/* Hold the engine lock too. Starts what can start, after a change of state or a completion. */
void rdmux_backlog_advance(struct rdmux_qp *qp);

/* After the send queue has been flushed or reset: does the same to the backlog. */
void rdmux_backlog_flush(struct rdmux_qp *qp);
void rdmux_backlog_reset(struct rdmux_qp *qp);

#endif
