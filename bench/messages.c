/* messages.c: the rate of short RC sends, by the way they are posted and the company they keep. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "bare/bare.h"
#include "queue_pair.h"
#include "require.h"
#include "util/clock.h"

#define WINDOW 32
#define BUSY_QUEUE_PAIRS 1000
#define WAITING_QUEUE_PAIRS 10000
/* A send among those may take milliseconds. */
#define LONGEST_RUN (RDMUX_SECOND / 2)

struct style {
	bool immediate, builds, srq;
	unsigned queue_pairs;
};

/* Senders and receivers are in one thread, so that a second thread has a core to itself. */
struct flow {
	struct style style;
	uint64_t count;
	struct ibv_pd *domain;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_qp **senders, **receivers;
	struct ibv_sge buffer;
	pthread_barrier_t *start;
	double seconds; /* for one message */
};

static struct ibv_qp *create(const struct flow *flow, unsigned depth)
{
	struct ibv_qp_init_attr_ex wanted = {
		.send_cq = flow->cq,
		.recv_cq = flow->cq,
		.srq = flow->srq,
		.cap = { depth, depth, 1, 1, 0 },
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD |
			     (flow->style.builds ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = flow->domain,
		.send_ops_flags = IBV_QP_EX_WITH_SEND,
	};
	struct ibv_qp *qp;

	REQUIRE(qp = ibv_create_qp_ex(flow->domain->context, &wanted));
	return qp;
}

static struct flow flow_open(struct bare_job job, struct style style, unsigned depth)
{
	struct flow flow = { .style = style, .count = job.count, .domain = open_domain() };
	struct ibv_srq_init_attr shared = { .attr = { .max_wr = WINDOW, .max_sge = 1 } };
	struct ibv_mr *region;

	REQUIRE(flow.cq = ibv_create_cq(flow.domain->context, 2 * WINDOW, NULL, NULL, 0));
	REQUIRE(!style.srq || (flow.srq = ibv_create_srq(flow.domain, &shared)));
	REQUIRE(region = ibv_reg_mr(flow.domain, bare_map(job.size, MAP_PRIVATE), job.size,
				    IBV_ACCESS_LOCAL_WRITE));
	flow.buffer = (struct ibv_sge){ (uintptr_t)region->addr, job.size, region->lkey };
	REQUIRE(flow.senders = calloc(2 * (size_t)style.queue_pairs, sizeof(struct ibv_qp *)));
	flow.receivers = flow.senders + style.queue_pairs;
	for (unsigned i = 0; i < style.queue_pairs; i++) {
		flow.senders[i] = create(&flow, depth);
		flow.receivers[i] = create(&flow, depth);
		connect_queue_pair(flow.senders[i], flow.receivers[i]->qp_num);
		connect_queue_pair(flow.receivers[i], flow.senders[i]->qp_num);
	}
	return flow;
}

static void post_receive(struct flow *flow, struct ibv_qp *qp)
{
	struct ibv_recv_wr *refused, request = { .sg_list = &flow->buffer, .num_sge = 1 };

	REQUIRE(!(flow->srq ? ibv_post_srq_recv(flow->srq, &request, &refused)
			    : ibv_post_recv(qp, &request, &refused)));
}

static void post_send(struct flow *flow, struct ibv_qp *qp)
{
	if (flow->style.builds) {
		struct ibv_qp_ex *builder = ibv_qp_to_qp_ex(qp);

		ibv_wr_start(builder);
		builder->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_send(builder);
		ibv_wr_set_sge(builder, flow->buffer.lkey, flow->buffer.addr, flow->buffer.length);
		REQUIRE(!ibv_wr_complete(builder));
		return;
	}

	struct ibv_send_wr *refused, request = {
		.sg_list = &flow->buffer,
		.num_sge = 1,
		.opcode = flow->style.immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED,
	};

	REQUIRE(!ibv_post_send(qp, &request, &refused));
}

static void move_window(struct flow *flow, unsigned *turn)
{
	struct ibv_wc completions[2 * WINDOW];

	for (int i = 0; i < WINDOW; i++) {
		post_receive(flow, flow->receivers[*turn]);
		post_send(flow, flow->senders[*turn]);
		*turn = *turn + 1 < flow->style.queue_pairs ? *turn + 1 : 0;
	}
	for (int left = 2 * WINDOW, found; left; left -= found) {
		found = ibv_poll_cq(flow->cq, left, completions);
		REQUIRE(!found || (found > 0 && completions[found - 1].status == IBV_WC_SUCCESS));
	}
}

static void flow_run(struct flow *flow)
{
	uint64_t sent = 0;
	unsigned turn = 0;

	do
		move_window(flow, &turn);
	while (turn >= WINDOW);
	if (flow->start)
		pthread_barrier_wait(flow->start);

	uint64_t start = rdmux_now();

	for (; sent < flow->count && rdmux_now() - start < LONGEST_RUN; sent += WINDOW)
		move_window(flow, &turn);
	flow->seconds = bare_seconds_since(start) / (double)sent;
	free(flow->senders);
}

static double in_style(struct bare_job job, struct style style)
{
	struct flow flow = flow_open(job, style, WINDOW);

	flow_run(&flow);
	return flow.seconds;
}

static double plain(struct bare_job job)
{
	return in_style(job, (struct style){ .queue_pairs = 1 });
}

static double with_immediate(struct bare_job job)
{
	return in_style(job, (struct style){ .immediate = true, .queue_pairs = 1 });
}

static double built(struct bare_job job)
{
	return in_style(job, (struct style){ .builds = true, .queue_pairs = 1 });
}

static double into_srq(struct bare_job job)
{
	return in_style(job, (struct style){ .srq = true, .queue_pairs = 1 });
}

static double in_turn(struct bare_job job)
{
	return in_style(job, (struct style){ .queue_pairs = BUSY_QUEUE_PAIRS });
}

/* Each is connected to itself, and has a send for which it has no receive. */
static double beside_waiting(struct bare_job job)
{
	struct flow waiting = flow_open(job, (struct style){ .queue_pairs = 1 }, 1);

	for (int i = 0; i < WAITING_QUEUE_PAIRS; i++) {
		struct ibv_qp *qp = create(&waiting, 1);

		connect_queue_pair(qp, qp->qp_num);
		post_send(&waiting, qp);
	}
	free(waiting.senders);
	return plain(job);
}

static void *run_on_peer_core(void *flow)
{
	bare_go_to_peer_core();
	flow_run(flow);
	return NULL;
}

static double two_threads(struct bare_job job)
{
	const struct style style = { .queue_pairs = 1 };
	struct flow ours = flow_open(job, style, WINDOW), theirs = flow_open(job, style, WINDOW);
	pthread_barrier_t start;
	pthread_t thread;

	ours.start = theirs.start = &start;
	REQUIRE(!pthread_barrier_init(&start, NULL, 2));
	REQUIRE(!pthread_create(&thread, NULL, run_on_peer_core, &theirs));
	flow_run(&ours);
	pthread_join(thread, NULL);
	return 1 / (1 / ours.seconds + 1 / theirs.seconds);
}

const struct bare_measurement bare_measurements[] = {
	{ "plain", plain },
	{ "immediate", with_immediate },
	{ "built", built },
	{ "srq", into_srq },
	{ "in-turn", in_turn },
	{ "beside-waiting", beside_waiting },
	{ "two-threads", two_threads },
	{ NULL, NULL },
};
