/* revocation.c: once the call that takes access away has returned, the memory is left alone. */
#include "verbs/fixture/fixture.h"

#define ROUNDS 4

/* The peer streams requests at memory of the test's own process. */
struct siege {
	struct qp target;
	struct buffer memory;
	struct stream stream;
};

struct revocation {
	enum ibv_wr_opcode opcode;
	void (*revoke)(struct siege *siege);
	enum ibv_wc_status status;
};

#define TEST_REVOCATION(f, opcode, revoke, status)                                                 \
	TEST_WITH(f, #opcode ", " #revoke,                                                         \
		  (&(const struct revocation){ IBV_WR_##opcode, revoke, IBV_WC_##status }))

static void deregister(struct siege *siege)
{
	buffer_deregister(siege->memory);
}

static void destroy_qp(struct siege *siege)
{
	qp_destroy(&siege->target);
}

static void reset_qp(struct siege *siege)
{
	qp_move(&siege->target, IBV_QPS_RESET);
}

static void fail_qp(struct siege *siege)
{
	qp_move(&siege->target, IBV_QPS_ERR);
}

static void withdraw_rights(struct siege *siege)
{
	siege->target.attr.qp_access_flags = 0;
	assert_int_equal(qp_modify(&siege->target, IBV_QPS_RTS, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS),
			 0);
}

static struct siege siege_new(enum ibv_wr_opcode opcode, int round)
{
	size_t length = round % 2 ? 2 * MIB : 20 * KIB;
	struct pair pair = pair_new(IBV_QPT_RC);
	struct buffer local = buffer_new(pair.b.node, length);
	struct buffer memory = buffer_new_ragged(pair.a.node, length);

	/* A second region keeps the pages where the peer has them mapped. */
	if (round / 2 % 2)
		buffer_register(memory, ACCESS_ALL);
	qp_make_impatient(&pair.b);
	pair_start(&pair);
	buffer_fill(local, 1);
	for (int id = 0; opcode == IBV_WR_SEND && id < QP_DEPTH; id++)
		post_receive(&pair.a, id, memory);

	struct siege siege = { pair.a,
			       memory,
			       { .qp = pair.b, .work = work_of(opcode, local, memory) } };

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		siege.stream.work.remote.bytes += 8 * KIB;
	return siege;
}

/* Returns at a random moment of the stream. */
static void siege_begin(struct siege *siege)
{
	struct stream *stream = &siege->stream;

	expect_outcome(&stream->qp, stream->work, IBV_WC_SUCCESS);
	node_begin(stream->qp.node, stream_until_failure, stream);
	pause_microseconds(random_below(3000));
}

/* Sends that have used up the receives would otherwise wait for ever. */
static void offer_one_more_receive(const struct siege *siege)
{
	cq_await(siege->target.node, siege->target.recv_cq);
	post_receive(&siege->target, 0, siege->memory);
}

static void nothing_lands_after_the_call_returns(void **state)
{
	const struct revocation *how = *state;

	for (int round = 0; round < ROUNDS; round++) {
		struct siege siege = siege_new(how->opcode, round);

		siege_begin(&siege);
		how->revoke(&siege);
		buffer_fill(siege.memory, BLANK);
		if (how->opcode == IBV_WR_SEND && how->revoke == deregister)
			offer_one_more_receive(&siege);
		node_finish(siege.stream.qp.node, &siege.stream);
		assert_int_equal(siege.stream.failure, how->status);
		expect_pattern(siege.memory, BLANK);
	}
}

static void nothing_is_read_after_the_call_returns(void **state)
{
	const struct revocation *how = *state;

	for (int round = 0; round < ROUNDS; round++) {
		struct siege siege = siege_new(how->opcode, round);

		siege_begin(&siege);
		how->revoke(&siege);
		buffer_fill(siege.memory, 2);
		node_finish(siege.stream.qp.node, &siege.stream);
		assert_int_equal(siege.stream.failure, how->status);
		expect_pattern(siege.stream.work.local[0], BLANK);
	}
}

static void every_addition_that_succeeded_survives_deregistration(void **state)
{
	for (int round = 0; round < ROUNDS; round++) {
		struct siege siege = siege_new(IBV_WR_ATOMIC_FETCH_AND_ADD, round);
		struct buffer word = siege.stream.work.remote;

		buffer_store_word(word, 0);
		siege_begin(&siege);
		deregister(&siege);
		node_finish(siege.stream.qp.node, &siege.stream);
		assert_int_equal(buffer_load_word(word), 1 + siege.stream.succeeded);
	}
}

static void registering_the_same_pages_again_loses_no_addition(void **state)
{
	struct siege siege = siege_new(IBV_WR_ATOMIC_FETCH_AND_ADD, 0);
	struct buffer word = siege.stream.work.remote;
	/* The word is in a ragged edge of its own region, and in a whole page of the others. */
	struct buffer narrow = buffer_register(buffer_slice(word, 0, 8), ACCESS_ALL);

	deregister(&siege);
	siege.stream.work.remote = narrow;
	buffer_store_word(word, 0);
	siege_begin(&siege);
	for (int round = 0; round < 10; round++) {
		siege.memory = buffer_register(siege.memory, ACCESS_ALL);
		pause_microseconds(1500);
		deregister(&siege);
	}
	buffer_deregister(narrow);
	node_finish(siege.stream.qp.node, &siege.stream);
	assert_int_equal(buffer_load_word(word), 1 + siege.stream.succeeded);
}

static void a_queued_request_does_not_touch_its_deregistered_buffer(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer local = buffer_new(pair.a.node, 100000);
	struct buffer remote = buffer_new(pair.b.node, local.length);

	buffer_fill(local, 1);
	buffer_fill(remote, 2);
	post(&pair.a, (struct work){ .id = 1, .opcode = IBV_WR_SEND });

	/* Without the fence it could leave with the send, before the buffer is deregistered. */
	struct work queued = work_of(opcode_under_test(state), local, remote);

	queued.flags |= IBV_SEND_FENCE;
	post(&pair.a, queued);
	buffer_deregister(local);
	post_receive(&pair.b, 1, remote);
	expect_send(&pair.a, 1, IBV_WC_SUCCESS);
	expect_send(&pair.a, 0, IBV_WC_LOC_PROT_ERR);
	expect_explanation("deregistered");
	expect_pattern(local, 1);
	expect_pattern(remote, 2);
}

static void a_queued_request_does_not_touch_what_its_mr_has_moved_away_from(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer elsewhere = buffer_new(pair.a.node, 100000);
	struct buffer local = buffer_new(pair.a.node, elsewhere.length);
	struct buffer remote = buffer_new(pair.b.node, local.length);
	struct work queued = work_of(opcode_under_test(state), local, remote);

	buffer_fill(local, 1);
	buffer_fill(remote, 2);
	post(&pair.a, (struct work){ .id = 1, .opcode = IBV_WR_SEND });
	queued.flags |= IBV_SEND_FENCE;
	post(&pair.a, queued);
	assert_int_equal(ibv_rereg_mr(local.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL,
				      elsewhere.bytes, elsewhere.length, 0),
			 0);
	post_receive(&pair.b, 1, remote);
	expect_send(&pair.a, 1, IBV_WC_SUCCESS);
	expect_send(&pair.a, 0, IBV_WC_LOC_PROT_ERR);
	expect_pattern(local, 1);
	expect_pattern(remote, 2);
}

static void a_read_in_flight_does_not_land_after_its_qp_is_destroyed(void **state)
{
	for (int round = 0; round < ROUNDS; round++) {
		struct pair pair = pair_connect(IBV_QPT_RC), witness = pair_connect(IBV_QPT_RC);
		struct buffer local = buffer_new(pair.a.node, 2 * MIB);
		struct buffer remote = buffer_new_ragged(pair.b.node, local.length);

		buffer_fill(remote, 1);
		for (int id = 0; id < 4; id++)
			post_read(&pair.a, id, local, remote);
		pause_microseconds(random_below(1000));
		qp_destroy(&pair.a);
		buffer_fill(local, BLANK);
		expect_working(&witness.a, &witness.b);
		expect_pattern(local, BLANK);
	}
}

static void a_peer_killed_in_the_middle_of_a_write_does_not_hold_the_region(void **state)
{
	struct siege siege = siege_new(IBV_WR_RDMA_WRITE, 1);

	siege_begin(&siege);
	node_kill(siege.stream.qp.node);
	deregister(&siege);
	expect_pattern(siege.memory, 1);
}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST_REVOCATION(nothing_lands_after_the_call_returns, RDMA_WRITE, deregister,
				REM_ACCESS_ERR),
		TEST_REVOCATION(nothing_lands_after_the_call_returns, RDMA_WRITE, destroy_qp,
				RETRY_EXC_ERR),
		TEST_REVOCATION(nothing_lands_after_the_call_returns, RDMA_WRITE, reset_qp,
				RETRY_EXC_ERR),
		TEST_REVOCATION(nothing_lands_after_the_call_returns, RDMA_WRITE, fail_qp,
				RETRY_EXC_ERR),
		TEST_REVOCATION(nothing_lands_after_the_call_returns, RDMA_WRITE, withdraw_rights,
				REM_ACCESS_ERR),
		TEST_REVOCATION(nothing_lands_after_the_call_returns, ATOMIC_FETCH_AND_ADD,
				destroy_qp, RETRY_EXC_ERR),
		TEST_REVOCATION(nothing_lands_after_the_call_returns, SEND, deregister, REM_OP_ERR),
		TEST_REVOCATION(nothing_lands_after_the_call_returns, SEND, destroy_qp,
				RETRY_EXC_ERR),
		TEST_REVOCATION(nothing_is_read_after_the_call_returns, RDMA_READ, deregister,
				REM_ACCESS_ERR),
		TEST_REVOCATION(nothing_is_read_after_the_call_returns, RDMA_READ, destroy_qp,
				RETRY_EXC_ERR),
		TEST(every_addition_that_succeeded_survives_deregistration),
		TEST(registering_the_same_pages_again_loses_no_addition),
		TEST_OPCODE(a_queued_request_does_not_touch_its_deregistered_buffer, RDMA_WRITE),
		TEST_OPCODE(a_queued_request_does_not_touch_its_deregistered_buffer, RDMA_READ),
		TEST_OPCODE(a_queued_request_does_not_touch_what_its_mr_has_moved_away_from,
			    RDMA_WRITE),
		TEST_OPCODE(a_queued_request_does_not_touch_what_its_mr_has_moved_away_from,
			    RDMA_READ),
		TEST(a_read_in_flight_does_not_land_after_its_qp_is_destroyed),
		TEST(a_peer_killed_in_the_middle_of_a_write_does_not_hold_the_region),
	};

	return run_tests_apart(tests, argv);
}
