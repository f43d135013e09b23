/* srq.h: shared receive queues. Threading is that of receive_queue.h. */
#ifndef RDMUX_VERBS_RQ_SRQ_H
#define RDMUX_VERBS_RQ_SRQ_H

#include <infiniband/verbs.h>

#include "cm/group.h"
#include "verbs/rq/receive_queue.h"

struct rdmux_srq {
	struct ibv_srq ibv;
	struct rdmux_receive_queue queue;
	uint32_t limit;    /* 0 unless armed */
	uint8_t set;       /* the poll set of its QPs, or 0 */
	atomic_uint users; /* QPs */
	struct rdmux_event_tally events;
	struct rdmux_status_endpoint *shown;

	/* For XRC, or all zero. See xrc/target.h. */
	struct ibv_xrcd *xrcd;
	struct ibv_cq *cq;
	struct rdmux_qp *proxy;
	struct rdmux_membership membership;
};

static inline struct rdmux_srq *rdmux_srq(struct ibv_srq *srq)
{
	return rdmux_container_of(srq, struct rdmux_srq, ibv);
}

#endif
