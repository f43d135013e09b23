/* status_verbs.c: what `rdmux status` says of a verbs program. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "debug/status_fixture.h"
#include "refuse.h"
#include "verbs/fixture/fixture.h"

static const char *name_of(const struct qp *qp)
{
	static char name[16];

	snprintf(name, sizeof(name), "%#x", qp->number);
	return name;
}

static json_t *status_of_qp(const struct qp *qp)
{
	return endpoint_with(status_of(qp->node->pid), "name", name_of(qp));
}

static void a_qp_is_listed_with_its_state_and_peer_until_it_is_destroyed(void **state)
{
	struct pair pair = pair_new(IBV_QPT_RC);

	expect_text(status_of_qp(&pair.a), "state", "RESET");
	pair_start(&pair);
	expect_working(&pair.a, &pair.b);

	json_t *qp = status_of_qp(&pair.a);

	expect_text(qp, "type", "RC");
	expect_text(qp, "state", "RTS");
	expect_text(qp, "peer", name_of(&pair.b));
	expect_integer(qp, "peer_process.pid", pair.b.node->pid);
	qp_destroy(&pair.a);
	assert_null(status_of_qp(&pair.a));
}

static void a_stopped_process_shows_the_depths_of_its_queues(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer source = buffer_new(pair.a.node, 8), target = buffer_new(pair.b.node, 8);

	for (int i = 0; i < 5; i++)
		post_receive(&pair.b, i, target);
	for (int i = 0; i < 3; i++)
		expect_outcome(&pair.a, work_of(IBV_WR_SEND, source, target), IBV_WC_SUCCESS);
	expect_receive(&pair.b, 0, IBV_WC_SUCCESS);
	node_stop(pair.b.node);
	post_send(&pair.a, 9, source);

	json_t *process = status_of(pair.b.node->pid);
	char cq[32];

	snprintf(cq, sizeof(cq), "%p", (void *)pair.b.recv_cq);
	expect_text(process, "state", "stopped");
	expect_integer(process, "traffic.bytes_received", 3 * 8);
	expect_integer(endpoint_with(process, "type", "RC"), "queues.receive.depth", 4);
	expect_integer(endpoint_with(process, "type", "RC"), "queues.receive.capacity", QP_DEPTH);
	expect_integer(endpoint_with(process, "name", cq), "queues.completion.depth", 2);
	expect_integer(status_of_qp(&pair.a), "queues.send.depth", 1);
	node_resume(pair.b.node);
}

static void a_send_that_waits_for_a_receive_says_so(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);

	post_send(&pair.a, 1, buffer_new(pair.a.node, 8));
	wait_until(integer_at(status_of_qp(&pair.a), "refusals.count"));

	json_t *qp = status_of_qp(&pair.a);

	expect_text(qp, "refusals.last", "receive");
	expect_integer(qp, "errors.count", 0);
}

static void an_error_is_counted_with_its_reason(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer source = buffer_new(pair.a.node, 100), target = buffer_new(pair.b.node, 90);

	expect_outcome(&pair.a, work_of(IBV_WR_RDMA_WRITE, source, target), IBV_WC_REM_ACCESS_ERR);

	json_t *process = status_of(getpid()), *qp = endpoint_with(process, "type", "RC");

	expect_integer(process, "errors.count", 1);
	expect_text(process, "errors.last", "10 bytes");
	expect_text(qp, "state", "ERR");
	expect_integer(qp, "errors.count", 1);
	expect_text(qp, "errors.last", "remote access error");
}

static const char *expected_path(void)
{
	return variant_is("tcp")    ? "tcp"
	       : variant_is("none") ? "shm"
	       : variant_is("map")  ? "map"
				    : "cma";
}

static void both_ends_count_a_write_on_its_path_and_keep_the_count(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer source = buffer_new(pair.a.node, MIB), target = buffer_new(pair.b.node, MIB);
	pid_t peer = pair.b.node->pid;

	for (int i = 0; i < 3; i++)
		expect_outcome(&pair.a, work_of(IBV_WR_RDMA_WRITE, source, target), IBV_WC_SUCCESS);

	json_t *link = value_at(status_of(getpid()), "links.0");
	json_t *path = value_at(value_at(link, "traffic.paths"), expected_path());

	expect_integer(link, "peer.pid", peer);
	expect_integer(path, "operations", 3);
	expect_integer(path, "bytes_sent", 3 * MIB);
	assert_true(json_is_true(
		value_at(value_at(value_at(link, "paths"), expected_path()), "usable")));
	expect_text(link, "paths.map.why",
		    variant_is("tcp")    ? "--transport tcp"
		    : variant_is("none") ? "--direct none"
		    : variant_is("map")  ? "1 of its 1 regions"
					 : "without --direct map");
	expect_integer(status_of(peer), "traffic.bytes_received", 3 * MIB);

	node_kill(pair.b.node);
	wait_until(!json_array_size(value_at(status_of(getpid()), "links")));
	expect_integer(status_of(getpid()), "traffic.bytes_sent", 3 * MIB);
	assert_null(status_of(peer));
}

static void a_link_says_why_it_has_no_direct_path(void **state)
{
	assert_int_equal(refuse_system_call(SYS_process_vm_readv), 0);

	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer source = buffer_new(pair.a.node, 100), target = buffer_new(pair.b.node, 100);

	expect_outcome(&pair.a, work_of(IBV_WR_RDMA_WRITE, source, target), IBV_WC_SUCCESS);

	json_t *process = status_of(getpid());

	expect_text(process, "links.0.paths.cma.why", "refused: Operation not permitted");
	expect_text(process, "links.0.paths.map.why", "no whole page");
	expect_integer(process, "links.0.traffic.paths.shm.bytes_sent", 100);
	expect_integer(process, "regions.0.length", 100);
	expect_text(process, "regions.0.why_not_shared", "no whole page");
	buffer_deregister(source);
	expect_count(status_of(getpid()), "regions", 0);
}

struct writer {
	struct qp qp;
	struct work work;
	atomic_bool stop;
};

static void *keep_writing(void *argument)
{
	struct writer *writer = argument;

	while (!writer->stop)
		work_expect_outcome(&writer->qp, writer->work, IBV_WC_SUCCESS);
	return NULL;
}

static bool is_moving(const json_t *process)
{
	return json_real_value(value_at(process, "traffic.bytes_sent_per_second")) > 0 &&
	       json_real_value(value_at(endpoint_with(process, "type", "RC"),
					"queues.send.entries_per_second")) > 0;
}

static void a_spinning_program_has_rates_and_an_idle_one_has_none(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct writer writer = { .qp = pair.a,
				 .work = work_of(IBV_WR_RDMA_WRITE, buffer_new(pair.a.node, 64),
						 buffer_new(pair.b.node, 64)) };
	pthread_t thread;

	assert_int_equal(pthread_create(&thread, NULL, keep_writing, &writer), 0);
	wait_until(is_moving(status_of(getpid())));
	writer.stop = true;
	pthread_join(thread, NULL);
	assert_true(json_real_value(
			    value_at(status_of(getpid()), "traffic.bytes_sent_per_second")) == 0);
}

static void a_forked_child_has_a_page_of_its_own(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);

	buffer_new(node_here(), MIB);
	expect_working(&pair.a, &pair.b);

	struct qp own = qp_new(node_fork_heir(), IBV_QPT_UD);
	json_t *process = status_of(own.node->pid);

	assert_non_null(endpoint_with(process, "type", "UD"));
	assert_null(endpoint_with(process, "type", "RC"));
	expect_count(process, "links", 0);
	expect_integer(process, "traffic.operations", 0);
	expect_integer(process, "regions.0.length", MIB);
	expect_integer(process, "sharing.shared", 0);

	process = status_of(getpid());
	assert_null(endpoint_with(process, "type", "UD"));
	expect_text(endpoint_with(process, "type", "RC"), "state", "RTS");
	expect_integer(process, "links.0.traffic.operations", 1);
}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST(a_qp_is_listed_with_its_state_and_peer_until_it_is_destroyed),
		TEST(a_stopped_process_shows_the_depths_of_its_queues),
		TEST(a_send_that_waits_for_a_receive_says_so),
		TEST(an_error_is_counted_with_its_reason),
		TEST(both_ends_count_a_write_on_its_path_and_keep_the_count),
		TEST_ONLY("map", a_link_says_why_it_has_no_direct_path),
		TEST(a_spinning_program_has_rates_and_an_idle_one_has_none),
		TEST(a_forked_child_has_a_page_of_its_own),
	};

	return run_tests_apart(tests, argv);
}
