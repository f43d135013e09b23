/*
 * work.h: a send request, whichever call described it, and its way onto a channel.
 * Threading: hold the QP's lock.
 */
#ifndef RDMUX_VERBS_WORK_H
#define RDMUX_VERBS_WORK_H

#include <infiniband/verbs.h>

#include "verbs/ah.h"
#include "verbs/qp_type.h"

struct rdmux_qp;

struct rdmux_send_entry;

/* What a bind has besides its address and the window's new rkey. */
struct rdmux_bind {
	uint64_t length;
	uint32_t window_lkey, mr_lkey;
	uint32_t access;
	enum ibv_mw_type type;
};

/* Only the fields that the opcode and the QP's type use need be set. */
struct rdmux_work {
	uint64_t wr_id;
	uint32_t opcode; /* enum ibv_wr_opcode */
	uint32_t flags;  /* enum ibv_send_flags */
	const struct ibv_sge *sges;
	uint32_t sge_count;
	__be32 immediate; /* or the key to invalidate */
	uint64_t remote_address;
	uint32_t rkey;
	union {
		uint64_t operands[2]; /* what to add or to swap in, and what to compare with */
		struct rdmux_bind bind;
	};

	/* For an addressed QP. */
	const struct rdmux_route *route;
	uint32_t remote_qp;    /* for XRC too, as the number of the SRQ */
	uint64_t remote_token; /* the Q_Key, or the DC access key */
};

static inline void rdmux_work_address(struct rdmux_work *work, struct ibv_ah *ah,
				      uint32_t qp_number, uint64_t token)
{
	work->route = ah ? &rdmux_ah(ah)->route : NULL;
	work->remote_qp = qp_number;
	work->remote_token = token;
}

static inline bool rdmux_work_is_inline(const struct rdmux_work *work)
{
	return (work->flags & IBV_SEND_INLINE) && !rdmux_opcodes[work->opcode].fetches;
}

/* Posts all @count requests, or none and says why on behalf of @call. */
int rdmux_work_post(struct rdmux_qp *qp, const struct rdmux_work *work, uint32_t count,
		    const char *call);

/* Posts a request that only completes, in its turn. */
int rdmux_work_post_nothing(struct rdmux_qp *qp, uint64_t wr_id, uint32_t flags, const char *call);

/* For the backlog. Each request that it has taken goes on in one of these, in its turn. */
void rdmux_work_start(struct rdmux_qp *qp, const struct rdmux_work *work);
void rdmux_work_succeed(struct rdmux_qp *qp, const struct rdmux_work *work);
void rdmux_work_fail(struct rdmux_qp *qp, const struct rdmux_work *work, enum ibv_wc_status status,
		     const char *cause);
void rdmux_work_flush(struct rdmux_qp *qp, const struct rdmux_work *work);
/* The request's entry, for the caller to post on a channel; NULL if it has failed. */
struct rdmux_send_entry *rdmux_work_prepare(struct rdmux_qp *qp, const struct rdmux_work *work);

#endif
