/* post.h: what the calls that post send requests have in common. */
#ifndef RDMUX_VERBS_POST_POST_H
#define RDMUX_VERBS_POST_POST_H

#include "runtime/engine.h"
#include "verbs/qp/qp.h"

static inline void rdmux_post_lock(struct rdmux_qp *qp, unsigned others)
{
	if (rdmux_unlikely(others) && others & RDMUX_POST_LOCK_BATCH)
		rdmux_lock(&qp->batch.lock);
	if (rdmux_unlikely(others) && others & RDMUX_POST_LOCK_ENGINE)
		rdmux_engine_lock();
	rdmux_lock(&qp->lock);
}

static inline void rdmux_post_unlock(struct rdmux_qp *qp, unsigned others)
{
	rdmux_unlock(&qp->lock);
	if (rdmux_unlikely(others) && others & RDMUX_POST_LOCK_ENGINE)
		rdmux_engine_unlock();
	if (rdmux_unlikely(others) && others & RDMUX_POST_LOCK_BATCH)
		rdmux_unlock(&qp->batch.lock);
}

/* Hold those locks for the rest. Can the QP take @count more requests of a kind that it has? */
static inline bool rdmux_post_has_room(const struct rdmux_qp *qp, uint32_t count)
{
	return count <= qp->sends.depth - rdmux_send_slots_in_use(&qp->sends) &&
	       !rdmux_qp_inherited(qp);
}

static inline bool rdmux_post_has_opcode(uint32_t opcodes, uint32_t opcode)
{
	return opcode < RDMUX_OPCODES && opcodes >> opcode & 1;
}

/* Says on behalf of @call why @count requests, of which one has @shape, were not posted. */
RDMUX_COLD int rdmux_post_refuse(const struct rdmux_qp *qp, uint32_t count,
				 struct rdmux_wr_shape shape, const char *call);

struct rdmux_dc_address {
	struct ibv_ah *ah;
	uint32_t target;
	uint64_t key;
};

/* Posts one request of a list. @dc is NULL unless the call has a place for that. */
int rdmux_post_one(struct rdmux_qp *qp, const struct ibv_send_wr *wr,
		   const struct rdmux_dc_address *dc, const char *call);
/* Posts a NOP, or the bind of @mw, a window of type 1. */
int rdmux_post_local(struct rdmux_qp *qp, uint32_t opcode, uint64_t wr_id, uint32_t flags,
		     struct ibv_mw *mw, const struct ibv_mw_bind_info *info, const char *call);

/* Posts @count WQEs, from @first on. */
RDMUX_APART void rdmux_post_submit(struct rdmux_qp *qp, struct rdmux_wqe *first, uint32_t count,
				   const char *call);

/* batch.c. Gives the QP, whose send queue exists, its ibv_wr_* operations. */
void rdmux_batch_init(struct rdmux_qp *qp);

/* Within a batch. Says where its newest request goes. */
void rdmux_batch_address(struct rdmux_qp *qp, struct ibv_ah *ah, uint32_t qp_number,
			 uint64_t token);

/* The context's operations. */
int rdmux_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int rdmux_post_receive(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int rdmux_window_bind(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind);

#endif
