/* leaks.c: connections that have come and gone leave nothing behind. */
#include "verbs/fixture/fixture.h"
#include "verbs/fixture/usage.h"

/* These make the tables that later rounds use again. */
#define WARM_UP_ROUNDS 8
/* Less than a round would lose with any one object or link, over all the rounds. */
#define HEAP_SLACK (8 * KIB)

static void expect_usage_returns_to(struct usage before)
{
	wait_until(usage_is_within(usage_now(), before, HEAP_SLACK));
}

static void release_qp(const struct qp *qp)
{
	qp_destroy(qp);
	node_release(qp->node, qp->send_cq);
	node_release(qp->node, qp->recv_cq);
}

/* Connects, moves bytes both ways through new regions, and destroys this side's objects. */
static void visit(struct buffer memory, struct buffer remote)
{
	struct pair pair = pair_between(memory.node, remote.node, IBV_QPT_RC);
	struct buffer local = buffer_register(memory, ACCESS_ALL);

	post_receive(&pair.b, 1, remote);
	expect_outcome(&pair.a, work_of(IBV_WR_SEND, local, remote), IBV_WC_SUCCESS);
	expect_outcome(&pair.a, work_of(IBV_WR_RDMA_READ, local, remote), IBV_WC_SUCCESS);
	expect_outcome(&pair.b, work_of(IBV_WR_RDMA_WRITE, remote, local), IBV_WC_SUCCESS);
	/* This one is still waiting for a receive when the QP goes. */
	post_send(&pair.a, 1, local);
	release_qp(&pair.a);
	buffer_deregister(local);
}

static void peers_that_exit_or_die_leave_nothing(void **state)
{
	struct buffer memory = buffer_new(node_here(), 64 * KIB);
	struct usage before = { 0 };

	for (int round = 0; round < WARM_UP_ROUNDS + 40; round++) {
		struct node *node = node_fork();

		visit(memory, buffer_new(node, memory.length));
		if (round % 2)
			node_kill(node);
		else
			node_end(node);
		if (round < WARM_UP_ROUNDS)
			before = usage_now();
	}
	expect_usage_returns_to(before);
}

static void qps_and_regions_leave_nothing(void **state)
{
	struct buffer remote = buffer_new(node_peer(), 16 * KIB);
	struct buffer memory = buffer_new(node_here(), remote.length);
	struct usage before = { 0 };

	buffer_deregister(memory);
	for (int round = 0; round < WARM_UP_ROUNDS + 100; round++) {
		visit(memory, remote);
		if (round < WARM_UP_ROUNDS)
			before = usage_now();
	}
	expect_usage_returns_to(before);
}

static void devices_and_channels_leave_nothing(void **state)
{
	struct ibv_device *device = node_here()->context->device;
	struct usage before = { 0 };

	for (int round = 0; round < WARM_UP_ROUNDS + 200; round++) {
		struct ibv_context *context = ibv_open_device(device);

		assert_non_null(context);
		assert_int_equal(ibv_destroy_comp_channel(ibv_create_comp_channel(context)), 0);
		assert_int_equal(ibv_close_device(context), 0);
		if (round < WARM_UP_ROUNDS)
			before = usage_now();
	}
	expect_usage_returns_to(before);
}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST(peers_that_exit_or_die_leave_nothing),
		TEST(qps_and_regions_leave_nothing),
		TEST(devices_and_channels_leave_nothing),
	};

	return run_tests_apart(tests, argv);
}
