/*
 * verbs.h: the objects of one side of a session through verbs.
 *
 * Both sides draw the same shape from the session's seed, so that over a run every transport meets
 * every way of posting, receiving and completing.
 */
#ifndef TESTS_STRESS_VERBS_H
#define TESTS_STRESS_VERBS_H

#include "stress/session.h"

#define INLINE 64
#define GRH_BYTES 40

struct shape {
	enum transport transport;
	bool own_responder; /* requests come in through a second QP */
	bool srq, split_cqs;
	bool builds; /* with ibv_wr_*, and not ibv_post_send */
	unsigned signal_every;
};

struct connection {
	struct shape shape;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *send_cq, *recv_cq; /* may be the same */
	struct ibv_xrcd *xrcd;
	struct ibv_srq *srq;
	struct ibv_qp *requester, *responder; /* likewise */
	struct ibv_ah *ah;
	struct ibv_mr *region, *local;
	uint32_t psn;

	unsigned posted, completed; /* of the batch */
	bool ends_unsignalled;
	struct operation last_request; /* that is posted only to be signalled */
	uint64_t next_number;          /* no datagram before this one may come any more */
};

/* Also the Q_Key, so that a late datagram of an earlier session is dropped. */
static inline uint32_t dc_key_of(const struct session *session)
{
	return session->seed & INT32_MAX;
}

/* verbs_objects.c: the steps of struct driver. */
void verbs_open(struct session *session, struct card *card);
void verbs_connect(struct session *session);
void verbs_close(struct session *session);

#endif
