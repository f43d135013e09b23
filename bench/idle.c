/*
 * usage: idle [verbs]
 *
 * Sleeps, then prints the share of a core that it used meanwhile, and its resident bytes. With
 * "verbs" it first sends one message between two queue pairs, so that all of rdmux has started.
 */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "require.h"
#include "util/clock.h"

#define SETTLE_MICROSECONDS 300000
#define MEASURE_MICROSECONDS 500000

static struct ibv_qp *create_queue_pair(struct ibv_pd *domain, struct ibv_cq *completions)
{
	struct ibv_qp_init_attr wanted = {
		.send_cq = completions,
		.recv_cq = completions,
		.cap = { .max_send_wr = 128,
			 .max_recv_wr = 128,
			 .max_send_sge = 1,
			 .max_recv_sge = 1 },
		.qp_type = IBV_QPT_RC,
	};
	struct ibv_qp *qp = ibv_create_qp(domain, &wanted);

	REQUIRE(qp);
	return qp;
}

static void connect_queue_pair(struct ibv_qp *qp, const struct ibv_qp *peer)
{
	struct ibv_port_attr port;

	REQUIRE(!ibv_query_port(qp->context, 1, &port));

	struct ibv_qp_attr attributes = {
		.qp_state = IBV_QPS_INIT,
		.port_num = 1,
		.path_mtu = port.active_mtu,
		.dest_qp_num = peer->qp_num,
		.ah_attr = { .dlid = port.lid, .port_num = 1 },
		.timeout = 14,
		.retry_cnt = 7,
	};

	REQUIRE(!ibv_modify_qp(qp, &attributes,
			       IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
				       IBV_QP_ACCESS_FLAGS));
	attributes.qp_state = IBV_QPS_RTR;
	REQUIRE(!ibv_modify_qp(qp, &attributes,
			       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				       IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				       IBV_QP_MIN_RNR_TIMER));
	attributes.qp_state = IBV_QPS_RTS;
	REQUIRE(!ibv_modify_qp(qp, &attributes,
			       IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				       IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void send_one_message(struct ibv_qp *sender, struct ibv_qp *receiver)
{
	static uint64_t word;
	struct ibv_mr *region = ibv_reg_mr(sender->pd, &word, sizeof(word), IBV_ACCESS_LOCAL_WRITE);

	REQUIRE(region);

	struct ibv_sge piece = { (uintptr_t)&word, sizeof(word), region->lkey };
	struct ibv_recv_wr receive = { .sg_list = &piece, .num_sge = 1 }, *bad_receive;
	struct ibv_send_wr send = { .sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_SEND },
			   *bad_send;
	struct ibv_wc completion = { .status = IBV_WC_GENERAL_ERR };

	REQUIRE(!ibv_post_recv(receiver, &receive, &bad_receive));
	REQUIRE(!ibv_post_send(sender, &send, &bad_send));
	while (!ibv_poll_cq(receiver->recv_cq, 1, &completion))
		;
	REQUIRE(completion.status == IBV_WC_SUCCESS);
}

static void use_verbs(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;
	struct ibv_pd *domain;
	struct ibv_cq *completions;

	REQUIRE(devices && devices[0]);
	REQUIRE(context = ibv_open_device(devices[0]));
	REQUIRE(domain = ibv_alloc_pd(context));
	REQUIRE(completions = ibv_create_cq(context, 512, NULL, NULL, 0));

	struct ibv_qp *sender = create_queue_pair(domain, completions);
	struct ibv_qp *receiver = create_queue_pair(domain, completions);

	connect_queue_pair(sender, receiver);
	connect_queue_pair(receiver, sender);
	send_one_message(sender, receiver);
}

/* Counted from the page tables; the figure in statm is only approximate. */
static unsigned long resident_bytes(void)
{
	FILE *file = fopen("/proc/self/smaps_rollup", "re");
	char line[128] = "";

	REQUIRE(file);
	while (strncmp(line, "Rss:", 4))
		REQUIRE(fgets(line, sizeof(line), file));
	fclose(file);
	return strtoul(line + 4, NULL, 10) * 1024;
}

int main(int argc, char **argv)
{
	if (argc > 1)
		use_verbs();
	usleep(SETTLE_MICROSECONDS);

	clock_t used_before = clock();
	uint64_t start = rdmux_now();

	usleep(MEASURE_MICROSECONDS);

	double used = (double)(clock() - used_before) / CLOCKS_PER_SEC;

	printf("%.6g %lu\n", used * RDMUX_SECOND / (double)(rdmux_now() - start), resident_bytes());
	return 0;
}
