/*
 * batch.h: the requests that ibv_wr_* builds, which are posted together or not at all.
 *
 * Threading: its lock is held from ibv_wr_start to ibv_wr_complete or ibv_wr_abort, and is taken
 *            before all others. It is not the QP's lock, since programs make other calls meanwhile.
 */
#ifndef RDMUX_VERBS_BATCH_H
#define RDMUX_VERBS_BATCH_H

#include "util/lock.h"
#include "verbs/wqe.h"

/* What the limits of a QP apply to, in one request. */
struct rdmux_wr_shape {
	uint32_t opcode, sge_count;
	uint64_t inline_length;
	bool unaddressed;
};

struct rdmux_batch {
	struct rdmux_lock lock;
	bool offered;    /* the QP has these calls */
	bool misordered; /* a setter came before any operation */
	bool refused;
	uint32_t count;
	/* In the send queue's ring. A request that is refused is written to its spare WQE. */
	struct rdmux_wqe *first, *current;
	struct rdmux_wr_shape shape; /* of the first that was */
};

/* Gives the QP, whose send queue exists, its ibv_wr_* operations. */
void rdmux_batch_init(struct rdmux_qp *qp);

/* Within a batch. Says where its newest request goes. */
void rdmux_batch_address(struct rdmux_qp *qp, struct ibv_ah *ah, uint32_t qp_number,
			 uint64_t token);

#endif
