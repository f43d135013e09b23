/*
 * send_queue.h: a QP's requests, from their post to their completion in posting order.
 *
 * Only requests that could not be carried out at once have an entry in the ring. All count against
 * the queue's depth until a completion at or after them is polled.
 *
 * Threading: hold the QP's lock for every call that takes a QP.
 */
#ifndef RDMUX_VERBS_SEND_QUEUE_H
#define RDMUX_VERBS_SEND_QUEUE_H

#include <infiniband/verbs.h>

#include "core/channel.h"
#include "verbs/cq.h"
#include "verbs/dc/turns.h"
#include "verbs/qp_type.h"

struct rdmux_qp;

/* What its completion says of a request. */
struct rdmux_send_outcome {
	uint64_t wr_id;
	const struct rdmux_opcode *opcode;
	uint32_t length;
	uint8_t status; /* enum ibv_wc_status */
	uint8_t reason; /* enum rdmux_reason, given as vendor_err */
	bool signalled;
};

struct rdmux_send_entry {
	struct rdmux_request request;
	struct rdmux_send_outcome outcome;
	bool done;
	uint8_t lkey_count;
	uint64_t operands[2];
	/* For a DC initiator: see turns.h. */
	struct rdmux_channel *channel;
	struct rdmux_send_entry *next_held;
	/* The request's buffers, and after the last of them their lkeys, or the inline data. */
	struct iovec iov[];
};

struct rdmux_send_queue {
	uint32_t depth, max_sge, max_inline;
	bool signal_all;
	bool halted; /* a request has failed, so later ones only wait to be flushed */
	/* The backlog's. */
	bool diverted; /* new requests go to it */
	bool awaited;  /* it wants to know when the ring is empty */
	bool alone;    /* nothing may start beside the request that is under way */

	uint32_t posted, reads_posted; /* these wrap, as the returns do */
	uint32_t unreported, reads_unreported;
	struct rdmux_returns returns;

	uint32_t first, queued;
	uint32_t stride;
	uint8_t *ring;
	struct rdmux_list loans; /* under --check and the engine lock */
	struct rdmux_turns turns;
	struct rdmux_list backlog;
};

/* The callbacks of every channel of a QP. */
extern const struct rdmux_channel_ops rdmux_send_channel_ops;

int rdmux_send_queue_init(struct rdmux_send_queue *queue, struct ibv_pd *pd,
			  const struct ibv_qp_cap *cap, bool signal_all);
void rdmux_send_queue_destroy(struct rdmux_send_queue *queue);

/* Adds an entry at the end, for the caller to fill in and then post on a channel or finish. */
struct rdmux_send_entry *rdmux_send_queue_append(struct rdmux_send_queue *queue);

/* The queue must have an entry. */
struct rdmux_send_entry *rdmux_send_queue_oldest(const struct rdmux_send_queue *queue);

static inline uint32_t *rdmux_send_entry_lkeys(struct rdmux_send_entry *entry)
{
	return (uint32_t *)(void *)&entry->iov[entry->request.iov_count];
}

/* The entry needs no channel. If it has failed, the QP stops when its turn comes. */
void rdmux_send_finish(struct rdmux_qp *qp, struct rdmux_send_entry *entry,
		       enum ibv_wc_status status);

/* The oldest request has ended, and has no entry or no longer has one. */
void rdmux_send_retire(struct rdmux_qp *qp, const struct rdmux_send_outcome *outcome);

/* How many of its entries will make no completion if they succeed? */
uint32_t rdmux_send_queue_unsignalled(const struct rdmux_send_queue *queue);

/* Has the oldest request failed? */
bool rdmux_send_queue_failed(const struct rdmux_send_queue *queue);

/* With the channels closed: completes every entry in error. */
void rdmux_send_queue_flush(struct rdmux_qp *qp);

/* With the channels closed and the CQ purged: forgets every request. */
void rdmux_send_queue_reset(struct rdmux_send_queue *queue);

#endif
