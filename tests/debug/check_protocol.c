/* check_protocol.c: wrong keys, ends that disagree, and programs that wait for ever. */
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/select.h>

#include "debug/mistakes.h"
#include "verbs/fixture/fixture.h"

static void lkey_is_no_rkey(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer target = buffer_new(pair.b.node, 8);

	if (mistaken(state))
		target.rkey = target.lkey;
	expect_outcome(&pair.a, work_of(IBV_WR_RDMA_WRITE, buffer_new(pair.a.node, 8), target),
		       mistaken(state) ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS);
	expect_verdict(state, "as its rkey");
	expect_verdict(state, __func__);
}

static void rkey_is_no_lkey(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer source = buffer_new(pair.a.node, 8);

	if (mistaken(state))
		source.lkey = source.rkey;
	expect_outcome(&pair.a, work_of(IBV_WR_RDMA_WRITE, source, buffer_new(pair.b.node, 8)),
		       mistaken(state) ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS);
	expect_verdict(state, "as an lkey");
}

/* One short request, which succeeds. On a host the requester can see the other end for itself. */
static void expect_disagreement(void **state, struct pair *pair, const char *text)
{
	pair_start(pair);
	expect_outcome(
		&pair->a,
		work_of(IBV_WR_RDMA_READ, buffer_new(pair->a.node, 8), buffer_new(pair->b.node, 8)),
		IBV_WC_SUCCESS);
	expect_verdict(state, text);
	if (variant_is("auto"))
		expect_verdict(state, "ibv_post_send was called from:");
}

static void ends_agree_on_the_mtu(void **state)
{
	struct pair pair = pair_new(IBV_QPT_RC);

	pair.b.attr.path_mtu = mistaken(state) ? IBV_MTU_4096 : IBV_MTU_1024;
	expect_disagreement(state, &pair, "path_mtu is 1024 at the requester and 4096 at the");
}

static void ends_agree_on_the_read_depth(void **state)
{
	struct pair pair = pair_new(IBV_QPT_RC);

	pair.a.attr.max_rd_atomic = 8;
	pair.b.attr.max_dest_rd_atomic = mistaken(state) ? 4 : 9;
	expect_disagreement(state, &pair,
			    "max_rd_atomic is 8 and the responder's max_dest_rd_atomic 4");
}

static void send_finds_a_receive_soon(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer source = buffer_new(pair.a.node, 8), target = buffer_new(pair.b.node, 8);

	post_receive(&pair.b, 1, target);
	post_send(&pair.a, 0x11, source);
	post_send(&pair.a, 0x22, source);
	expect_verdict(state, "wr_id 0x22 has been stuck for 2 seconds");
	expect_verdict(state, __func__);
	post_receive(&pair.b, 2, target);
	expect_send(&pair.a, 0x11, IBV_WC_SUCCESS);
	expect_send(&pair.a, 0x22, IBV_WC_SUCCESS);
}

/* A CQ of pair.a that holds a completion, and was armed after it came. */
struct late {
	struct pair pair;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
};

static void make_completion(struct late *late)
{
	assert_int_equal(try_post_receive(&late->pair.a, (struct work){ .id = 1 }), 0);
	expect_outcome(&late->pair.b, (struct work){ .opcode = IBV_WR_SEND }, IBV_WC_SUCCESS);
}

static struct late arm_late(void)
{
	struct late late = { .pair.b = qp_new(node_peer(), IBV_QPT_RC) };
	struct ibv_qp_init_attr_ex init = qp_defaults(IBV_QPT_RC);

	late.channel = channel_new(node_here());
	init.recv_cq = late.cq = cq_new(node_here(), 8, late.channel);
	late.pair.a = qp_create(node_here(), init);
	qp_connect(&late.pair.a, &late.pair.b);
	make_completion(&late);
	assert_int_equal(ibv_req_notify_cq(late.cq, 0), 0);
	return late;
}

static void *take_event(void *channel)
{
	struct ibv_cq *cq;
	void *context;

	assert_int_equal(ibv_get_cq_event(channel, &cq, &context), 0);
	return NULL;
}

static void *sleep_in_poll(void *channel)
{
	struct pollfd entries[] = {
		{ .fd = -1 }, { ((struct ibv_comp_channel *)channel)->fd, .events = POLLIN }
	};

	assert_int_equal(poll(entries, RDMUX_COUNT(entries), -1), 1);
	return take_event(channel);
}

static void *sleep_in_select(void *channel)
{
	int fd = ((struct ibv_comp_channel *)channel)->fd;
	fd_set readable;

	FD_ZERO(&readable);
	FD_SET(fd, &readable);
	assert_int_equal(select(fd + 1, &readable, NULL, NULL, NULL), 1);
	return take_event(channel);
}

static void *sleep_in_epoll(void *channel)
{
	struct epoll_event event = { .events = EPOLLIN };
	int epoll = epoll_create1(0), fd = ((struct ibv_comp_channel *)channel)->fd;

	assert_return_code(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event), 0);
	assert_int_equal(epoll_wait(epoll, &event, 1, -1), 1);
	return take_event(channel);
}

/* The twin polls before it sleeps. */
static void sleep_after_arming(void **state, void *(*sleep_on)(void *channel))
{
	struct late late = arm_late();
	pthread_t sleeper;

	if (!mistaken(state))
		expect_receive(&late.pair.a, 1, IBV_WC_SUCCESS);
	assert_int_equal(pthread_create(&sleeper, NULL, sleep_on, late.channel), 0);
	expect_verdict(state, "holds a completion that came before it was armed");
	expect_verdict(state, "ibv_req_notify_cq was called from:");
	make_completion(&late);
	assert_int_equal(pthread_join(sleeper, NULL), 0);
	ibv_ack_cq_events(late.cq, 1);
}

static void cq_is_polled_before_ibv_get_cq_event(void **state)
{
	sleep_after_arming(state, take_event);
}

static void cq_is_polled_before_poll(void **state)
{
	sleep_after_arming(state, sleep_in_poll);
}

static void cq_is_polled_before_select(void **state)
{
	sleep_after_arming(state, sleep_in_select);
}

static void cq_is_polled_before_epoll(void **state)
{
	sleep_after_arming(state, sleep_in_epoll);
}

static void sleeping_on_something_else_is_no_mistake(void **state)
{
	arm_late();
	pause_microseconds(1200000);
	assert_int_equal(count_explanations("check: "), 0);
}

static void *acknowledge_when_told(void *cq)
{
	expect_explanation("check: ibv_destroy_cq is blocked by events");
	ibv_ack_cq_events(cq, 1);
	return NULL;
}

static void events_are_acknowledged_before_a_destroy(void **state)
{
	struct late late = arm_late();
	pthread_t rescuer;

	make_completion(&late);
	take_event(late.channel);
	qp_destroy(&late.pair.a);
	if (mistaken(state))
		assert_int_equal(pthread_create(&rescuer, NULL, acknowledge_when_told, late.cq), 0);
	else
		ibv_ack_cq_events(late.cq, 1);
	node_release(node_here(), late.cq);
	if (mistaken(state))
		assert_int_equal(pthread_join(rescuer, NULL), 0);
	expect_verdict(state, "call ibv_ack_cq_events");
	expect_verdict(state, __func__);
}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		MISTAKE(lkey_is_no_rkey),
		MISTAKE(rkey_is_no_lkey),
		/* Both ends report these. */
		MISTAKE(ends_agree_on_the_mtu, .one_process = true),
		MISTAKE(ends_agree_on_the_read_depth, .one_process = true),
		MISTAKE(send_finds_a_receive_soon),
		MISTAKE(cq_is_polled_before_ibv_get_cq_event),
		MISTAKE(cq_is_polled_before_poll),
		MISTAKE(cq_is_polled_before_select),
		MISTAKE(cq_is_polled_before_epoll),
		TEST(sleeping_on_something_else_is_no_mistake),
		MISTAKE(events_are_acknowledged_before_a_destroy),
	};

	enable("RDMUX_CHECK");
	return run_tests_apart(tests, argv);
}
