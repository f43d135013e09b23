/*
 * journal.c: copies numbered records into a journal with RDMA writes. It has a bug, which
 * docs/debugging.md finds. To stay short, its one QP is connected to itself.
 */
#include <err.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>

#define RECORDS 64
#define BATCH 16 /* one write in this many is signalled */
#ifndef SLOTS
#define SLOTS 8
#endif

static struct {
	uint64_t staging[SLOTS], journal[RECORDS];
} memory;

static void need(int success, const char *what)
{
	if (!success)
		err(EXIT_FAILURE, "%s", what);
}

static struct ibv_qp *connect_to_self(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .cap = { BATCH, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};
	struct ibv_qp *qp = ibv_create_qp(pd, &init);
	struct ibv_port_attr port;

	need(qp && !ibv_query_port(pd->context, 1, &port), "making a QP");

	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num,
		.ah_attr = { .dlid = port.lid, .port_num = 1 },
	};
	const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT |
				IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY,
	};

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		need(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]), "connecting");
	return qp;
}

static void append(struct ibv_qp *qp, const struct ibv_mr *mr, unsigned number)
{
	uint64_t *slot = &memory.staging[number % SLOTS];
	struct ibv_send_wr *refused, wr = {
		.wr_id = number,
		.sg_list = &(struct ibv_sge){ (uintptr_t)slot, sizeof(*slot), mr->lkey },
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = number % BATCH ? 0 : IBV_SEND_SIGNALED,
		.wr.rdma = { (uintptr_t)&memory.journal[number - 1], mr->rkey },
	};
	struct ibv_wc wc;

	*slot = number;
	need(!ibv_post_send(qp, &wr, &refused), "posting");
	if (!wr.send_flags)
		return;
	while (!ibv_poll_cq(qp->send_cq, 1, &wc))
		continue;
	need(wc.status == IBV_WC_SUCCESS, "writing");
}

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	need(devices && devices[0], "finding a device");

	struct ibv_context *context = ibv_open_device(devices[0]);

	need(context != NULL, "opening the device");

	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, BATCH, NULL, NULL, 0);

	need(pd && cq, "making a PD and a CQ");

	struct ibv_qp *qp = connect_to_self(pd, cq);
	struct ibv_mr *mr = ibv_reg_mr(pd, &memory, sizeof(memory),
				       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	unsigned right = 0;

	need(mr != NULL, "registering");
	for (unsigned number = 1; number <= RECORDS; number++)
		append(qp, mr, number);
	for (unsigned number = 1; number <= RECORDS; number++)
		right += memory.journal[number - 1] == number;
	printf("%u of %u records are right\n", right, RECORDS);

	ibv_destroy_qp(qp);
	ibv_destroy_cq(cq);
	ibv_dereg_mr(mr);
	ibv_dealloc_pd(pd);
	ibv_close_device(context);
	ibv_free_device_list(devices);
	return 0;
}
