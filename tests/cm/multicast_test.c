/* UD multicast through the verbs calls alone. */
#include <errno.h>

#include "verbs/fixture/runner.h"
#include "verbs/fixture/work.h"

#define GROUP_LID 0xc001
#define GROUP_QP_NUMBER 0xffffff
#define LENGTH 300
#define MEMBERS 5
#define GROUPS 3

struct membership {
	struct ibv_qp *qp;
	uint8_t group;
	bool wanted;
	int result;
};

static union ibv_gid gid_of(uint8_t group)
{
	return (union ibv_gid){ .raw = { 0xff, 0x12, [15] = group } };
}

static void change_there(void *arguments)
{
	struct membership *change = arguments;
	union ibv_gid gid = gid_of(change->group);

	change->result =
		(change->wanted ? ibv_attach_mcast : ibv_detach_mcast)(change->qp, &gid, GROUP_LID);
}

static int set_member(const struct qp *qp, uint8_t group, bool wanted)
{
	struct membership change = { qp->ibv, group, wanted, 0 };

	node_call(qp->node, change_there, &change);
	return change.result;
}

static struct qp ready_qp(struct node *node)
{
	struct qp qp = qp_new(node, IBV_QPT_UD);

	qp_move(&qp, IBV_QPS_RTS);
	return qp;
}

/* The same QP, sending to a group. */
static struct qp aimed_at(struct qp qp, uint8_t group)
{
	struct ibv_ah_attr vector = {
		.grh.dgid = gid_of(group), .dlid = GROUP_LID, .is_global = 1, .port_num = PORT
	};

	qp.ah = ah_new(qp.node, &vector);
	qp.attr.dest_qp_num = GROUP_QP_NUMBER;
	return qp;
}

static void send_pattern(const struct qp *sender, struct buffer source, uint64_t pattern)
{
	buffer_fill(source, pattern);
	post_send(sender, pattern, source);
	expect_send(sender, pattern, IBV_WC_SUCCESS);
}

static void expect_datagram(const struct qp *qp, struct buffer sink, uint8_t group,
			    uint64_t pattern)
{
	union ibv_gid gid = gid_of(group);

	assert_true(expect_receive(qp, 0, IBV_WC_SUCCESS).wc_flags & IBV_WC_GRH);
	expect_bytes(buffer_slice(sink, offsetof(struct ibv_grh, dgid), sizeof(gid)), &gid);
	expect_pattern(buffer_slice(sink, GRH_BYTES, LENGTH), pattern);
	post_receive(qp, 0, sink);
}

/* A datagram that went astray takes the place of the next one that its receiver expects. */
static void each_datagram_reaches_exactly_the_members_of_the_moment(void **state)
{
	struct node *nodes[] = { node_peer(), node_fork(), node_here() };
	struct buffer source = buffer_new(node_here(), LENGTH), sinks[MEMBERS];
	struct qp qps[MEMBERS], senders[GROUPS];
	bool joined[MEMBERS][GROUPS] = { 0 };

	for (size_t i = 0; i < MEMBERS; i++) {
		qps[i] = ready_qp(nodes[i % RDMUX_COUNT(nodes)]);
		sinks[i] = buffer_new(qps[i].node, GRH_BYTES + LENGTH);
		post_receive(&qps[i], 0, sinks[i]);
	}
	for (uint8_t group = 0; group < GROUPS; group++)
		senders[group] = aimed_at(qps[2], group);

	for (uint64_t round = 1; round <= 60; round++) {
		size_t changed = random_below(MEMBERS);
		uint8_t group = random_below(GROUPS);

		joined[changed][group] ^= true;
		assert_int_equal(set_member(&qps[changed], group, joined[changed][group]), 0);
		send_pattern(&senders[group], source, round);
		for (size_t i = 0; i < MEMBERS; i++)
			if (joined[i][group])
				expect_datagram(&qps[i], sinks[i], group, round);
	}
	for (size_t i = 0; i < MEMBERS; i++) {
		expect_no_completion(&qps[i]);
		for (uint8_t group = 0; group < GROUPS; group++)
			assert_int_equal(set_member(&qps[i], group, false),
					 joined[i][group] ? 0 : EINVAL);
	}
}

static void a_dead_member_does_not_keep_datagrams_from_the_rest(void **state)
{
	struct qp doomed = ready_qp(node_fork()), member = ready_qp(node_peer());
	struct qp sender = aimed_at(ready_qp(node_here()), 1);
	struct buffer source = buffer_new(node_here(), LENGTH);
	struct buffer sink = buffer_new(member.node, GRH_BYTES + LENGTH);

	assert_int_equal(set_member(&doomed, 1, true), 0);
	assert_int_equal(set_member(&member, 1, true), 0);
	post_receive(&member, 0, sink);
	send_pattern(&sender, source, 1);
	expect_datagram(&member, sink, 1, 1);
	node_kill(doomed.node);
	send_pattern(&sender, source, 2);
	expect_datagram(&member, sink, 1, 2);
	assert_int_equal(set_member(&member, 1, false), 0);
}

static void a_datagram_leaves_although_its_qp_is_destroyed_at_once(void **state)
{
	struct qp member = ready_qp(node_peer()), sender = aimed_at(ready_qp(node_here()), 1);
	struct buffer source = buffer_new(node_here(), LENGTH);
	struct buffer sink = buffer_new(member.node, GRH_BYTES + LENGTH);

	assert_int_equal(set_member(&member, 1, true), 0);
	post_receive(&member, 0, sink);
	buffer_fill(source, 1);
	post_send(&sender, 1, source);
	qp_destroy(&sender);
	expect_datagram(&member, sink, 1, 1);
	assert_int_equal(set_member(&member, 1, false), 0);
}

static void only_a_ud_qp_attaches_and_it_cannot_be_destroyed_meanwhile(void **state)
{
	struct qp connected = qp_new(node_here(), IBV_QPT_RC), qp = ready_qp(node_here());

	assert_int_equal(set_member(&connected, 1, true), EINVAL);
	assert_int_equal(ibv_attach_mcast(qp.ibv, &node_here()->gid, GROUP_LID), EINVAL);
	assert_int_equal(set_member(&qp, 1, true), 0);
	assert_int_equal(set_member(&qp, 1, true), 0);
	assert_int_equal(ibv_destroy_qp(qp.ibv), EBUSY);
	expect_explanation("detach it first");
	assert_int_equal(set_member(&qp, 1, false), 0);
}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST(each_datagram_reaches_exactly_the_members_of_the_moment),
		TEST(a_dead_member_does_not_keep_datagrams_from_the_rest),
		TEST(a_datagram_leaves_although_its_qp_is_destroyed_at_once),
		TEST(only_a_ud_qp_attaches_and_it_cannot_be_destroyed_meanwhile),
	};

	return run_tests_apart(tests, argv);
}
