/*
 * usage: test_wire_fuzz [FOLDER]
 *
 * Runs the fuzz target on seeded inputs: nearly sound conversations, with edge values and damaged
 * bytes. Given a folder, it also leaves them there as a corpus for libFuzzer. TEST_SEED picks
 * others.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#include "net/tcp/greeting.h"
#include "proto/frame.h"
#include "proto/reason.h"
#include "transport/fuzz_wire.h"

#define INPUTS 1000
#define MOST_FRAMES 12

static const char *corpus;
static uint8_t input[MOST_FRAMES * 2 * FUZZ_REGION_BYTES];
static size_t used;

static bool one_in(unsigned count)
{
	return random() % count == 0;
}

/* Mostly @usual, and otherwise a value at which a check could be off by one, or wrap. */
static uint64_t mostly(uint64_t usual)
{
	static const uint64_t edges[] = { 0,
					  1000,
					  FUZZ_REGION_BYTES,
					  FUZZ_BASE + FUZZ_REGION_BYTES,
					  UINT64_C(1) << 31,
					  UINT64_C(1) << 32,
					  UINT64_C(1) << 63 };

	if (!one_in(40))
		return usual;
	return (one_in(2) ? usual : edges[random() % RDMUX_COUNT(edges)]) + random() % 17 - 8;
}

static void append(const void *bytes, size_t length)
{
	memcpy(input + used, bytes, length);
	used += length;
}

static void append_frame(struct rdmux_frame frame, size_t payload)
{
	size_t head = rdmux_frame_head(frame.type, frame.flags);
	uint32_t prefix = htole32(head + payload);

	rdmux_frame_swap(&frame, head);
	append(&prefix, sizeof(prefix));
	append(&frame, head);
	memset(input + used, 'x', payload);
	used += payload;
}

static void append_piece(struct rdmux_frame frame, uint8_t place, size_t offset, size_t bytes)
{
	frame.flags |= place;
	frame.offset = mostly(offset);
	frame.count = mostly(bytes);
	append_frame(frame, frame.type == RDMUX_READ ? 0 : bytes);
}

static void append_request(void)
{
	static const size_t sizes[] = { 1, 64, 4000, FUZZ_REGION_BYTES };
	uint8_t type = random() % (RDMUX_ATOMIC + 1);
	size_t bytes = type == RDMUX_ATOMIC ? 8 : random() % sizes[random() % RDMUX_COUNT(sizes)];
	uint8_t key = one_in(4) ? FUZZ_KEY_READ_ONLY + random() % 2 : FUZZ_KEY_OPEN;
	size_t room = key == FUZZ_KEY_OPEN ? FUZZ_REGION_BYTES : 1000;
	/* At either end of the region, or a little beyond it. */
	uint64_t start = (one_in(2) ? 0 : room - bytes) + (one_in(4) ? 8 * (random() % 3 - 1) : 0);
	struct rdmux_frame frame = {
		.type = type,
		.flags = random() & ~RDMUX_FRAME_WHOLE,
		.behind = mostly(random() % 2),
		.lane = mostly(random() % RDMUX_LANES),
		.service = mostly(RDMUX_SERVICE_RC),
		.endpoint = mostly(FUZZ_ENDPOINT + random() % 2),
		.mtu_shift = mostly(0),
		.reads = mostly(1),
		.marks = mostly(0),
		.token = mostly(FUZZ_TOKEN),
		.key = mostly(key),
		.address = mostly(FUZZ_BASE + start),
		.length = mostly(bytes),
		.atomic_op = mostly(0),
		.atomic_type = mostly(0),
	};

	if (type == RDMUX_ATOMIC || one_in(2)) {
		append_piece(frame, RDMUX_FRAME_WHOLE, 0, bytes);
		return;
	}
	if (!one_in(10))
		append_piece(frame, RDMUX_FRAME_FIRST, 0, bytes / 2);
	if (one_in(10))
		append_frame((struct rdmux_frame){ .type = RDMUX_FRAME_CANCEL, .lane = frame.lane },
			     0);
	frame.length = mostly(frame.length);
	frame.key = mostly(frame.key);
	if (!one_in(10))
		append_piece(frame, RDMUX_FRAME_LAST, bytes / 2, bytes - bytes / 2);
}

/* To the read, the atomic or the send that FUZZ_ASKED has in flight. */
static void append_answer(unsigned number)
{
	struct rdmux_frame frame = { .type = RDMUX_FRAME_DATA, .ack = mostly(number) };

	if (one_in(4)) {
		frame.type = RDMUX_FRAME_REFUSAL;
		frame.flags = random();
		frame.sequence = random() % (RDMUX_REASONS + 1);
		frame.token = mostly(random());
		frame.key = mostly(1);
		append_frame(frame, 0);
	} else if (number < 2) {
		append_frame(frame, mostly(number ? 8 : FUZZ_ASKED_BYTES) % FUZZ_REGION_BYTES);
	} else {
		append_frame((struct rdmux_frame){ .type = RDMUX_FRAME_ACK, .ack = mostly(3) }, 0);
	}
}

static void append_greeting(void)
{
	struct rdmux_hello hello = {
		.magic = "rdmux",
		.version = htole16(mostly(RDMUX_WIRE_VERSION)),
		.incarnation = mostly(1),
		.slot = mostly(0),
		.fabric = "default",
	};

	append(&hello, sizeof(hello));
	append(hello.nonce, RDMUX_KEY_PROOF_BYTES);
}

static void make_input(void)
{
	input[0] = one_in(10) ? FUZZ_STRANGER : one_in(3) ? FUZZ_ASKED : 0;
	used = 1;
	if (input[0] == FUZZ_STRANGER)
		append_greeting();
	for (unsigned left = 1 + random() % MOST_FRAMES, answers = 0; left; left--) {
		if (input[0] == FUZZ_ASKED && answers < 3 && !one_in(4))
			append_answer(answers++);
		else
			append_request();
	}
	while (used > 1 && one_in(4))
		input[1 + random() % RDMUX_MIN(used - 1, 300)] = random();
	if (one_in(8))
		used = 1 + random() % used;
}

static void save_input(unsigned number)
{
	char path[4096];

	snprintf(path, sizeof(path), "%s/%u", corpus, number);

	FILE *file = fopen(path, "we");

	assert_non_null(file);
	assert_int_equal(fwrite(input, 1, used, file), used);
	assert_int_equal(fclose(file), 0);
}

static void no_bytes_from_a_peer_reach_beyond_what_it_was_offered(void **state)
{
	for (unsigned i = 0; i < INPUTS; i++) {
		make_input();
		if (corpus)
			save_input(i);
		LLVMFuzzerTestOneInput(input, used);
	}
	/* The inputs got past the parser. */
	assert_true(fuzz_tally.deliveries > INPUTS / 20);
	assert_true(fuzz_tally.accesses > INPUTS / 20);
	assert_true(fuzz_tally.refusals > INPUTS / 20);
	assert_true(fuzz_tally.successes > INPUTS / 20);
}

int main(int count, char **arguments)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_bytes_from_a_peer_reach_beyond_what_it_was_offered),
	};
	const char *seed = getenv("TEST_SEED");

	srandom(seed ? strtoul(seed, NULL, 0) : 1);
	corpus = arguments[1];
	return cmocka_run_group_tests(tests, NULL, NULL);
}
