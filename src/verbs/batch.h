/*
 * batch.h: the requests that ibv_wr_* builds, which are posted together or not at all.
 *
 * Threading: its lock is held from ibv_wr_start to ibv_wr_complete or ibv_wr_abort, and is taken
 *            before all others. It is not the QP's lock, since programs make other calls meanwhile.
 */
#ifndef RDMUX_VERBS_BATCH_H
#define RDMUX_VERBS_BATCH_H

#include "util/lock.h"
#include "verbs/work.h"

struct rdmux_batch {
	struct rdmux_lock lock;
	int err; /* the first, which ibv_wr_complete returns */
	uint32_t count;
	struct rdmux_work *current; /* the request that the setters add to */
	/* For each request: itself, its scatter entries, and its inline data. */
	struct rdmux_work *work;
	struct ibv_sge *sges;
	uint8_t *bytes;
};

/* Gives the QP, whose send queue exists, its ibv_wr_* operations. */
int rdmux_batch_init(struct rdmux_qp *qp);
/* Harmless for a batch that is all zero. */
void rdmux_batch_destroy(struct rdmux_batch *batch);

/* Within a batch. Says where its newest request goes. */
void rdmux_batch_address(struct rdmux_qp *qp, struct ibv_ah *ah, uint32_t qp_number,
			 uint64_t token);

#endif
