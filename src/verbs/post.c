/* post.c: ibv_post_send and ibv_post_recv. */
#include "init/engine.h"
#include "verbs/qp.h"
#include "verbs/responder.h"
#include "verbs/result.h"
#include "verbs/window.h"
#include "verbs/work.h"

void rdmux_post_translate(const struct rdmux_qp *qp, const struct ibv_send_wr *wr,
			  struct rdmux_work *work)
{
	work->wr_id = wr->wr_id;
	work->opcode = wr->opcode;
	work->flags = wr->send_flags;
	work->sges = wr->sg_list;
	work->sge_count = wr->num_sge;
	work->immediate = wr->imm_data;
	work->route = NULL;
	work->remote_qp = wr->qp_type.xrc.remote_srqn;
	if (qp->type->service == RDMUX_SERVICE_UD) {
		rdmux_work_address(work, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
	} else if (wr->opcode <= IBV_WR_RDMA_READ) {
		work->remote_address = wr->wr.rdma.remote_addr;
		work->rkey = wr->wr.rdma.rkey;
	} else if (wr->opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD) {
		work->remote_address = wr->wr.atomic.remote_addr;
		work->rkey = wr->wr.atomic.rkey;
		work->operands[0] = wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP
					    ? wr->wr.atomic.swap
					    : wr->wr.atomic.compare_add;
		work->operands[1] = wr->wr.atomic.compare_add;
	} else if (wr->opcode == IBV_WR_BIND_MW) {
		rdmux_window_describe_bind(work, IBV_MW_TYPE_2, wr->bind_mw.mw, wr->bind_mw.rkey,
					   &wr->bind_mw.bind_info);
	} else if (wr->opcode == IBV_WR_LOCAL_INV) {
		work->sge_count = 0;
	}
}

RDMUX_FLAT int rdmux_post_send(struct ibv_qp *ibv_qp, struct ibv_send_wr *wr,
			       struct ibv_send_wr **bad_wr)
{
	struct rdmux_qp *qp = rdmux_qp(ibv_qp);
	int err = 0;

	if (wr && wr->opcode == IBV_WR_SEND)
		rdmux_channel_expect_send(&qp->channel);
	else if (wr && wr->opcode == IBV_WR_RDMA_WRITE)
		rdmux_channel_expect_write(&qp->channel, wr->wr.rdma.remote_addr);
	rdmux_lock(&qp->lock);
	for (; wr; wr = wr->next) {
		struct rdmux_work work;

		rdmux_post_translate(qp, wr, &work);
		err = rdmux_work_post(qp, &work, 1, "ibv_post_send");
		if (rdmux_unlikely(err)) {
			*bad_wr = wr;
			break;
		}
	}
	rdmux_unlock(&qp->lock);
	return rdmux_as_errno(err);
}

static int check_receiver(const struct rdmux_qp *qp)
{
	if (rdmux_qp_inherited(qp))
		return rdmux_qp_refuse_inherited(qp, "ibv_post_recv");
	if (qp->type->sends_only)
		return rdmux_refusal(EINVAL,
				     "ibv_post_recv: QP %#x is of type %s, which only sends",
				     qp->ibv.qp_num, qp->type->name);
	if (qp->ibv.srq || qp->type->hidden)
		return rdmux_refusal(
			EINVAL, "ibv_post_recv: QP %#x receives into an SRQ; use ibv_post_srq_recv",
			qp->ibv.qp_num);
	if (rdmux_qp_state(qp) == IBV_QPS_RESET)
		return rdmux_refusal(EINVAL,
				     "ibv_post_recv: QP %#x is in RESET; move it to INIT first",
				     qp->ibv.qp_num);
	return 0;
}

RDMUX_FLAT int rdmux_post_receive(struct ibv_qp *ibv_qp, struct ibv_recv_wr *wr,
				  struct ibv_recv_wr **bad_wr)
{
	struct rdmux_qp *qp = rdmux_qp(ibv_qp);
	int err = check_receiver(qp);

	if (rdmux_unlikely(err)) {
		*bad_wr = wr;
		return rdmux_as_errno(err);
	}
	err = rdmux_receive_queue_post(qp->receives, wr, bad_wr, "ibv_post_recv");

	/* A flush passes through the queue's lock: either it saw these receives, or we see ERR. */
	if (rdmux_unlikely(rdmux_qp_state(qp) == IBV_QPS_ERR)) {
		rdmux_engine_lock();
		if (rdmux_qp_state(qp) == IBV_QPS_ERR)
			rdmux_responder_flush(qp);
		rdmux_engine_unlock();
	}
	return rdmux_as_errno(err);
}
