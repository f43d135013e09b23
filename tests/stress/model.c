/* model.c: draws operations, and knows what each must return. */
#include <string.h>

#include "stress/session.h"

#define NOISE_STARTS (1 << 16)

/* Every payload is a piece of this. */
static uint64_t noise[(NOISE_STARTS + REGION_BYTES) / sizeof(uint64_t)];

void model_prepare(void)
{
	uint64_t state = 0;

	for (size_t i = 0; i < RDMUX_COUNT(noise); i++)
		noise[i] = draw(&state);
}

static const uint8_t *noise_from(uint64_t bits)
{
	return (const uint8_t *)noise + (bits >> 48) % NOISE_STARTS;
}

/* Most are small, and the rest cross every size at which the protocol changes. */
static uint32_t length_from(uint64_t bits)
{
	uint32_t rarity = bits % 1024;
	uint32_t limit = rarity < 1 ? LONGEST : rarity < 5 ? 20000 : rarity < 64 ? 1500 : 64;

	return 1 + (uint32_t)(bits >> 10) % limit;
}

static uint64_t message_bits(const struct session *session, unsigned sender, uint64_t number)
{
	return derive(session->seed + sender, number);
}

void model_begin(struct session *session)
{
	memcpy(session->region, noise_from(derive(~session->seed, session->side)), REGION_BYTES);
	memcpy(session->model, noise_from(derive(~session->seed, !session->side)), REGION_BYTES);
}

static uint32_t message_length(const struct session *session, uint64_t bits)
{
	return RDMUX_MIN(length_from(bits), session->longest_message);
}

void model_expect_message(const struct session *session, struct operation *receive, uint64_t number)
{
	uint64_t bits = message_bits(session, !session->side, number);

	receive->number = number;
	receive->length = message_length(session, bits);
	receive->expected = noise_from(bits);
}

void model_draw_receive(struct session *session, struct operation *receive)
{
	uint64_t number = session->receives_posted++;

	*receive = (struct operation){
		.kind = RECEIVE,
		.local = session->local + ARENA_BYTES + number % RECEIVES * LONGEST,
	};
	model_expect_message(session, receive, number);
}

/* A read may see a later write, unless that is fenced. */
static void order_after_reads(struct session *session, struct operation *operation)
{
	uint32_t last = (operation->offset + operation->length - 1) / BLOCK;

	for (uint32_t block = operation->offset / BLOCK; block <= last; block++) {
		if (operation->kind == READ)
			session->read_in_batch[block] = session->batch_number;
		else if (session->read_in_batch[block] == session->batch_number)
			operation->fence = true;
	}
}

static void apply_atomic(struct operation *operation, uint8_t *target, uint64_t bits)
{
	uint64_t word;

	memcpy(&word, target, sizeof(word));
	operation->operand = bits;
	operation->compare = word + bits % 2;
	if (operation->kind == ADD)
		word += operation->operand;
	else if (word == operation->compare)
		word = operation->operand;
	memcpy(target, &word, sizeof(word));
}

static void draw_access(struct session *session, struct operation *operation)
{
	uint64_t bits = draw(&session->random);
	bool atomic = operation->kind >= ADD;

	operation->length = atomic ? sizeof(uint64_t) : length_from(bits);
	operation->offset = draw(&session->random) % (REGION_BYTES - operation->length + 1);
	if (atomic)
		operation->offset -= operation->offset % sizeof(uint64_t);
	order_after_reads(session, operation);

	uint8_t *target = session->model + operation->offset;

	if (operation->kind == WRITE) {
		memcpy(operation->local, noise_from(bits), operation->length);
		memcpy(target, operation->local, operation->length);
		return;
	}
	operation->expected = memcpy(session->expected + (operation->local - session->local),
				     target, operation->length);
	if (atomic)
		apply_atomic(operation, target, bits);
}

static void draw_send(struct session *session, struct operation *operation)
{
	uint64_t bits = message_bits(session, session->side, session->sent);

	operation->number = session->sent++;
	operation->length = message_length(session, bits);
	memcpy(operation->local, noise_from(bits), operation->length);
}

unsigned model_draw_batch(struct session *session)
{
	/* A send makes what follows it go by message too, so most batches have none. */
	static const enum kind mixes[][8] = {
		{ WRITE, WRITE, WRITE, WRITE, READ, READ, READ, READ },
		{ WRITE, WRITE, WRITE, READ, READ, READ, ADD, SWAP },
		{ WRITE, WRITE, WRITE, WRITE, WRITE, WRITE, WRITE, READ },
		{ WRITE, WRITE, READ, READ, ADD, SWAP, SEND, SEND },
	};
	const enum kind *mix = mixes[draw(&session->random) % RDMUX_COUNT(mixes)];
	uint64_t size = draw(&session->random) % (4 * BATCH);
	bool slow = session->driver == &scif_driver && session->board->scif_is_slow;
	unsigned count = 0;

	session->batch_number++;
	size = RDMUX_MIN(size + 1, slow ? BATCH / 32 : session->lossy ? RECEIVES / 4 : BATCH);
	for (size_t used = 0; count < size && used + LONGEST <= ARENA_BYTES; count++) {
		struct operation *operation = &session->batch[count];
		uint64_t bits = draw(&session->random);

		*operation = (struct operation){ .kind = session->lossy ? SEND : mix[bits % 8],
						 .flavour = bits >> 8,
						 .local = session->local + used };
		if (operation->kind >= ADD && !session->driver->atomics)
			operation->kind = WRITE;
		if (operation->kind == SEND)
			draw_send(session, operation);
		else
			draw_access(session, operation);
		used += operation->length;
	}
	return count;
}

void model_check(const struct session *session, const struct operation *operation)
{
	static const char *const names[] = { "send", "receive", "write", "read", "add", "swap" };
	size_t at = 0;

	if (!operation->expected ||
	    !memcmp(operation->local, operation->expected, operation->length))
		return;
	while (operation->local[at] == operation->expected[at])
		at++;
	session_fail(session, "a %s of %u bytes at offset %u has %#x for %#x at byte %zu",
		     names[operation->kind], operation->length, operation->offset,
		     operation->local[at], operation->expected[at], at);
}

uint64_t model_digest(const uint8_t *region)
{
	uint64_t digest = 0;

	for (size_t at = 0; at < REGION_BYTES; at += sizeof(uint64_t)) {
		uint64_t word;

		memcpy(&word, region + at, sizeof(word));
		digest = (digest << 5 | digest >> 59) * UINT64_C(0x9e3779b97f4a7c15) + word;
	}
	return digest;
}
