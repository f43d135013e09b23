/* The ring of the shared-memory transport, with both sides in one thread. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "net/shm/payload.h"
#include "net/shm/ring.h"

#define AREA_BYTES (64u * 1024)
#define AREAS 2

static _Alignas(RDMUX_CACHE_LINE) uint8_t memory[AREAS * AREA_BYTES];
static struct rdmux_ring_writer writer;
static struct rdmux_ring_cursor head;

static int clear_ring(void **state)
{
	memset(memory, 0, sizeof(memory));
	rdmux_ring_start_writing(&writer, memory, 0, AREA_BYTES);
	rdmux_ring_start_reading(&head, memory, 0, sizeof(memory));
	return 0;
}

static size_t length_of_packet(unsigned number)
{
	unsigned seed = number;
	size_t limit = rand_r(&seed) % 8 ? 200 : 20000;

	return 4 * (1 + (size_t)rand_r(&seed) % limit / 4);
}

/* Every word of the payload would pass for the word of a packet on one of the next laps. */
static void fill_with_decoys(uint8_t *bytes, size_t length, uint32_t stamp, unsigned number)
{
	uint32_t decoy = (stamp + ((1 + number % 3) << RDMUX_RING_LENGTH_BITS)) | (number & 0xff);

	for (size_t at = 0; at < length; at += sizeof(decoy))
		memcpy(bytes + at, &decoy, sizeof(decoy));
}

static bool has_room(size_t length)
{
	return rdmux_ring_has_room(&writer, length) ||
	       rdmux_ring_make_room(&writer, rdmux_ring_place(&head), length);
}

static void packets_come_whole_and_in_order_and_old_payload_is_never_one(void **state)
{
	static uint8_t expected[20004];
	unsigned produced = 0, consumed = 0, moves = 0, seed = 1;

	while (consumed < 100000) {
		for (unsigned run = rand_r(&seed) % 100; run; run--, produced++) {
			size_t length = length_of_packet(produced);

			if (rand_r(&seed) % 100 == 0 &&
			    rdmux_ring_is_followed(&writer, rdmux_ring_place(&head)))
				rdmux_ring_move(&writer, ++moves % AREAS * AREA_BYTES, AREA_BYTES);
			if (!has_room(length))
				break;
			fill_with_decoys(rdmux_ring_bytes(&writer.tail), length, writer.tail.stamp,
					 produced);
			rdmux_ring_commit(&writer, length, rdmux_ring_footprint(length));
		}
		for (unsigned run = rand_r(&seed) % 150; run && consumed < produced; run--) {
			size_t length = length_of_packet(consumed);

			assert_int_equal(rdmux_ring_peek(&head), length);
			fill_with_decoys(expected, length, head.stamp, consumed++);
			assert_memory_equal(rdmux_ring_bytes(&head), expected, length);
			rdmux_ring_consume(&head, length);
		}
		if (consumed == produced)
			assert_int_equal(rdmux_ring_peek(&head), -EAGAIN);
	}
	/* So the stamps have come round. */
	assert_true(head.lap > 0x800 && moves > 100);
}

static void empty_ring_takes_its_longest_packet_wherever_the_last_one_ended(void **state)
{
	enum {
		SMALL = 768
	};

	for (unsigned lines = 0; lines < 2 * SMALL / RDMUX_CACHE_LINE; lines++) {
		clear_ring(state);
		rdmux_ring_start_writing(&writer, memory, 0, SMALL);
		for (unsigned line = 0; line < lines; line++) {
			assert_true(has_room(8));
			rdmux_ring_commit(&writer, 8, rdmux_ring_footprint(8));
			assert_int_equal(rdmux_ring_peek(&head), 8);
			rdmux_ring_consume(&head, 8);
		}
		assert_true(has_room(rdmux_ring_longest(SMALL)));
		assert_true(rdmux_ring_bytes(&writer.tail) + rdmux_ring_longest(SMALL) <
			    memory + SMALL);
	}
}

static void length_that_passes_the_end_is_refused(void **state)
{
	rdmux_ring_start_reading(&head, memory, sizeof(memory) - (size_t)2 * RDMUX_CACHE_LINE,
				 sizeof(memory));
	*rdmux_ring_word(head.at) = head.stamp | 61;
	assert_int_equal(rdmux_ring_peek(&head), -EPROTO);
}

static void jump_to_a_place_that_is_no_line_of_the_memory_is_refused(void **state)
{
	const uint32_t offsets[] = { 4, sizeof(memory), UINT32_MAX - 63 };

	for (unsigned i = 0; i < RDMUX_COUNT(offsets); i++) {
		*rdmux_ring_word(head.at) = head.stamp | RDMUX_RING_JUMP;
		*rdmux_ring_word(rdmux_ring_bytes(&head)) = offsets[i];
		assert_int_equal(rdmux_ring_peek(&head), -EPROTO);
	}
}

static void jumps_without_end_are_refused(void **state)
{
	for (uint32_t line = 1; line < 10; line++)
		rdmux_ring_move(&writer, line * RDMUX_CACHE_LINE, AREA_BYTES);
	assert_int_equal(rdmux_ring_peek(&head), -EPROTO);
}

static void reader_that_lies_about_its_place_never_gets_a_packet_out_of_the_area(void **state)
{
	unsigned seed = 3;

	for (unsigned round = 0; round < 100000; round++) {
		size_t length = length_of_packet(round);
		uint64_t place = (uint64_t)(writer.tail.lap + rand_r(&seed) % 3 - 1) << 32 |
				 (uint32_t)(rand_r(&seed) % (3 * AREA_BYTES) - AREA_BYTES);

		if (rdmux_ring_has_room(&writer, length) ||
		    rdmux_ring_make_room(&writer, place, length))
			rdmux_ring_commit(&writer, length, rdmux_ring_footprint(length));
		assert_in_range(writer.tail.at - memory, 0, AREA_BYTES - RDMUX_CACHE_LINE);
	}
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
		cmocka_unit_test_setup(packets_come_whole_and_in_order_and_old_payload_is_never_one,
				       clear_ring),
		cmocka_unit_test_setup(
			empty_ring_takes_its_longest_packet_wherever_the_last_one_ended,
			clear_ring),
		cmocka_unit_test_setup(length_that_passes_the_end_is_refused, clear_ring),
		cmocka_unit_test_setup(jump_to_a_place_that_is_no_line_of_the_memory_is_refused,
				       clear_ring),
		cmocka_unit_test_setup(jumps_without_end_are_refused, clear_ring),
		cmocka_unit_test_setup(
			reader_that_lies_about_its_place_never_gets_a_packet_out_of_the_area,
			clear_ring),
		cmocka_unit_test(payload_is_copied_exactly_either_way_and_during_trials),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
