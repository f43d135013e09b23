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

#include "queue_pair.h"
#include "require.h"
#include "util/clock.h"

#define SETTLE_MICROSECONDS 300000
#define MEASURE_MICROSECONDS 500000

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
	struct ibv_pd *domain = open_domain();
	struct ibv_qp *sender = create_queue_pair(domain), *receiver = create_queue_pair(domain);

	connect_queue_pair(sender, receiver->qp_num);
	connect_queue_pair(receiver, sender->qp_num);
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
