#include <err.h>

#include "stress/journey.h"
#include "stress/rc.h"

struct objects {
	const struct journey *journey;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	struct ibv_qp *qps[2];
};

static bool make(struct objects *o)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC,
					 .sq_sig_all = 1,
					 .cap = { 4, 4, 1, 1, 0 } };

	if (!(o->context = rc_open_device()) || !(o->pd = ibv_alloc_pd(o->context)) ||
	    !(o->channel = ibv_create_comp_channel(o->context)) ||
	    !(o->cq = ibv_create_cq(o->context, 16, NULL, o->channel, 0)) ||
	    !(o->mr = ibv_reg_mr(o->pd, o->journey->memory, JOURNEY_BYTES, RC_ACCESS)))
		return false;
	init.send_cq = init.recv_cq = o->cq;
	for (int i = 0; i < 2; i++)
		if (!(o->qps[i] = ibv_create_qp(o->pd, &init)))
			return false;
	for (int i = 0; i < 2; i++)
		if (rc_connect(o->qps[i], 0,
			       (struct rc_address){ rc_lid(o->context), o->qps[!i]->qp_num, 0 }))
			return false;
	return !ibv_req_notify_cq(o->cq, 0);
}

static bool succeeds(const struct objects *o)
{
	struct ibv_wc wc;

	while (!ibv_poll_cq(o->cq, 1, &wc))
		journey_wait(o->journey);
	return wc.status == IBV_WC_SUCCESS;
}

static bool move(const struct objects *o, enum ibv_wr_opcode opcode, enum part local,
		 enum part remote, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)journey_part(o->journey, local), length, o->mr->lkey };
	struct ibv_send_wr *refused;
	struct ibv_send_wr wr = { .opcode = opcode,
				  .sg_list = &sge,
				  .num_sge = 1,
				  .wr.rdma = { (uintptr_t)journey_part(o->journey, remote),
					       o->mr->rkey } };

	return !ibv_post_send(o->qps[0], &wr, &refused) && succeeds(o);
}

static bool exchange(const struct objects *o, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)journey_part(o->journey, SENT), length, o->mr->lkey };
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *refused;

	/* Bytes that are not initialised may travel too, as padding does. */
	return move(o, IBV_WR_RDMA_WRITE, READ_BACK, SENT, length) &&
	       !ibv_post_recv(o->qps[1], &wr, &refused) &&
	       move(o, IBV_WR_SEND, SOURCE, SENT, length) && succeeds(o) &&
	       move(o, IBV_WR_RDMA_WRITE, SOURCE, WRITTEN, length) &&
	       move(o, IBV_WR_RDMA_READ, READ_BACK, SOURCE, length) &&
	       journey_check(o->journey, length);
}

bool journey_through_verbs(const struct journey *journey)
{
	struct objects o = { .journey = journey };
	bool arrived = make(&o) && exchange(&o, JOURNEY_SHORT) && exchange(&o, JOURNEY_LONG);

	if ((o.qps[0] && ibv_destroy_qp(o.qps[0])) || (o.qps[1] && ibv_destroy_qp(o.qps[1])) ||
	    (o.mr && ibv_dereg_mr(o.mr)) || (o.cq && ibv_destroy_cq(o.cq)) ||
	    (o.channel && ibv_destroy_comp_channel(o.channel)) || (o.pd && ibv_dealloc_pd(o.pd)) ||
	    (o.context && ibv_close_device(o.context)))
		errx(1, "an object cannot be destroyed");
	return arrived;
}
