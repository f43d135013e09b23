/*
 * work.h: a send request, whichever call described it, and its way onto a channel.
 * Threading: hold the QP's lock.
 */
#ifndef RDMUX_VERBS_WORK_H
#define RDMUX_VERBS_WORK_H

#include <infiniband/verbs.h>

#include "verbs/ah.h"

struct rdmux_qp;

/* Only the fields that the opcode and the QP's type use need be set. */
struct rdmux_work {
	uint64_t wr_id;
	uint32_t opcode; /* enum ibv_wr_opcode */
	uint32_t flags;  /* enum ibv_send_flags */
	const struct ibv_sge *sges;
	uint32_t sge_count;
	__be32 immediate;
	uint64_t remote_address;
	uint32_t rkey;
	uint64_t operands[2]; /* what to add or to swap in, and what to compare with */

	/* For an addressed QP. */
	const struct rdmux_route *route;
	uint32_t remote_qp;
	uint64_t remote_token; /* the Q_Key, or the DC access key */
};

static inline void rdmux_work_address(struct rdmux_work *work, struct ibv_ah *ah,
				      uint32_t qp_number, uint64_t token)
{
	work->route = ah ? &rdmux_ah(ah)->route : NULL;
	work->remote_qp = qp_number;
	work->remote_token = token;
}

/* Posts all @count requests, or none and says why on behalf of @call. */
int rdmux_work_post(struct rdmux_qp *qp, const struct rdmux_work *work, uint32_t count,
		    const char *call);

/* Posts a request that only completes, in its turn. */
int rdmux_work_post_nothing(struct rdmux_qp *qp, uint64_t wr_id, uint32_t flags, const char *call);

#endif
