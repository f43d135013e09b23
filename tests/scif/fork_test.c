/* Endpoints that follow their descriptors into a child. */
#include <signal.h>
#include <sys/wait.h>

#include "scif/fixture.h"

#define CLIENTS 3

static struct scif_portID address;

/* Each end reads the other's window and writes it back changed, into a second one. */
static void trade(scif_epd_t epd)
{
	uint8_t *offered = window_new(epd, 0, 4, SCIF_PROT_READ);
	uint8_t *received = window_new(epd, 4, 8, READ_WRITE);

	fill(offered, 4 * PAGE, getpid());
	send_word(epd, getpid());

	uint64_t peer = receive_word(epd);

	require(!scif_readfrom(epd, PAGES(4), 4 * PAGE, 0, SCIF_RMA_SYNC));
	require(is_filled(received, 4 * PAGE, peer));
	require(!scif_writeto(epd, 0, 4 * PAGE, PAGES(8), SCIF_RMA_SYNC));
	send_word(epd, 0);
	receive_word(epd);
	require(is_filled(received + PAGES(4), 4 * PAGE, peer));
}

static void call_and_trade(scif_epd_t listener)
{
	scif_epd_t epd = scif_open();

	require(!scif_close(listener) && scif_connect(epd, &address) > 0);
	trade(epd);
	require(events_soon(epd, 0) == SCIF_POLLHUP);
}

static void a_server_may_fork_after_accept(void **state)
{
	scif_epd_t listener = listener_new(CLIENTS, &address);
	pid_t children[2 * CLIENTS];

	for (int i = 0; i < CLIENTS; i++)
		children[i] = child_new(call_and_trade, listener);
	for (int i = 0; i < CLIENTS; i++) {
		scif_epd_t epd = accept_one(listener);

		children[CLIENTS + i] = child_new(trade, epd);
		(i % 2 ? close : scif_close)(epd);
	}
	for (int i = 0; i < 2 * CLIENTS; i++)
		expect_success(children[i]);
	scif_close(listener);
}

static void both_ends_may_move_to_children(void **state)
{
	struct pair pair = pair_new();
	pid_t children[] = { child_new(trade, pair.a), child_new(trade, pair.b) };

	pair_close(pair);
	expect_success(children[0]);
	expect_success(children[1]);
}

static void accept_and_trade(scif_epd_t listener)
{
	trade(accept_one(listener));
}

static void a_child_may_accept_on_its_parents_listener(void **state)
{
	scif_epd_t listener = listener_new(1, &address);
	pid_t children[] = { child_new(accept_and_trade, listener),
			     child_new(call_and_trade, listener) };

	expect_success(children[0]);
	expect_success(children[1]);
	scif_close(listener);
}

static void echo_once(scif_epd_t epd)
{
	send_word(epd, receive_word(epd));
	require(!scif_close(epd));
}

static void parent_and_child_share_one_stream(void **state)
{
	struct pair pair = pair_new();

	for (int i = 0; i < 3; i++)
		send_word(pair.a, i);
	send_word(pair.b, receive_word(pair.b));
	expect_success(child_new(echo_once, pair.b));
	assert_int_equal(events_now(pair.a, 0), 0);
	echo_once(pair.b);
	for (int i = 0; i < 3; i++)
		assert_int_equal(receive_word(pair.a), i);
	assert_int_equal(events_soon(pair.a, SCIF_POLLIN), SCIF_POLLHUP);
	scif_close(pair.a);
}

static void receive_for_ever(scif_epd_t epd)
{
	send_word(epd, 0);
	receive_word(epd);
}

static void a_child_that_is_killed_in_a_call_does_not_block_its_parent(void **state)
{
	struct pair pair = pair_new();
	pid_t child = child_new(receive_for_ever, pair.b);

	receive_word(pair.a);
	usleep(20000);
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	send_word(pair.a, 7);
	assert_int_equal(receive_word(pair.b), 7);
	pair_close(pair);
}

static void use_the_parents_endpoint(scif_epd_t epd)
{
	uint8_t *page = pages_new(1);

	require(scif_register(epd, page, PAGE, 0, READ_WRITE, 0) == -1 && errno == EBUSY);
	require(scif_unregister(epd, 0, PAGE) == -1 && errno == EBUSY);
	require(scif_writeto(epd, 0, PAGE, 0, 0) == -1 && errno == EBUSY);
	fill(page, PAGE, 2);
	require(!scif_vwriteto(epd, page, PAGE, 0, 0));
	require(!scif_close(epd));
}

static void windows_stay_with_the_process_that_registered_them(void **state)
{
	struct pair pair = pair_new();
	uint8_t *ours = window_new(pair.a, 0, 1, READ_WRITE);
	uint8_t *theirs = window_new(pair.b, 0, 1, READ_WRITE);

	assert_int_equal(scif_writeto(pair.a, 0, PAGE, 0, 0), 0);
	expect_success(child_new(use_the_parents_endpoint, pair.a));
	assert_true(is_filled(theirs, PAGE, 2));
	assert_int_equal(scif_writeto(pair.b, 0, PAGE, 0, 0), 0);
	assert_true(is_filled(ours, PAGE, 2));
	pair_close(pair);
}

static void sleep_for_ever(scif_epd_t epd)
{
	pause();
}

static void a_listener_stops_when_the_process_that_accepted_closes_it(void **state)
{
	scif_epd_t listener = listener_new(1, &address), caller = caller_new(address);
	scif_epd_t accepted = accept_one(listener), late = scif_open();
	pid_t child = child_new(sleep_for_ever, listener);

	scif_close(listener);
	expect_error(scif_connect(late, &address), ECONNREFUSED);
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	scif_close(late);
	pair_close((struct pair){ caller, accepted });
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_server_may_fork_after_accept),
		cmocka_unit_test(both_ends_may_move_to_children),
		cmocka_unit_test(a_child_may_accept_on_its_parents_listener),
		cmocka_unit_test(parent_and_child_share_one_stream),
		cmocka_unit_test(a_child_that_is_killed_in_a_call_does_not_block_its_parent),
		cmocka_unit_test(windows_stay_with_the_process_that_registered_them),
		cmocka_unit_test(a_listener_stops_when_the_process_that_accepted_closes_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
