/* Opening, binding, listening, connecting, accepting and closing. */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>

#include "scif/fixture.h"

static struct scif_portID address;

static int connect_to_address(scif_epd_t epd)
{
	return scif_connect(epd, &address);
}

static int accept_and_close(scif_epd_t listener)
{
	struct scif_portID peer;
	scif_epd_t accepted;

	return scif_accept(listener, &peer, &accepted, SCIF_ACCEPT_SYNC) ? -1
									 : scif_close(accepted);
}

static void the_binary_interface_is_the_original(void **state)
{
	assert_int_equal(sizeof(struct scif_portID), 4);
	assert_int_equal(offsetof(struct scif_portID, port), 2);
	assert_int_equal(sizeof(struct scif_pollepd), sizeof(struct pollfd));
	assert_int_equal(offsetof(struct scif_pollepd, revents), offsetof(struct pollfd, revents));
	assert_int_equal(SCIF_PM_PORT_0, 120);
	assert_int_equal(SCIF_MYO_PORT_9, 1034);
	assert_int_equal(scif_get_fd(1234), 1234);
}

static void nodes_0_and_1_exist(void **state)
{
	uint16_t nodes[3] = { 9, 9, 9 }, self = 9;

	assert_int_equal(scif_get_nodeIDs(nodes, 1, &self), 2);
	assert_memory_equal(nodes, ((uint16_t[]){ 0, 9, 9 }), sizeof(nodes));
	assert_int_equal(scif_get_nodeIDs(nodes, 3, &self), 2);
	assert_memory_equal(nodes, ((uint16_t[]){ 0, 1, 9 }), sizeof(nodes));
	assert_int_equal(self, 0);
	expect_error(scif_get_nodeIDs(nodes, 3, NULL), EFAULT);
	expect_error(scif_get_nodeIDs(nodes, -1, &self), ENOMEM);
}

static void other_descriptors_are_refused(void **state)
{
	struct pair pair = pair_new();
	char byte = 0;

	expect_error(scif_bind(-1, 0), EBADF);
	expect_error(scif_close(1000), EBADF);
	expect_error(scif_recv(INT32_MAX, &byte, 1, 0), EBADF);
	close(pair.a);
	expect_error(scif_send(pair.a, &byte, 1, 0), EBADF);

	int other = open("/dev/null", O_RDWR);

	assert_int_equal(dup2(other, pair.b), pair.b);
	expect_error(scif_listen(other, 1), ENOTTY);
	expect_error(scif_recv(pair.b, &byte, 1, 0), ENOTTY);
	close(other);
	close(pair.b);
}

static void binding_returns_the_port_and_chooses_the_lowest(void **state)
{
	scif_epd_t epds[] = { scif_open(), scif_open(), scif_open(), scif_open() };

	assert_int_equal(scif_bind(epds[0], 1024), 1024);
	assert_int_equal(scif_bind(epds[1], 0), SCIF_PORT_RSVD);
	assert_int_equal(scif_bind(epds[2], 0), SCIF_PORT_RSVD + 1);
	scif_close(epds[1]);
	assert_int_equal(scif_bind(epds[3], 0), SCIF_PORT_RSVD);
	scif_close(epds[0]);
	scif_close(epds[2]);
	scif_close(epds[3]);
}

static void binding_fails_as_the_driver_did(void **state)
{
	scif_epd_t first = scif_open(), second = scif_open();
	struct pair pair = pair_new();

	expect_error(scif_bind(first, 1023), EACCES);
	assert_int_equal(scif_bind(first, 2000), 2000);
	expect_error(scif_bind(first, 1), EACCES);
	expect_error(scif_bind(first, 2001), EINVAL);
	expect_error(scif_bind(second, 2000), EINVAL);
	scif_listen(first, 1);
	expect_error(scif_bind(first, 2001), EISCONN);
	expect_error(scif_bind(pair.b, 2001), EISCONN);
	close(first);
	assert_int_equal(scif_bind(second, 2000), 2000);
	scif_close(second);
	pair_close(pair);
}

static void listening_needs_a_bound_endpoint(void **state)
{
	scif_epd_t epd = scif_open(), orphan = orphan_new();
	struct pair pair = pair_new();

	expect_error(scif_listen(epd, 1), EINVAL);
	scif_bind(epd, 0);
	assert_int_equal(scif_listen(epd, 1), 0);
	expect_error(scif_listen(epd, 1), EISCONN);
	expect_error(scif_listen(pair.a, 1), EISCONN);
	expect_error(scif_listen(orphan, 1), EINVAL);
	scif_close(epd);
	scif_close(orphan);
	pair_close(pair);
}

static void connecting_fails_as_the_driver_did(void **state)
{
	scif_epd_t listener = listener_new(1, &address), epd = scif_open(), orphan = orphan_new();
	struct pair pair = pair_new();

	expect_error(scif_connect(epd, NULL), EINVAL);
	expect_error(scif_connect(listener, &(struct scif_portID){ 2, 2000 }), ENODEV);
	expect_error(scif_connect(epd, &(struct scif_portID){ 65535, 2000 }), ENODEV);
	expect_error(scif_connect(listener, &address), EOPNOTSUPP);
	expect_error(scif_connect(pair.a, &address), EISCONN);
	expect_error(scif_connect(orphan, &address), EINVAL);
	expect_error(scif_connect(epd, &(struct scif_portID){ 0, 0 }), ECONNREFUSED);
	expect_error(scif_connect(epd, &(struct scif_portID){ 1, address.port }), ECONNREFUSED);
	expect_error(scif_bind(epd, 0), EINVAL); /* it has been bound */
	scif_close(listener);
	scif_close(epd);
	scif_close(orphan);
	pair_close(pair);
}

static void connecting_waits_for_accept_and_both_learn_the_callers_port(void **state)
{
	scif_epd_t listener = listener_new(1, &address), caller = scif_open(), accepted;
	struct background background;
	struct scif_portID peer;

	background_start(&background, connect_to_address, caller);
	assert_int_equal(events_soon(listener, SCIF_POLLIN), SCIF_POLLIN);
	assert_false(background.is_done);
	expect_error(scif_connect(caller, &address), EISCONN);
	assert_int_equal(scif_accept(listener, &peer, &accepted, 0), 0);
	assert_int_equal(background_finish(&background), peer.port);
	assert_int_equal(peer.node, 0);
	assert_int_equal(fcntl(caller, F_GETFD), FD_CLOEXEC);
	assert_int_equal(fcntl(accepted, F_GETFD), 0);
	assert_false((fcntl(caller, F_GETFL) | fcntl(accepted, F_GETFL)) & O_NONBLOCK);

	/* The caller holds its port, and the accepted endpoint does not hold the listener's. */
	scif_close(listener);
	listener = scif_open();
	expect_error(scif_bind(listener, peer.port), EINVAL);
	assert_int_equal(scif_bind(listener, address.port), address.port);
	send_word(accepted, 7);
	assert_int_equal(receive_word(caller), 7);
	scif_close(listener);
	pair_close((struct pair){ caller, accepted });
}

static void a_connect_without_blocking_is_collected_once(void **state)
{
	scif_epd_t listener = listener_new(1, &address), caller = caller_new(address);

	expect_error(scif_connect(caller, &(struct scif_portID){ 0, 9 }), EINPROGRESS);
	expect_error(scif_send(caller, "x", 1, 0), ENOTCONN);

	scif_epd_t accepted = accept_one(listener);

	assert_true(connect_outcome(caller) >= SCIF_PORT_RSVD);
	expect_error(scif_connect(caller, &address), EISCONN);
	scif_close(listener);
	pair_close((struct pair){ caller, accepted });
}

static void a_refused_endpoint_keeps_its_port_and_can_call_again(void **state)
{
	scif_epd_t listener = listener_new(1, &address), caller = scif_open(), accepted;
	struct scif_portID peer;

	assert_int_equal(scif_bind(caller, 3000), 3000);
	fcntl(caller, F_SETFL, O_NONBLOCK);
	expect_error(scif_connect(caller, &(struct scif_portID){ 0, 9 }), EINPROGRESS);
	expect_error(connect_outcome(caller), ECONNREFUSED);

	expect_error(scif_connect(caller, &address), EINPROGRESS);
	assert_int_equal(events_soon(listener, SCIF_POLLIN), SCIF_POLLIN);
	scif_close(listener);
	expect_error(connect_outcome(caller), ECONNREFUSED);

	listener = listener_new(1, &address);
	expect_error(scif_connect(caller, &address), EINPROGRESS);
	assert_int_equal(scif_accept(listener, &peer, &accepted, SCIF_ACCEPT_SYNC), 0);
	assert_int_equal(connect_outcome(caller), 3000);
	assert_int_equal(peer.port, 3000);
	scif_close(listener);
	pair_close((struct pair){ caller, accepted });
}

static void the_backlog_is_exact(void **state)
{
	for (int backlog = -1; backlog <= 3; backlog++) {
		scif_epd_t listener = listener_new(backlog, &address);
		int count = backlog > 0 ? backlog + 1 : 1;
		struct scif_pollepd callers[4];

		for (int i = 0; i < count; i++)
			callers[i] = (struct scif_pollepd){ caller_new(address), SCIF_POLLOUT, 0 };
		assert_int_equal(scif_poll(callers, count, PATIENCE_MS), 1);
		for (int i = 1; i < count; i++)
			assert_int_equal(accept_and_close(listener), 0);
		assert_int_equal(events_now(listener, SCIF_POLLIN), 0);
		for (int i = 0; i < count; i++) {
			assert_int_equal(connect_outcome(callers[i].epd) < 0,
					 callers[i].revents != 0);
			scif_close(callers[i].epd);
		}
		scif_close(listener);
	}
}

static void accepting_fails_as_the_driver_did(void **state)
{
	scif_epd_t listener = listener_new(1, &address), idle = scif_open(), accepted;
	struct scif_portID peer;

	expect_error(scif_accept(listener, NULL, &accepted, 0), EINVAL);
	expect_error(scif_accept(listener, &peer, NULL, 0), EINVAL);
	expect_error(scif_accept(listener, &peer, &accepted, 3), EINVAL);
	expect_error(scif_accept(idle, &peer, &accepted, 0), EINVAL);
	expect_error(scif_accept(listener, &peer, &accepted, 0), EAGAIN);
	scif_close(listener);
	scif_close(idle);
}

static void without_descriptors_the_request_stays_queued(void **state)
{
	scif_epd_t listener = listener_new(1, &address), caller = caller_new(address);
	struct rlimit limit;

	assert_int_equal(events_soon(listener, SCIF_POLLIN), SCIF_POLLIN);
	getrlimit(RLIMIT_NOFILE, &limit);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 3, limit.rlim_max });

	int result = accept_and_close(listener), error = errno;

	setrlimit(RLIMIT_NOFILE, &limit);
	errno = error;
	expect_error(result, EMFILE);
	assert_int_equal(accept_and_close(listener), 0);
	assert_true(connect_outcome(caller) > 0);
	scif_close(listener);
	scif_close(caller);
}

static void closing_a_listener_interrupts_accept(void **state)
{
	scif_epd_t listener = listener_new(1, &address);
	struct background background;

	background_start(&background, accept_and_close, listener);
	assert_int_equal(scif_close(listener), 0);
	expect_error(background_finish(&background), EINTR);
	expect_error(fcntl(listener, F_GETFD), EBADF);
}

static void signals_interrupt_accept_and_connect_unless_they_restart(void **state)
{
	scif_epd_t listener = listener_new(2, &address), caller = scif_open();
	struct background background;

	background_start(&background, accept_and_close, listener);
	background_signal(&background, SA_RESTART);
	assert_false(background.is_done);
	background_signal(&background, 0);
	expect_error(background_finish(&background), EINTR);

	background_start(&background, connect_to_address, caller);
	background_signal(&background, SA_RESTART);
	assert_false(background.is_done);
	background_signal(&background, 0);
	expect_error(background_finish(&background), EINTR);

	/* A blocking accept passes over the withdrawn request. Over TCP that news takes time. */
	if (variant_is("tcp")) {
		scif_close(listener);
		listener = scif_open();
		address.port = scif_bind(listener, 4000);
		scif_listen(listener, 1);
	}
	background_start(&background, accept_and_close, listener);
	assert_false(background.is_done);
	assert_true(connect_to_address(caller) > 0);
	assert_int_equal(background_finish(&background), 0);
	scif_close(listener);
	scif_close(caller);
}

static void a_duplicate_is_the_same_endpoint(void **state)
{
	struct pair pair = pair_new();
	scif_epd_t copy = dup(pair.a);

	send_word(pair.a, 1);
	assert_int_equal(scif_close(pair.a), 0);
	send_word(copy, 2);
	assert_int_equal(receive_word(pair.b), 1);
	assert_int_equal(receive_word(pair.b), 2);
	assert_int_equal(events_now(pair.b, SCIF_POLLIN), 0);

	struct pair other = pair_new();

	assert_int_equal(dup2(other.a, copy), copy);
	assert_int_equal(events_soon(pair.b, SCIF_POLLIN), SCIF_POLLHUP);
	send_word(copy, 3);
	assert_int_equal(receive_word(other.b), 3);
	scif_close(copy);
	scif_close(pair.b);
	pair_close(other);
}

static int count_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	int count = 0;

	require(folder);
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

#define expect_errno_kept(call)                                                                    \
	do {                                                                                       \
		errno = EDOM;                                                                      \
		assert_true((intptr_t)(call) != -1);                                               \
		assert_int_equal(errno, EDOM);                                                     \
	} while (0)

static void a_call_that_succeeds_leaves_errno_alone(void **state)
{
	struct pair pair = pair_new();
	struct scif_portID address = { 0 };
	struct scif_pollepd ready = { .epd = pair.b, .events = SCIF_POLLIN };
	struct background server;
	uint8_t *pages = pages_new(2);
	scif_epd_t listener, caller;
	int mark;

	expect_errno_kept(scif_get_nodeIDs(NULL, 0, &address.node));
	expect_errno_kept(listener = scif_open());
	expect_errno_kept(address.port = scif_bind(listener, 0));
	expect_errno_kept(scif_listen(listener, 1));
	expect_errno_kept(caller = scif_open());
	expect_errno_kept(scif_recv(pair.b, pages, 1, 0));
	expect_errno_kept(scif_poll(&ready, 1, 1));
	expect_errno_kept(scif_send(pair.a, pages, 1, SCIF_SEND_BLOCK));
	expect_errno_kept(scif_recv(pair.b, pages, 1, SCIF_RECV_BLOCK));
	expect_errno_kept(scif_register(pair.a, pages, PAGE, 0, READ_WRITE, SCIF_MAP_FIXED));
	expect_errno_kept(scif_register(pair.b, pages + PAGE, PAGE, 0, READ_WRITE, SCIF_MAP_FIXED));
	expect_errno_kept(scif_writeto(pair.a, 0, PAGE, 0, 0));
	expect_errno_kept(scif_vreadfrom(pair.a, pages, PAGE, 0, SCIF_RMA_SYNC));
	expect_errno_kept(scif_fence_mark(pair.a, SCIF_FENCE_INIT_SELF, &mark));
	expect_errno_kept(scif_fence_wait(pair.a, mark));
	expect_errno_kept(scif_unregister(pair.b, 0, PAGE));
	background_start(&server, accept_and_close, listener);
	expect_errno_kept(scif_connect(caller, &address));
	background_finish(&server);
	expect_errno_kept(scif_close(caller));
	expect_errno_kept(scif_close(listener));
	expect_errno_kept(scif_close(pair.a));
	expect_errno_kept(scif_close(pair.b));
}

static void neither_kind_of_close_leaks_descriptors(void **state)
{
	int before = count_descriptors();

	for (int i = 0; i < 60; i++) {
		struct pair pair = pair_new();

		(i % 2 ? close : scif_close)(pair.a);
		(i % 3 ? close : scif_close)(pair.b);
	}
	assert_in_range(count_descriptors(), 0, before + 20);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_binary_interface_is_the_original),
		cmocka_unit_test(nodes_0_and_1_exist),
		cmocka_unit_test(other_descriptors_are_refused),
		cmocka_unit_test(binding_returns_the_port_and_chooses_the_lowest),
		cmocka_unit_test(binding_fails_as_the_driver_did),
		cmocka_unit_test(listening_needs_a_bound_endpoint),
		cmocka_unit_test(connecting_fails_as_the_driver_did),
		cmocka_unit_test(connecting_waits_for_accept_and_both_learn_the_callers_port),
		cmocka_unit_test(a_connect_without_blocking_is_collected_once),
		cmocka_unit_test(a_refused_endpoint_keeps_its_port_and_can_call_again),
		cmocka_unit_test(the_backlog_is_exact),
		cmocka_unit_test(accepting_fails_as_the_driver_did),
		cmocka_unit_test(without_descriptors_the_request_stays_queued),
		cmocka_unit_test(closing_a_listener_interrupts_accept),
		cmocka_unit_test(signals_interrupt_accept_and_connect_unless_they_restart),
		cmocka_unit_test(a_duplicate_is_the_same_endpoint),
		cmocka_unit_test(a_call_that_succeeds_leaves_errno_alone),
		cmocka_unit_test(neither_kind_of_close_leaks_descriptors),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
