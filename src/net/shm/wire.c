/* wire.c: where a wire's ring is, and when it moves. */
#include "net/shm/wire.h"

#include <string.h>

#define OWN_RING_BYTES ((uint32_t)sizeof(((struct rdmux_wire *)NULL)->ring))
/* A size of area suits packets of which it holds this many. */
#define PACKETS_PER_AREA 8

/* A pool is its wires, and then these. */
static const struct {
	uint32_t start, bytes, count;
} sizes[RDMUX_WIRE_SIZES] = {
	{ 16u << 20, 16u << 10, 512 },
	{ 24u << 20, 256u << 10, 32 },
};

_Static_assert(RDMUX_WIRES * sizeof(struct rdmux_wire) <= 16u << 20, "the areas follow the wires");

static uint32_t own_ring(const uint8_t *pool, const struct rdmux_wire *wire)
{
	return (uint32_t)(wire->ring - pool);
}

static struct rdmux_wire *wire_at(uint8_t *pool, uint32_t index)
{
	return (struct rdmux_wire *)(void *)pool + index;
}

void rdmux_wire_start_writing(struct rdmux_wire_writer *writer, struct rdmux_wire_pool *pool,
			      uint32_t index, uint64_t ack)
{
	struct rdmux_wire *wire = wire_at(pool->memory, index);

	*writer = (struct rdmux_wire_writer){ .wire = wire, .pool = pool };
	rdmux_ring_start_writing(&writer->ring, pool->memory, own_ring(pool->memory, wire),
				 OWN_RING_BYTES);
	memset(wire, 0, offsetof(struct rdmux_wire, ring) + RDMUX_RING_WORD);
	wire->ack = ack;
	wire->head = rdmux_ring_place(&writer->ring.tail);
}

struct rdmux_wire *rdmux_wire_start_reading(struct rdmux_ring_cursor *head, uint8_t *pool,
					    uint32_t index)
{
	struct rdmux_wire *wire = wire_at(pool, index);

	rdmux_ring_start_reading(head, pool, own_ring(pool, wire), RDMUX_WIRE_POOL_BYTES);
	return wire;
}

/* The lowest that is free, so that few pages are touched: its number plus one, or 0. */
static uint16_t take_area(struct rdmux_wire_pool *pool, unsigned size)
{
	uint64_t *taken = pool->taken[size];
	unsigned number = 0;

	rdmux_guard(&pool->lock);
	while (number + 64 < sizes[size].count && taken[number / 64] == UINT64_MAX)
		number += 64;
	number += ~taken[number / 64] ? __builtin_ctzll(~taken[number / 64]) : 64;
	if (number >= sizes[size].count)
		return 0;
	taken[number / 64] |= UINT64_C(1) << number % 64;
	return (uint16_t)(number + 1);
}

void rdmux_wire_give_back(struct rdmux_wire_pool *pool, struct rdmux_wire_areas *areas)
{
	rdmux_guard(&pool->lock);
	for (unsigned size = 0; size < RDMUX_WIRE_SIZES; size++) {
		unsigned number = areas->of[size] - 1u;

		if (areas->of[size])
			pool->taken[size][number / 64] &= ~(UINT64_C(1) << number % 64);
		areas->of[size] = 0;
	}
}

static bool move_up(struct rdmux_wire_writer *writer, unsigned size)
{
	uint16_t *area = &writer->areas.of[size];

	if (sizes[size].bytes <= writer->ring.size || *area ||
	    !(*area = take_area(writer->pool, size)))
		return false;
	rdmux_ring_move(&writer->ring, sizes[size].start + (*area - 1u) * sizes[size].bytes,
			sizes[size].bytes);
	return true;
}

/* Acquire, paired with the responder's store: it has read what we are about to overwrite. */
static uint64_t head_of(const struct rdmux_wire_writer *writer)
{
	return atomic_load_explicit(&writer->wire->head, memory_order_acquire);
}

/* Of a wire that has shrunk. */
static void give_back_if_left(struct rdmux_wire_writer *writer)
{
	if (writer->ring.size == OWN_RING_BYTES && rdmux_wire_has_grown(writer) &&
	    rdmux_ring_is_followed(&writer->ring, head_of(writer)))
		rdmux_wire_give_back(writer->pool, &writer->areas);
}

static bool grow(struct rdmux_wire_writer *writer, size_t length)
{
	unsigned best = length * PACKETS_PER_AREA > sizes[0].bytes;

	give_back_if_left(writer);
	return move_up(writer, best) || move_up(writer, !best);
}

uint32_t rdmux_wire_fit(struct rdmux_wire_writer *writer, size_t length)
{
	if (length > rdmux_ring_longest(writer->ring.size))
		grow(writer, length);
	return rdmux_ring_longest(writer->ring.size);
}

bool rdmux_wire_make_room(struct rdmux_wire_writer *writer, size_t length)
{
	/* The end of a lap costs two cache misses, so a ring that is polled gets long ones. */
	if (writer->ring.size == OWN_RING_BYTES && writer->ring.tail.lap > writer->ring.first_lap &&
	    !rdmux_load(&writer->wire->responder_doorbell))
		grow(writer, length);
	return rdmux_ring_make_room(&writer->ring, head_of(writer), length) ||
	       (grow(writer, length) &&
		rdmux_ring_make_room(&writer->ring, head_of(writer), length));
}

bool rdmux_wire_shrink(struct rdmux_wire_writer *writer)
{
	give_back_if_left(writer);
	if (writer->ring.size == OWN_RING_BYTES ||
	    head_of(writer) != rdmux_ring_place(&writer->ring.tail))
		return false;
	rdmux_ring_move(&writer->ring, own_ring(writer->pool->memory, writer->wire),
			OWN_RING_BYTES);
	return true;
}
