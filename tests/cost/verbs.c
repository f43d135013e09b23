#include <err.h>
#include <stdbool.h>
#include <sys/mman.h>

#include "cost/stepper.h"
#include "stress/rc.h"

#define BYTES 65536

static struct ibv_cq *cq;
static struct ibv_qp *qps[2];
static struct ibv_qp_ex *builder;
static struct ibv_mr *mr;

static void connect_pair(bool builds)
{
	struct ibv_context *context = rc_open_device();
	struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
	uint8_t *bytes =
		mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (!pd || !(cq = ibv_create_cq(context, 2 * ROUND, NULL, NULL, 0)) ||
	    !(mr = ibv_reg_mr(pd, bytes, BYTES, RC_ACCESS)))
		err(1, "cannot open the device");

	struct ibv_qp_init_attr_ex init = {
		.send_cq = cq,
		.recv_cq = cq,
		.qp_type = IBV_QPT_RC,
		.cap = { ROUND, ROUND, 1, 1, 0 },
		.comp_mask = IBV_QP_INIT_ATTR_PD | (builds ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND
	};

	if (!(qps[0] = ibv_create_qp_ex(context, &init)) ||
	    !(qps[1] = ibv_create_qp_ex(context, &init)))
		err(1, "ibv_create_qp");
	for (int i = 0; i < 2; i++)
		if (rc_connect(qps[i], 0,
			       (struct rc_address){ rc_lid(context), qps[!i]->qp_num, 0 }))
			errx(1, "cannot connect");
}

static void prepare(void)
{
	connect_pair(false);
}

static void prepare_to_build(void)
{
	connect_pair(true);
	builder = ibv_qp_to_qp_ex(qps[0]);
	builder->wr_flags = IBV_SEND_SIGNALED;
}

static int build_send(const struct ibv_sge *source)
{
	ibv_wr_start(builder);
	ibv_wr_send(builder);
	ibv_wr_set_sge(builder, source->lkey, source->addr, source->length);
	return ibv_wr_complete(builder);
}

static void run_round(enum ibv_wr_opcode opcode)
{
	bool receives = opcode != IBV_WR_RDMA_WRITE;
	struct ibv_sge source = { (uintptr_t)mr->addr, 8, mr->lkey };
	struct ibv_sge target = { source.addr + BYTES / 2, 8, mr->lkey };
	struct ibv_recv_wr receive = { .sg_list = &target, .num_sge = 1 }, *bad_receive;
	struct ibv_send_wr *bad_send, send = { .sg_list = &source,
					       .num_sge = 1,
					       .opcode = opcode,
					       .send_flags = IBV_SEND_SIGNALED,
					       .wr.rdma = { target.addr, mr->rkey } };
	struct ibv_wc list[2 * ROUND];

	for (int i = 0; i < ROUND; i++)
		if ((receives && ibv_post_recv(qps[1], &receive, &bad_receive)) ||
		    (builder ? build_send(&source) : ibv_post_send(qps[0], &send, &bad_send)))
			errx(1, "cannot post");
	for (int left = receives ? 2 * ROUND : ROUND, count; left; left -= count)
		if ((count = ibv_poll_cq(cq, left, list)) < 0 || (count && list[count - 1].status))
			errx(1, "a request has failed");
}

static void send_round(void)
{
	run_round(IBV_WR_SEND);
}

static void immediate_round(void)
{
	run_round(IBV_WR_SEND_WITH_IMM);
}

static void write_round(void)
{
	run_round(IBV_WR_RDMA_WRITE);
}

const struct workload rc_send = { prepare, send_round };
const struct workload rc_send_with_immediate = { prepare, immediate_round };
const struct workload direct_write = { prepare, write_round };
const struct workload rc_send_built = { prepare_to_build, send_round };
