/* What scif_poll reports, and what the kernel's own calls see of an endpoint. */
#include <sys/epoll.h>

#include "scif/fixture.h"

#define BOTH (SCIF_POLLIN | SCIF_POLLOUT)

static short plain_events(int fd, short events, int timeout)
{
	struct pollfd entry = { .fd = fd, .events = events };

	require(poll(&entry, 1, timeout) >= 0);
	return entry.revents;
}

static int poll_for_ever(scif_epd_t epd)
{
	struct scif_pollepd entry = { .epd = epd, .events = SCIF_POLLIN };

	return scif_poll(&entry, 1, -1) == 1 ? entry.revents : -1;
}

static void each_state_reports_exactly_its_bits(void **state)
{
	struct scif_portID address;
	scif_epd_t idle = scif_open(), listener = listener_new(1, &address);

	assert_int_equal(events_soon(idle, BOTH), SCIF_POLLERR);
	scif_bind(idle, 0);
	assert_int_equal(events_soon(idle, BOTH), SCIF_POLLERR);
	assert_int_equal(events_now(listener, BOTH), 0);
	assert_int_equal(events_soon(listener, SCIF_POLLOUT), SCIF_POLLERR);

	scif_epd_t caller = caller_new(address);

	assert_int_equal(events_soon(listener, BOTH), SCIF_POLLIN);
	assert_int_equal(events_now(caller, BOTH), 0);
	assert_int_equal(events_soon(caller, SCIF_POLLIN), SCIF_POLLERR);

	scif_epd_t accepted = accept_one(listener);

	assert_int_equal(events_soon(caller, BOTH), SCIF_POLLOUT);
	assert_true(scif_connect(caller, &address) > 0);
	assert_int_equal(events_now(accepted, BOTH), SCIF_POLLOUT);
	send_word(caller, 1);
	assert_int_equal(events_soon(accepted, SCIF_POLLIN), SCIF_POLLIN);
	assert_int_equal(events_now(accepted, BOTH), BOTH);
	send_word(accepted, 1);
	scif_close(caller);
	assert_int_equal(events_soon(accepted, 0), SCIF_POLLHUP);
	assert_int_equal(events_now(accepted, BOTH), SCIF_POLLIN | SCIF_POLLHUP);
	receive_word(accepted);
	assert_int_equal(events_now(accepted, BOTH), SCIF_POLLHUP);
	scif_close(accepted);
	assert_int_equal(events_now(accepted, BOTH), SCIF_POLLNVAL);
	scif_close(idle);
	scif_close(listener);
}

static void other_descriptors_may_be_mixed_in(void **state)
{
	struct pair pair = pair_new();
	scif_epd_t stale = scif_open();
	int ends[2];

	assert_return_code(pipe(ends), 0);
	assert_int_equal(dup2(ends[0], stale), stale);

	struct scif_pollepd entries[] = {
		{ pair.a, SCIF_POLLIN, -1 },
		{ -1, SCIF_POLLIN, -1 },
		{ stale, SCIF_POLLIN, -1 },
	};

	assert_int_equal(scif_poll(entries, 3, 1), 0);
	assert_int_equal(write(ends[1], "x", 1), 1);
	assert_int_equal(scif_poll(entries, 3, -1), 1);
	assert_int_equal(entries[0].revents | entries[1].revents, 0);
	assert_int_equal(entries[2].revents, SCIF_POLLIN);
	assert_int_equal(scif_poll(NULL, 0, 0), 0);
	expect_error(scif_poll(NULL, 1, 0), EFAULT);
	expect_error(scif_poll(entries, UINT32_MAX, 0), EINVAL);
	pair_close(pair);
}

static void a_sleeping_poll_ends_with_data_a_signal_or_cancellation(void **state)
{
	struct pair pair = pair_new();
	struct background background;

	background_start(&background, poll_for_ever, pair.a);
	send_word(pair.b, 1);
	assert_int_equal(background_finish(&background), SCIF_POLLIN);
	receive_word(pair.a);

	background_start(&background, poll_for_ever, pair.a);
	background_signal(&background, 0);
	expect_error(background_finish(&background), EINTR);

#ifndef __SANITIZE_ADDRESS__ /* which trips over the frames that cancellation unwinds */
	background_start(&background, poll_for_ever, pair.a);
	pthread_cancel(background.thread);
	background_finish(&background);
#endif
	scif_close(pair.a);
	assert_int_equal(events_soon(pair.b, 0), SCIF_POLLHUP);
	scif_close(pair.b);
}

static void plain_poll_sees_callers_and_the_end_of_a_connect(void **state)
{
	struct scif_portID address;
	scif_epd_t listener = listener_new(1, &address);

	assert_int_equal(plain_events(listener, POLLIN, 0), 0);

	scif_epd_t caller = caller_new(address);

	assert_int_equal(plain_events(listener, POLLIN, PATIENCE_MS), POLLIN);
	assert_int_equal(plain_events(caller, POLLIN | POLLOUT, 0), 0);

	scif_epd_t accepted = accept_one(listener);

	assert_int_equal(plain_events(caller, POLLOUT, PATIENCE_MS), POLLOUT);
	assert_true(scif_connect(caller, &address) > 0);
	assert_int_equal(plain_events(listener, POLLIN, 0), 0);
	assert_int_equal(plain_events(caller, POLLIN | POLLOUT, 0), POLLOUT);
	assert_int_equal(plain_events(accepted, POLLIN | POLLOUT, 0), POLLOUT);
	scif_close(listener);
	pair_close((struct pair){ caller, accepted });
}

static void select_and_epoll_see_data_and_the_hang_up(void **state)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLRDHUP | EPOLLET };
	int watcher = epoll_create1(0);
	struct pair pair = pair_new();
	fd_set readable;

	assert_return_code(epoll_ctl(watcher, EPOLL_CTL_ADD, pair.a, &event), 0);
	for (int i = 0; i < 3; i++) {
		assert_int_equal(epoll_wait(watcher, &event, 1, 0), 0);
		send_word(pair.b, i);
		assert_int_equal(epoll_wait(watcher, &event, 1, PATIENCE_MS), 1);
		assert_int_equal(event.events, EPOLLIN);
		FD_ZERO(&readable);
		FD_SET(pair.a, &readable);
		assert_int_equal(select(pair.a + 1, &readable, NULL, NULL, NULL), 1);
		assert_int_equal(receive_word(pair.a), i);
	}
	scif_close(pair.b);
	assert_int_equal(epoll_wait(watcher, &event, 1, PATIENCE_MS), 1);
	assert_true(event.events & EPOLLRDHUP);
	scif_close(pair.a);
	close(watcher);
}

static void both_polls_always_match_what_is_buffered(void **state)
{
	static uint8_t bytes[8192];
	uint64_t seed = 3;
	int buffered = 0;

	if (variant_is("tcp"))
		return; /* the kernel decides how much TCP buffers */

	struct pair pair = pair_new();

	for (int step = 0; step < 3000; step++) {
		int most = 1 << next_random(&seed) % 14, length = 1 + next_random(&seed) % most;
		bool sending = next_random(&seed) % 2;
		int possible = sending ? 4095 - buffered : buffered;
		int moved = sending ? scif_send(pair.a, bytes, length, 0)
				    : scif_recv(pair.b, bytes, length, 0);

		assert_int_equal(moved, length < possible ? length : possible);
		buffered += sending ? moved : -moved;
		assert_int_equal(plain_events(pair.b, POLLIN, 0), buffered ? POLLIN : 0);
		assert_int_equal(events_now(pair.b, POLLIN), buffered ? POLLIN : 0);
		assert_int_equal(plain_events(pair.a, BOTH, 0), buffered < 4095 ? POLLOUT : 0);
		assert_int_equal(events_now(pair.a, BOTH), buffered < 4095 ? POLLOUT : 0);
	}
	pair_close(pair);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_state_reports_exactly_its_bits),
		cmocka_unit_test(other_descriptors_may_be_mixed_in),
		cmocka_unit_test(a_sleeping_poll_ends_with_data_a_signal_or_cancellation),
		cmocka_unit_test(plain_poll_sees_callers_and_the_end_of_a_connect),
		cmocka_unit_test(select_and_epoll_see_data_and_the_hang_up),
		cmocka_unit_test(both_polls_always_match_what_is_buffered),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
