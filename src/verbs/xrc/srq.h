/*
 * srq.h: what an XRC SRQ has besides a plain one's: a domain, a CQ, a number and a door.
 * Threading: each call says which lock it wants.
 */
#ifndef RDMUX_VERBS_XRC_SRQ_H
#define RDMUX_VERBS_XRC_SRQ_H

#include "verbs/qp.h"
#include "verbs/srq.h"
#include "verbs/xrc/domain.h"

/* No lock. Makes an XRC SRQ of a new plain one, and undoes that before it goes. */
int rdmux_xrc_srq_open(struct rdmux_srq *srq, struct ibv_xrcd *xrcd, struct ibv_cq *cq);
void rdmux_xrc_srq_close(struct rdmux_srq *srq);

/* Engine lock. This process's SRQ of that number in the domain, or NULL. */
struct rdmux_srq *rdmux_xrc_srq_find(const struct rdmux_xrc_domain *domain, uint32_t number);

/* Engine lock. From now on what @qp receives goes to @srq, or nowhere if that is NULL. */
void rdmux_xrc_srq_serve(struct rdmux_srq *srq, struct rdmux_qp *qp);

#endif
