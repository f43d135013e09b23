/* drain.c: the SQD state. */
#include <errno.h>

#include "verbs/fixture/fixture.h"

static void drain(struct qp *qp)
{
	qp->attr.en_sqd_async_notify = 1;
	assert_int_equal(qp_modify(qp, IBV_QPS_SQD, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
}

static void resume(struct qp *qp)
{
	assert_int_equal(qp_modify(qp, IBV_QPS_RTS, IBV_QP_STATE), 0);
}

static void requests_wait_in_sqd_while_receives_go_on(void **state)
{
	struct pair pair = pair_connect(type_under_test(state));
	size_t header = pair.a.type == IBV_QPT_UD ? GRH_BYTES : 0;
	struct buffer source = buffer_new(pair.a.node, 3 * KIB);
	struct buffer target = buffer_new(pair.b.node, 3 * KIB);

	qp_move(&pair.a, IBV_QPS_SQD);
	expect_working(&pair.b, &pair.a);
	for (int id = 0; id < 3; id++) {
		buffer_fill(buffer_slice(source, id * KIB, 500), 1 + id);
		post_receive(&pair.b, id, buffer_slice(target, id * KIB, KIB));
		post_send(&pair.a, id, buffer_slice(source, id * KIB, 500));
	}
	pause_microseconds(A_WHILE);
	expect_no_completion(&pair.a);
	expect_no_completion(&pair.b);
	assert_false(node_has_event(pair.a.node));
	resume(&pair.a);
	for (int id = 0; id < 3; id++) {
		expect_send(&pair.a, id, IBV_WC_SUCCESS);
		expect_receive(&pair.b, id, IBV_WC_SUCCESS);
		expect_pattern(buffer_slice(target, id * KIB + header, 500), 1 + id);
	}
}

static void the_event_comes_once_what_had_started_has_completed(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer source = buffer_new(pair.a.node, KIB), target = buffer_new(pair.b.node, KIB);

	/* There is no receive for it yet. */
	post_send(&pair.a, 1, source);
	drain(&pair.a);
	post_write(&pair.a, 2, source, target);
	assert_true(qp_query(&pair.a).sq_draining);
	assert_false(node_has_event(pair.a.node));
	assert_int_equal(qp_modify(&pair.a, IBV_QPS_SQD, IBV_QP_STATE | IBV_QP_TIMEOUT), EINVAL);
	post_receive(&pair.b, 1, target);
	expect_event(pair.a.node, IBV_EVENT_SQ_DRAINED);
	expect_send(&pair.a, 1, IBV_WC_SUCCESS);
	expect_no_completion(&pair.a);
	assert_false(qp_query(&pair.a).sq_draining);
	resume(&pair.a);
	expect_send(&pair.a, 2, IBV_WC_SUCCESS);
	assert_false(node_has_event(pair.a.node));
}

static void attributes_changed_while_drained_take_effect(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);

	expect_working(&pair.a, &pair.b);
	drain(&pair.a);
	expect_event(pair.a.node, IBV_EVENT_SQ_DRAINED);
	pair.a.attr.rnr_retry = 0;
	assert_int_equal(qp_modify(&pair.a, IBV_QPS_SQD, IBV_QP_STATE | IBV_QP_RNR_RETRY), 0);
	resume(&pair.a);
	expect_working(&pair.a, &pair.b);
	expect_outcome(&pair.a, (struct work){ .opcode = IBV_WR_SEND }, IBV_WC_RNR_RETRY_EXC_ERR);
}

static void held_requests_fill_the_queue_and_are_flushed_in_order(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct work send = { .opcode = IBV_WR_SEND };

	post(&pair.a, send);
	qp_move(&pair.a, IBV_QPS_SQD);
	for (send.id = 1; send.id < QP_DEPTH; send.id++)
		post(&pair.a, send);
	assert_int_equal(try_post(&pair.a, send), ENOMEM);
	qp_move(&pair.a, IBV_QPS_ERR);
	for (int id = 0; id < QP_DEPTH; id++)
		expect_send(&pair.a, id, IBV_WC_WR_FLUSH_ERR);
}

static void a_reset_forgets_held_requests(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);

	qp_move(&pair.a, IBV_QPS_SQD);
	post(&pair.a, (struct work){ .opcode = IBV_WR_SEND });
	qp_move(&pair.a, IBV_QPS_RESET);
	qp_move(&pair.a, IBV_QPS_RTS);
	expect_working(&pair.a, &pair.b);
	expect_no_completion(&pair.a);
}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST_TYPE(requests_wait_in_sqd_while_receives_go_on, RC),
		TEST_TYPE(requests_wait_in_sqd_while_receives_go_on, UC),
		TEST_TYPE(requests_wait_in_sqd_while_receives_go_on, UD),
		TEST(the_event_comes_once_what_had_started_has_completed),
		TEST(attributes_changed_while_drained_take_effect),
		TEST(held_requests_fill_the_queue_and_are_flushed_in_order),
		TEST(a_reset_forgets_held_requests),
	};

	return run_tests_apart(tests, argv);
}
