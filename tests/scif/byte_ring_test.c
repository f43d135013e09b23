/* When the ring of a stream touches its socket, with both ends driven by hand. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "scif/stream/byte_ring.h"

static struct rdmux_byte_ring ring;
static struct rdmux_byte_cursor sender, receiver;
static int sockets[2];
static uint8_t bytes[2 * RDMUX_BYTE_RING_CAPACITY];

static void start(void)
{
	memset(&ring, 0, sizeof(ring));
	memset(&sender, 0, sizeof(sender));
	memset(&receiver, 0, sizeof(receiver));
	assert_return_code(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
}

static size_t try_to_put(size_t length)
{
	struct rdmux_byte_message message = { bytes, sender.position, length, RDMUX_NOWHERE };
	size_t count;

	assert_int_equal(rdmux_byte_ring_put(&ring, &sender, sockets[0], &message, &count), 0);
	return count;
}

static void put(size_t length)
{
	assert_int_equal(try_to_put(length), length);
}

static size_t take(size_t length)
{
	return rdmux_byte_ring_take(&ring, &receiver, sockets[1], bytes, 1, length);
}

static bool is_rung(void)
{
	return poll(&(struct pollfd){ .fd = sockets[1], .events = POLLIN }, 1, 0);
}

/* With the sockets closed, any system call would fail the exchange. */
static void a_waiting_receiver_costs_no_system_call(void **state)
{
	start();
	close(sockets[0]);
	close(sockets[1]);
	for (int i = 0; i < 20000; i++) {
		rdmux_byte_ring_claim(&ring, 1);
		put(1);
		assert_int_equal(take(1), 1);
	}
}

static void bytes_beyond_the_claim_ring_the_bell(void **state)
{
	start();
	rdmux_byte_ring_claim(&ring, 4);
	put(4);
	assert_false(is_rung());
	put(1);
	assert_int_equal(take(4), 4);
	assert_true(is_rung());
	rdmux_byte_ring_claim(&ring, 1);
	assert_int_equal(take(1), 1);
	assert_false(is_rung());
}

static void a_claim_that_was_taken_back_does_not_count(void **state)
{
	start();
	rdmux_byte_ring_claim(&ring, 100);
	rdmux_byte_ring_claim(&ring, 0);
	put(1);
	assert_true(is_rung());
}

static void a_ring_of_nonsense_yields_no_more_than_was_asked_for(void **state)
{
	start();
	memset(&ring, 0xff, sizeof(ring));
	ring.head = 0;
	ring.doorbell = ring.ballast = 0;
	bytes[100] = 7;
	assert_int_equal(take(100), 100);
	assert_int_equal(bytes[100], 7);
	assert_in_range(try_to_put(sizeof(bytes)), 0, RDMUX_BYTE_RING_CAPACITY);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_waiting_receiver_costs_no_system_call),
		cmocka_unit_test(bytes_beyond_the_claim_ring_the_bell),
		cmocka_unit_test(a_claim_that_was_taken_back_does_not_count),
		cmocka_unit_test(a_ring_of_nonsense_yields_no_more_than_was_asked_for),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
