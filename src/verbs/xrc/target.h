/*
 * target.h: XRC's receiving QPs, and the SRQs that they serve.
 *
 * Ownership: the QP is hidden, and belongs to its domain. The program has handles for it, one from
 *            its creation and one from each ibv_open_qp, and it goes with the last. A handle is a
 *            QP too, but has nothing except its public part, its events and `behind`.
 * Threading: each call says which lock it wants.
 */
#ifndef RDMUX_VERBS_XRC_TARGET_H
#define RDMUX_VERBS_XRC_TARGET_H

#include "verbs/qp/qp.h"
#include "verbs/rq/srq.h"
#include "verbs/xrc/domain.h"

extern const struct rdmux_endpoint_ops rdmux_xrc_target_ops;

/* No lock. These return a handle. */
struct ibv_qp *rdmux_xrc_target_create(const struct rdmux_qp_type *type,
				       struct ibv_context *context,
				       struct ibv_qp_init_attr_ex *attr);
struct ibv_qp *rdmux_xrc_target_open(struct ibv_context *context, struct ibv_qp_open_attr *attr);
void rdmux_xrc_target_close(struct rdmux_qp *handle);

/* Engine lock. Its type's start_receiving. */
void rdmux_xrc_target_start(struct rdmux_qp *qp);

/* Engine lock. The SRQ is about to go. */
void rdmux_xrc_targets_forget(struct rdmux_xrc_domain *domain, const struct rdmux_srq *srq);

/* srq.c: what an XRC SRQ has besides a plain one's: a domain, a CQ, a number and a proxy. */

/* No lock. Makes an XRC SRQ of a new plain one, and undoes that before it goes. */
int rdmux_xrc_srq_open(struct rdmux_srq *srq, struct ibv_xrcd *xrcd, struct ibv_cq *cq);
void rdmux_xrc_srq_close(struct rdmux_srq *srq);

/* Engine lock. This process's SRQ of that number in the domain, or NULL. */
struct rdmux_srq *rdmux_xrc_srq_find(const struct rdmux_xrc_domain *domain, uint32_t number);

/* Engine lock. From now on what @qp receives goes to @srq, or nowhere if that is NULL. */
void rdmux_xrc_srq_serve(struct rdmux_srq *srq, struct rdmux_qp *qp);

#endif
