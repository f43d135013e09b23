/* The byte stream. */
#include <signal.h>

#include "init/statistics.h"
#include "proto/counters.h"
#include "scif/fixture.h"

#define BUFFERED 4095
#define LONG_STREAM (1 << 20)
#define RECORD 10000
#define RECORDS 20

static uint8_t stream[LONG_STREAM];
/* More than TCP buffers. */
static uint8_t flood[64 << 20];

static int receive_ten(scif_epd_t epd)
{
	char bytes[10];

	return scif_recv(epd, bytes, sizeof(bytes), SCIF_RECV_BLOCK);
}

static int send_flood(scif_epd_t epd)
{
	return scif_send(epd, flood, sizeof(flood), SCIF_SEND_BLOCK);
}

static void bad_calls_fail_as_the_driver_did(void **state)
{
	int (*calls[])(scif_epd_t, void *, int, int) = { scif_send, scif_recv };
	struct scif_portID address;
	scif_epd_t idle = scif_open(), listener = listener_new(1, &address), orphan = orphan_new();
	struct pair pair = pair_new();
	char byte = 0;

	for (int i = 0; i < 2; i++) {
		assert_int_equal(calls[i](idle, NULL, 0, 2), 0);
		expect_error(calls[i](pair.a, &byte, -1, 0), EINVAL);
		expect_error(calls[i](pair.a, &byte, 1, 2), EINVAL);
		expect_error(calls[i](idle, &byte, 1, 1), ENOTCONN);
		expect_error(calls[i](listener, &byte, 1, 1), ENOTCONN);
		expect_error(calls[i](pair.a, NULL, 1, 1), EFAULT);
		expect_error(calls[i](orphan, &byte, 1, 0), ECONNRESET);
		expect_error(calls[i](orphan, &byte, 1, 1), ECONNRESET);
		assert_int_equal(calls[i](i ? pair.b : pair.a, &byte, 1, 3), 1);
	}
	assert_int_equal(scif_recv(pair.a, &byte, 1, 0), 0);
	scif_close(idle);
	scif_close(listener);
	scif_close(orphan);
	pair_close(pair);
}

static void each_direction_buffers_4095_bytes(void **state)
{
	struct pair pair = pair_new();

	assert_int_equal(scif_send(pair.a, stream, BUFFERED, SCIF_SEND_BLOCK), BUFFERED);
	assert_int_equal(scif_send(pair.b, stream, BUFFERED, 0), BUFFERED);
	if (!variant_is("tcp")) {
		assert_int_equal(scif_send(pair.a, stream, 1, 0), 0);
		assert_int_equal(scif_recv(pair.b, stream, 10000, 0), BUFFERED);
		assert_int_equal(scif_send(pair.a, stream, 10000, 0), BUFFERED);
	}
	pair_close(pair);
}

static void what_was_sent_outlasts_the_sender(void **state)
{
	struct pair pair = pair_new();
	char bytes[10];

	assert_int_equal(scif_send(pair.b, "unread", 6, 0), 6);
	assert_int_equal(scif_send(pair.a, "abcdef", 6, 0), 6);
	scif_close(pair.a);
	assert_int_equal(events_soon(pair.b, 0), SCIF_POLLHUP);
	expect_error(scif_send(pair.b, bytes, 1, 0), ECONNRESET);
	assert_int_equal(scif_recv(pair.b, bytes, 2, 0), 2);
	assert_int_equal(scif_recv(pair.b, bytes + 2, 8, SCIF_RECV_BLOCK), 4);
	assert_memory_equal(bytes, "abcdef", 6);
	expect_error(receive_ten(pair.b), ECONNRESET);
	scif_close(pair.b);
}

/* Returns the number of bytes that fitted. */
static uint64_t send_until_full(scif_epd_t epd)
{
	uint8_t bytes[1000];
	uint64_t total = 0;

	memset(bytes, 7, sizeof(bytes));
	for (int sent; (sent = scif_send(epd, bytes, sizeof(bytes), 0)); total += sent)
		require(sent > 0);
	return total;
}

/* A TCP socket that is closed over unread bytes drops what it has not sent. */
static void a_close_over_unread_bytes_loses_nothing_that_was_sent(void **state)
{
	int (*const closes[])(int) = { scif_close, close };

	for (size_t i = 0; i < 2; i++) {
		struct pair pair = pair_new();
		uint8_t bytes[1000];

		send_word(pair.b, 1);
		events_soon(pair.a, SCIF_POLLIN);

		int64_t left = send_until_full(pair.a);

		assert_int_equal(closes[i](pair.a), 0);
		for (int got; (got = scif_recv(pair.b, bytes, sizeof(bytes), SCIF_RECV_BLOCK)) > 0;)
			left -= got;
		assert_int_equal(left, 0);
		scif_close(pair.b);
	}
}

static void a_send_notices_the_close_although_earlier_bytes_are_unread(void **state)
{
	struct pair pair = pair_new();

	send_word(pair.a, 1);
	close(pair.b);
	poll(&(struct pollfd){ .fd = pair.a, .events = POLLRDHUP }, 1, PATIENCE_MS);
	expect_error(scif_send(pair.a, "x", 1, 0), ECONNRESET);
	scif_close(pair.a);
}

static void a_blocking_receive_waits_for_all_of_it(void **state)
{
	struct pair pair = pair_new();
	struct background background;

	send_word(pair.a, 1);
	background_start(&background, receive_ten, pair.b);
	assert_false(background.is_done);
	send_word(pair.a, 2);
	assert_int_equal(background_finish(&background), 10);
	assert_int_equal(events_soon(pair.b, SCIF_POLLIN), SCIF_POLLIN);
	pair_close(pair);
}

static void the_peers_close_ends_a_wait_with_what_was_moved(void **state)
{
	struct pair pair = pair_new();
	struct background sender, receiver;

	send_word(pair.b, 1);
	background_start(&receiver, receive_ten, pair.a);
	background_start(&sender, send_flood, pair.a);
	scif_close(pair.b);
	assert_in_range(background_finish(&sender), BUFFERED, sizeof(flood) - 1);
	assert_int_equal(background_finish(&receiver), 8);
	scif_close(pair.a);
}

static void signals_interrupt_unless_they_restart(void **state)
{
	struct pair pair = pair_new();
	struct background background;

	background_start(&background, receive_ten, pair.a);
	background_signal(&background, SA_RESTART);
	assert_false(background.is_done);
	background_signal(&background, 0);
	expect_error(background_finish(&background), EINTR);

	background_start(&background, send_flood, pair.a);
	background_signal(&background, 0);
	assert_in_range(background_finish(&background), BUFFERED, sizeof(flood) - 1);
	pair_close(pair);
}

static void closing_does_not_disturb_a_thread_that_is_receiving(void **state)
{
	struct pair pair = pair_new();
	struct background background;

	background_start(&background, receive_ten, pair.a);
	assert_int_equal(scif_close(pair.a), 0);
	expect_error(scif_send(pair.a, "x", 1, 0), EBADF);
	assert_int_equal(scif_send(pair.b, stream, 10, SCIF_SEND_BLOCK), 10);
	assert_int_equal(background_finish(&background), 10);
	assert_int_equal(events_soon(pair.b, 0), SCIF_POLLHUP);
	scif_close(pair.b);
}

/* Moves all of @bytes in pieces of random length, blocking or not. */
static void move_at_random(int (*call)(scif_epd_t, void *, int, int), scif_epd_t epd, short event,
			   uint8_t *bytes, uint64_t seed)
{
	for (int done = 0; done < LONG_STREAM;) {
		int most = 1 << next_random(&seed) % 15, length = 1 + next_random(&seed) % most;
		int flags = next_random(&seed) % 2;

		length = length < LONG_STREAM - done ? length : LONG_STREAM - done;
		if (!flags)
			require(poll(&(struct pollfd){ epd, event, 0 }, 1, PATIENCE_MS) == 1);

		int moved = call(epd, bytes + done, length, flags);

		require(flags ? moved == length : moved >= 0);
		done += moved;
	}
}

static int send_at_random(scif_epd_t epd)
{
	move_at_random(scif_send, epd, POLLOUT, stream, 1);
	return 0;
}

static void any_mixture_of_calls_delivers_the_stream_in_order(void **state)
{
	enum rdmux_path path = variant_is("tcp") ? RDMUX_PATH_TCP : RDMUX_PATH_SHM;
	struct rdmux_counters before, after;
	struct pair pair = pair_new();
	struct background background;

	rdmux_counters_read(&before);
	fill(stream, LONG_STREAM, 5);
	background_start(&background, send_at_random, pair.a);
	move_at_random(scif_recv, pair.b, POLLIN, flood, 2);
	background_finish(&background);
	assert_true(is_filled(flood, LONG_STREAM, 5));
	assert_int_equal(poll(&(struct pollfd){ pair.b, POLLIN, 0 }, 1, 0), 0);

	rdmux_counters_read(&after);
	assert_int_equal(after.of[RDMUX_FRONT_END_SCIF][path].bytes_sent -
				 before.of[RDMUX_FRONT_END_SCIF][path].bytes_sent,
			 LONG_STREAM);
	pair_close(pair);
}

static int send_records(scif_epd_t epd)
{
	static _Atomic uint8_t senders;
	uint8_t record[RECORD];

	memset(record, ++senders, sizeof(record));
	for (int i = 0; i < RECORDS; i++)
		require(scif_send(epd, record, RECORD, SCIF_SEND_BLOCK) == RECORD);
	return 0;
}

static void *send_records_too(void *epd)
{
	send_records(*(scif_epd_t *)epd);
	return NULL;
}

static void sends_of_several_threads_stay_whole(void **state)
{
	struct pair pair = pair_new();
	struct background background;
	pthread_t other;

	background_start(&background, send_records, pair.a);
	pthread_create(&other, NULL, send_records_too, &pair.a);
	for (int i = 0; i < 2 * RECORDS; i++) {
		assert_int_equal(scif_recv(pair.b, stream, RECORD, SCIF_RECV_BLOCK), RECORD);
		assert_memory_equal(stream, stream + 1, RECORD - 1);
	}
	background_finish(&background);
	pthread_join(other, NULL);
	pair_close(pair);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(bad_calls_fail_as_the_driver_did),
		cmocka_unit_test(each_direction_buffers_4095_bytes),
		cmocka_unit_test(what_was_sent_outlasts_the_sender),
		cmocka_unit_test(a_close_over_unread_bytes_loses_nothing_that_was_sent),
		cmocka_unit_test(a_send_notices_the_close_although_earlier_bytes_are_unread),
		cmocka_unit_test(a_blocking_receive_waits_for_all_of_it),
		cmocka_unit_test(the_peers_close_ends_a_wait_with_what_was_moved),
		cmocka_unit_test(signals_interrupt_unless_they_restart),
		cmocka_unit_test(closing_does_not_disturb_a_thread_that_is_receiving),
		cmocka_unit_test(any_mixture_of_calls_delivers_the_stream_in_order),
		cmocka_unit_test(sends_of_several_threads_stay_whole),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
