/* threads.c: every call is safe from many threads. */
#include <endian.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "verbs/fixture/fixture.h"

#define THREADS 4
#define EACH 300
#define TOTAL (THREADS * EACH)

struct team;

struct member {
	struct team *team;
	void (*job)(struct member *member);
	pthread_t thread;
	int index;
	struct pair pair;
	struct buffer local, remote;
};

struct team {
	struct member members[THREADS];
	struct buffer word;
	atomic_uint completed;
	atomic_uchar seen[TOTAL];
};

static void *run_member(void *argument)
{
	struct member *member = argument;

	member->job(member);
	return NULL;
}

static void team_run(struct team *team, void (*job)(struct member *member))
{
	for (struct member *m = team->members; m < team->members + THREADS; m++) {
		m->job = job;
		assert_int_equal(pthread_create(&m->thread, NULL, run_member, m), 0);
	}
	for (int i = 0; i < THREADS; i++)
		pthread_join(team->members[i].thread, NULL);
}

enum sharing {
	NOTHING,
	CQS,
	QPS,
};

#define TEST_SHARING(f, what) TEST_WITH(f, "sharing " #what, &(const enum sharing){ what })

static void team_start(struct team *team, struct node *peer, enum sharing sharing)
{
	struct ibv_qp_init_attr_ex init = qp_defaults(IBV_QPT_RC);

	team->word = buffer_new(peer, 64 * KIB);
	buffer_store_word(team->word, 0);
	if (sharing == CQS) {
		init.send_cq = cq_new(node_here(), TOTAL, NULL);
		init.recv_cq = cq_new(node_here(), TOTAL, NULL);
	}
	for (int i = 0; i < THREADS; i++) {
		struct member *member = &team->members[i];

		*member =
			(struct member){ .team = team, .index = i, .pair = team->members[0].pair };
		member->local = buffer_new(node_here(), 40000);
		member->remote = buffer_new_ragged(peer, member->local.length);
		if (i && sharing == QPS)
			continue;
		member->pair.a = qp_create(node_here(), init);
		member->pair.b = qp_new(peer, IBV_QPT_RC);
		qp_connect(&member->pair.a, &member->pair.b);
	}
}

static void note_once(struct team *team, uint64_t number)
{
	assert_in_range(number, 0, TOTAL - 1);
	assert_int_equal(team->seen[number]++, 0);
}

/* Takes a completion, which may be another thread's, if there is one. */
static void poll_sends(struct member *member)
{
	struct ibv_wc wc;

	if (cq_poll(member->pair.a.node, member->pair.a.send_cq, &wc)) {
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		note_once(member->team, wc.wr_id);
		member->team->completed++;
	}
}

static bool found_room(struct member *member, struct work work)
{
	int error = try_post(&member->pair.a, work);

	assert_true(!error || error == ENOMEM);
	poll_sends(member);
	return !error;
}

static void add(struct member *member)
{
	for (int i = 0; i < EACH; i++) {
		struct work work =
			work_of(IBV_WR_ATOMIC_FETCH_AND_ADD, buffer_slice(member->local, 8 * i, 8),
				member->team->word);

		work.id = member->index * EACH + i;
		wait_until(found_room(member, work));
	}
	wait_until((poll_sends(member), member->team->completed == TOTAL));
}

static void concurrent_additions_sum_exactly_and_complete_once(void **state)
{
	struct team team = { 0 };
	bool fetched[TOTAL] = { false };

	team_start(&team, node_peer(), *(const enum sharing *)*state);
	team_run(&team, add);
	assert_int_equal(buffer_load_word(team.word), TOTAL);
	for (int i = 0; i < TOTAL; i++) {
		uint64_t old = buffer_load_word(
			buffer_slice(team.members[i / EACH].local, 8 * (i % EACH), 8));

		assert_true(old < TOTAL && !fetched[old]);
		fetched[old] = true;
	}
}

static void write_and_read_back(struct member *member)
{
	struct qp *qp = &member->pair.a;

	for (uint64_t round = 1; round <= 40; round++) {
		struct buffer local = buffer_slice(member->local, 0, round * round * 25);
		uint64_t pattern = round * THREADS + member->index;

		buffer_fill(local, pattern);
		expect_outcome(qp, work_of(IBV_WR_RDMA_WRITE, local, member->remote),
			       IBV_WC_SUCCESS);
		buffer_fill(local, BLANK);
		expect_outcome(qp, work_of(IBV_WR_RDMA_READ, local, member->remote),
			       IBV_WC_SUCCESS);
		expect_pattern(local, pattern);
	}
}

static void threads_on_their_own_qps_do_not_mix_their_bytes(void **state)
{
	struct team team = { 0 };

	team_start(&team, node_peer(), NOTHING);
	team_run(&team, write_and_read_back);
}

/* Each thread sends to pair.a, and takes and replaces whichever receives come. */
static bool receive_some(struct member *member)
{
	struct qp *qp = &member->pair.a;
	struct ibv_wc wc;

	if (cq_poll(qp->node, member->pair.b.send_cq, &wc))
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
	if (cq_poll(qp->node, qp->recv_cq, &wc)) {
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		note_once(member->team, be32toh(wc.imm_data));
		qp = &member->team->members[wc.wr_id].pair.a;
		assert_int_equal(try_post_receive(qp, (struct work){ .id = wc.wr_id }), 0);
		member->team->completed++;
	}
	return member->team->completed == TOTAL;
}

static void send_and_receive(struct member *member)
{
	struct work work = { .opcode = IBV_WR_SEND_WITH_IMM };

	for (int i = 0; i < 4; i++)
		assert_int_equal(
			try_post_receive(&member->pair.a, (struct work){ .id = member->index }), 0);
	for (int i = 0; i < EACH; i++) {
		work.immediate = member->index * EACH + i;
		wait_until((receive_some(member), !try_post(&member->pair.b, work)));
	}
	wait_until(receive_some(member));
}

static void each_message_is_received_once(void **state)
{
	struct team team = { 0 };

	team_start(&team, node_here(), *(const enum sharing *)*state);
	team_run(&team, send_and_receive);
	for (int i = 0; i < TOTAL; i++)
		assert_int_equal(team.seen[i], 1);
}

/* A QP that is connected to itself writes, and is destroyed with requests still queued. */
static void make_use_and_destroy(struct member *member)
{
	struct buffer memory = member->local;
	struct node *node = memory.node;
	struct ibv_qp_init_attr_ex init = qp_defaults(IBV_QPT_RC);
	struct qp qp = member->pair.a;

	memory.mr = ibv_reg_mr(node->pd, memory.bytes, memory.length, ACCESS_ALL);
	init.pd = node->pd;
	init.send_cq = init.recv_cq = qp.send_cq =
		ibv_create_cq(node->context, QP_DEPTH, NULL, NULL, 0);
	assert_true(memory.mr && qp.send_cq);
	qp.ibv = ibv_create_qp_ex(node->context, &init);
	assert_non_null(qp.ibv);
	qp.number = qp.ibv->qp_num;
	qp.attr.qp_state = IBV_QPS_RESET;
	qp_aim(&qp, &qp);
	qp_move(&qp, IBV_QPS_RTS);
	memory.lkey = memory.mr->lkey;
	memory.rkey = memory.mr->rkey;

	struct buffer from = buffer_slice(memory, 0, 20000),
		      to = buffer_slice(memory, 20000, 20000);

	buffer_fill(from, qp.number);
	expect_outcome(&qp, work_of(IBV_WR_RDMA_WRITE, from, to), IBV_WC_SUCCESS);
	expect_pattern(to, qp.number);
	post_read(&qp, 1, from, to);
	post_send(&qp, 2, from);
	assert_int_equal(ibv_destroy_qp(qp.ibv), 0);
	assert_int_equal(ibv_destroy_cq(qp.send_cq), 0);
	assert_int_equal(ibv_dereg_mr(memory.mr), 0);
}

static void churn_or_transfer(struct member *member)
{
	if (member->index % 2)
		write_and_read_back(member);
	else
		for (int round = 0; round < 40; round++)
			make_use_and_destroy(member);
}

static void objects_come_and_go_beside_traffic(void **state)
{
	struct team team = { 0 };

	team_start(&team, node_peer(), NOTHING);
	team_run(&team, churn_or_transfer);
}

static void sleep_for_each_completion(struct member *member)
{
	struct qp *qp = &member->pair.a;
	struct ibv_cq *cq;
	void *context;

	for (int round = 0; round < 50; round++) {
		assert_int_equal(ibv_req_notify_cq(qp->send_cq, 0), 0);
		post_read(qp, round, member->local, member->remote);
		assert_int_equal(ibv_get_cq_event(qp->send_cq->channel, &cq, &context), 0);
		assert_ptr_equal(cq, qp->send_cq);
		ibv_ack_cq_events(cq, 1);
		expect_send(qp, round, IBV_WC_SUCCESS);
	}
}

static void threads_asleep_on_their_own_channels_are_each_woken(void **state)
{
	struct ibv_qp_init_attr_ex init = qp_defaults(IBV_QPT_RC);
	struct team team = { 0 };

	team_start(&team, node_peer(), NOTHING);
	for (struct member *m = team.members; m < team.members + THREADS; m++) {
		init.send_cq = cq_new(node_here(), 1, channel_new(node_here()));
		m->pair = (struct pair){ qp_create(node_here(), init),
					 qp_new(node_peer(), IBV_QPT_RC) };
		qp_connect(&m->pair.a, &m->pair.b);
	}
	team_run(&team, sleep_for_each_completion);
}

#define TEST_EACH_SHARING(f) TEST_SHARING(f, NOTHING), TEST_SHARING(f, CQS), TEST_SHARING(f, QPS)

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST_EACH_SHARING(concurrent_additions_sum_exactly_and_complete_once),
		TEST_EACH_SHARING(each_message_is_received_once),
		TEST(threads_on_their_own_qps_do_not_mix_their_bytes),
		TEST_IN_ONE_PROCESS(threads_on_their_own_qps_do_not_mix_their_bytes),
		TEST(objects_come_and_go_beside_traffic),
		TEST(threads_asleep_on_their_own_channels_are_each_woken),
	};

	return run_tests_apart(tests, argv);
}
