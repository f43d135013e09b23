/* queues.c: resizing a CQ, and the times of its completions. */
#include <errno.h>
#include <time.h>

#include "verbs/fixture/fixture.h"

/* A QP in ERR, whose receives complete as they are posted. */
static struct qp flushing_into(struct ibv_cq *cq)
{
	struct ibv_qp_init_attr_ex init = qp_defaults(IBV_QPT_RC);

	init.recv_cq = cq;

	struct qp qp = qp_create(node_here(), init);

	qp_move(&qp, IBV_QPS_INIT);
	qp_move(&qp, IBV_QPS_ERR);
	return qp;
}

static void complete(const struct qp *qp, uint64_t id)
{
	assert_int_equal(try_post_receive(qp, (struct work){ .id = id }), 0);
}

static void any_resizing_keeps_the_waiting_completions_in_order(void **state)
{
	struct ibv_cq *cq = cq_new(node_here(), 1, NULL);
	struct qp qp = flushing_into(cq);
	int pushed = 0, polled = 0;

	for (int round = 0; round < 300; round++) {
		int size = 1 + (int)random_below(30), before = cq->cqe;
		bool fits = size >= pushed - polled;

		assert_int_equal(ibv_resize_cq(cq, size), fits ? 0 : EINVAL);
		assert_true(fits ? cq->cqe >= size : cq->cqe == before);
		for (uint64_t n = random_below(pushed - polled + 1); n; n--)
			expect_receive(&qp, polled++, IBV_WC_WR_FLUSH_ERR);
		for (uint64_t n = random_below(cq->cqe - (pushed - polled) + 1); n; n--)
			complete(&qp, pushed++);
	}
	assert_int_equal(ibv_resize_cq(cq, 0), EINVAL);
	assert_false(node_has_event(node_here()));
}

static uint64_t device_clock(void)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	assert_int_equal(ibv_query_rt_values_ex(node_here()->context, &values), 0);
	return values.raw_clock.tv_nsec;
}

static void a_timestamp_is_that_of_the_completion_through_purging_and_resizing(void **state)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = 7,
		.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
			    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
	};
	struct ibv_cq_ex *cq = ibv_create_cq_ex(node_here()->context, &attr);
	struct qp qp = flushing_into(cq_keep(ibv_cq_ex_to_cq(cq))),
		  other = flushing_into(qp.recv_cq);
	time_t start = time(NULL);
	uint64_t clocks[4] = { device_clock() };

	for (int id = 0; id < 3; id++) {
		complete(&other, id);
		clocks[id] = device_clock();
		complete(&qp, id);
	}
	clocks[3] = device_clock();
	qp_destroy(&other);
	assert_int_equal(ibv_resize_cq(qp.recv_cq, 100), 0);
	for (int id = 0; id < 3; id++) {
		assert_int_equal(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }), 0);
		assert_in_range(ibv_wc_read_completion_ts(cq), clocks[id], clocks[id + 1]);
		assert_in_range(ibv_wc_read_completion_wallclock_ns(cq) / 1000000000, start - 60,
				time(NULL) + 60);
		ibv_end_poll(cq);
	}
}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST(any_resizing_keeps_the_waiting_completions_in_order),
		TEST(a_timestamp_is_that_of_the_completion_through_purging_and_resizing),
	};

	return run_tests_apart(tests, argv);
}
