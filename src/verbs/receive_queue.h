/*
 * receive_queue.h: posted receives, of one QP or of an SRQ.
 *
 * Threading: posting takes the queue's own lock and nothing else. Everything that takes receives
 *            off the queue runs under the engine lock, so the two sides share only an index.
 */
#ifndef RDMUX_VERBS_RECEIVE_QUEUE_H
#define RDMUX_VERBS_RECEIVE_QUEUE_H

#include <infiniband/verbs.h>

#include "verbs/cq.h"
#include "verbs/device.h"

struct rdmux_receive_queue {
	struct rdmux_lock lock;
	uint32_t depth, max_sge;
	uint32_t domain; /* of the lkeys */
	uint32_t mask, stride;
	uint8_t *ring;
	_Atomic uint32_t posted;
	struct rdmux_returns returns;

	uint32_t taken;
	struct rdmux_list put_back; /* receives that come before those in the ring */
};

/* A receive that has left the ring: messages may finish in any order, and the ring moves on. */
struct rdmux_receive {
	struct rdmux_list node;
	uint64_t wr_id;
	uint32_t sge_count;
	uint32_t sges_in_use; /* by the message that is landing */
	struct ibv_sge sges[RDMUX_MAX_SGE];
};

int rdmux_receive_queue_init(struct rdmux_receive_queue *queue, struct ibv_pd *pd, uint32_t depth,
			     uint32_t max_sge);

/* No lock. */
void rdmux_receive_queue_destroy(struct rdmux_receive_queue *queue);

/* No lock. Explains a refusal on behalf of @call. */
int rdmux_receive_queue_post(struct rdmux_receive_queue *queue, struct ibv_recv_wr *wr,
			     struct ibv_recv_wr **bad_wr, const char *call);

/* Hold the engine lock for the rest. How many receives wait in the ring? */
uint32_t rdmux_receive_queue_count(const struct rdmux_receive_queue *queue);

/* The oldest receive, on no list, or NULL. It ends in one of the two calls that follow. */
struct rdmux_receive *rdmux_receive_take(struct rdmux_receive_queue *queue);
void rdmux_receive_put_back(struct rdmux_receive_queue *queue, struct rdmux_receive *receive);
void rdmux_receive_finish(struct rdmux_receive *receive);

/* Forgets all receives. No CQ may hold a completion of the queue's. */
void rdmux_receive_queue_reset(struct rdmux_receive_queue *queue);

#endif
