/* status.h: how QPs, SRQs and CQs appear in `rdmux status`. Each call opens a missing record. */
#ifndef RDMUX_VERBS_STATUS_H
#define RDMUX_VERBS_STATUS_H

struct rdmux_cq;
struct rdmux_qp;
struct rdmux_srq;

/* Hold the engine lock. */
void rdmux_qp_show(struct rdmux_qp *qp);

/* Once, before any other thread knows the queue. */
void rdmux_srq_show(struct rdmux_srq *srq);

/* Hold its lock, unless it is new. */
void rdmux_cq_show(struct rdmux_cq *cq);

#endif
