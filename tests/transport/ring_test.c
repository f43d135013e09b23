/* The ring of the shared-memory transport, with both sides in one thread. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "net/shm/payload.h"
#include "net/shm/ring.h"

static struct rdmux_ring ring;

static int clear_ring(void **state)
{
	memset(&ring, 0, sizeof(ring));
	return 0;
}

static size_t length_of_frame(unsigned number)
{
	unsigned seed = number;
	size_t limit = rand_r(&seed) % 8 ? 200 : 20000;

	return 4 * (1 + (size_t)rand_r(&seed) % limit / 4);
}

/* Every word of the payload would pass for the word of a frame on the next lap. */
static void fill_with_decoys(uint8_t *bytes, size_t length, uint64_t position, unsigned number)
{
	uint32_t decoy = rdmux_ring_stamp(position + RDMUX_RING_BYTES) << RDMUX_RING_LENGTH_BITS |
			 (number & 0xff);

	for (size_t at = 0; at < length; at += sizeof(decoy))
		memcpy(bytes + at, &decoy, sizeof(decoy));
}

static void frames_come_whole_and_in_order_and_old_payload_is_never_one(void **state)
{
	static uint8_t expected[20004];
	uint64_t head = 0, tail = 0;
	unsigned produced = 0, consumed = 0, seed = 1;

	while (consumed < 50000) {
		for (unsigned run = rand_r(&seed) % 300; run; run--, produced++) {
			size_t length = length_of_frame(produced);

			if (!rdmux_ring_has_room(head, tail, length))
				break;
			/* Some laps end early, and leave words that are many laps old. */
			if (rand_r(&seed) % 500 == 0 && tail % RDMUX_RING_BYTES &&
			    rdmux_ring_has_room(head, tail + rdmux_ring_left_in_lap(tail), length))
				rdmux_ring_wrap(&ring, &tail);

			uint8_t *bytes = rdmux_ring_reserve(&ring, &tail, length);

			fill_with_decoys(bytes, length, tail, produced);
			rdmux_ring_commit(&ring, &tail, length);
		}
		for (unsigned run = rand_r(&seed) % 400; run && consumed < produced; run--) {
			size_t length = length_of_frame(consumed);

			assert_int_equal(rdmux_ring_peek(&ring, &head), length);
			fill_with_decoys(expected, length, head, consumed++);
			assert_memory_equal(rdmux_ring_bytes(&ring, head), expected, length);
			head += rdmux_ring_footprint(length);
		}
		if (consumed == produced)
			assert_int_equal(rdmux_ring_peek(&ring, &head), -EAGAIN);
	}
	assert_true(head > 100 * RDMUX_RING_BYTES);
}

static void length_that_passes_the_end_is_refused(void **state)
{
	uint64_t head = RDMUX_RING_BYTES - RDMUX_CACHE_LINE;

	*rdmux_ring_word(&ring, head) = rdmux_ring_stamp(head) << RDMUX_RING_LENGTH_BITS | 61;
	assert_int_equal(rdmux_ring_peek(&ring, &head), -EPROTO);
}

static void wrap_at_the_start_is_refused(void **state)
{
	uint64_t head = 0;

	*rdmux_ring_word(&ring, 0) =
		rdmux_ring_stamp(0) << RDMUX_RING_LENGTH_BITS | RDMUX_RING_WRAP;
	assert_int_equal(rdmux_ring_peek(&ring, &head), -EPROTO);
}

static void consumer_that_claims_to_be_ahead_gives_no_room(void **state)
{
	assert_false(rdmux_ring_has_room(128, 64, 8));
}

static void payload_is_copied_exactly_either_way_and_during_trials(void **state)
{
	enum {
		LONGEST = 3 * RDMUX_PAYLOAD_LONG,
		ROOM = LONGEST + 2 * RDMUX_CACHE_LINE
	};
	static uint8_t source[ROOM], expected[ROOM], copied[ROOM];
	struct rdmux_payload_copier copier = { 0 };
	unsigned seed = 2;

	for (size_t i = 0; i < ROOM; i++)
		source[i] = (uint8_t)rand_r(&seed);
	for (unsigned round = 0; round < 5000; round++) {
		size_t length = (size_t)rand_r(&seed) % LONGEST;
		size_t from = (size_t)rand_r(&seed) % RDMUX_CACHE_LINE;
		size_t to = (size_t)rand_r(&seed) % RDMUX_CACHE_LINE;

		copier.bypassing = rand_r(&seed) % 2;
		rdmux_payload_copy(&copier, copied + to, source + from, length);
		memcpy(expected + to, source + from, length);
		assert_memory_equal(copied, expected, ROOM);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(frames_come_whole_and_in_order_and_old_payload_is_never_one,
				       clear_ring),
		cmocka_unit_test_setup(length_that_passes_the_end_is_refused, clear_ring),
		cmocka_unit_test_setup(wrap_at_the_start_is_refused, clear_ring),
		cmocka_unit_test(consumer_that_claims_to_be_ahead_gives_no_room),
		cmocka_unit_test(payload_is_copied_exactly_either_way_and_during_trials),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
